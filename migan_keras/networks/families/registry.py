"""Maps the `family` field of a recipe to its functions."""

import inspect
from typing import Any

from migan_keras.networks.families import ali_paper, fast, mlp, pooled, residual
from migan_keras.networks.families.base import Family, FeatureExtractorBuilder, GeneratorBodyBuilder
from migan_keras.utils.errors import InputError, UnknownNameError, create_unknown_name_error

_BUILT_IN_FAMILIES = {
    "mlp": mlp.FAMILY,
    "fast": fast.FAMILY,
    "residual": residual.FAMILY,
    "pooled": pooled.FAMILY,
    **dict.fromkeys(ali_paper.PAPER, ali_paper.FAMILY),
}
_user_families: dict[str, Family] = {}


def _validate_signature(function: Any, argument_name: str, *parameter_names: str) -> None:
    try:
        inspect.signature(function).bind(*parameter_names)
    except (TypeError, ValueError):
        raise InputError(
            f"{argument_name} must be a function of ({', '.join(parameter_names)}). "
            f"Received: {argument_name}={function!r}"
        ) from None


def register_family(
    name: str,
    *,
    build_generator_body: GeneratorBodyBuilder,
    build_feature_extractor: FeatureExtractorBuilder,
) -> None:
    """Adds a network family that `family=name` selects, for GAN, ALI and conditional models.

    Both functions apply new layers to a symbolic tensor, as in Keras's functional API. They receive
    the recipe's `Architecture`, and the `LayerConfig` of the network that is being built.

    Args:
        name: The family's case-insensitive name. It replaces an earlier registration of that name,
            and must not be the name of a built-in family.
        build_generator_body: Maps `(latents, shape, architecture, layer_config)` to examples of
            `shape`; images are in -1..1. In a conditional model, `latents` includes the label
            embedding.
        build_feature_extractor: Maps `(examples, architecture, layer_config)` to one feature vector
            per example. It is called once for the discriminator and once for the encoder.

    Example:

    >>> def build_generator_body(latents, shape, architecture, layer_config):
    ...     return keras.layers.Dense(shape[0])(latents)
    >>> def build_feature_extractor(examples, architecture, layer_config):
    ...     return layer_config.apply_layer(mk.networks.Dense, examples, architecture.width)
    >>> mk.networks.register_family(
    ...     "linear",
    ...     build_generator_body=build_generator_body,
    ...     build_feature_extractor=build_feature_extractor,
    ... )
    >>> mk.networks.build_generator((2,), mk.networks.Architecture(family="linear")).output_shape
    (None, 2)
    """
    if not isinstance(name, str) or not name:
        raise InputError(f"A family's name must be a non-empty string. Received: name={name!r}")
    if name.lower() in _BUILT_IN_FAMILIES:
        raise InputError(
            f"A built-in family cannot be replaced. Choose another name. Received: name={name!r}"
        )
    shared_names = ("architecture", "layer_config")
    _validate_signature(
        build_generator_body, "build_generator_body", "latents", "shape", *shared_names
    )
    _validate_signature(
        build_feature_extractor, "build_feature_extractor", "examples", *shared_names
    )
    _user_families[name.lower()] = Family(build_generator_body, build_feature_extractor)


def list_families() -> list[str]:
    """Lists the valid values of `family`.

    Returns:
        The names of the built-in families, followed by those of the registered ones.

    Example:

    >>> mk.networks.list_families()[:3]
    ['mlp', 'fast', 'residual']
    """
    return [*_BUILT_IN_FAMILIES, *_user_families]


def get_family(name: str) -> Family:
    """Returns the family with the lower-case `name`, or raises `UnknownNameError`."""
    families = _BUILT_IN_FAMILIES | _user_families
    if name not in families:
        raise UnknownNameError(
            f"{create_unknown_name_error('family', name, families)} To use a family of your own, "
            "call mk.networks.register_family first."
        )
    return families[name]
