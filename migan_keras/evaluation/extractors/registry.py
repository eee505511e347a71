"""The registry of named extractors, and resolution of the `extractor` argument."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from migan_keras.evaluation import sets
from migan_keras.evaluation.extractors import base, pretrained
from migan_keras.evaluation.extractors.base import Extractor
from migan_keras.evaluation.extractors.random_features import create_random_extractor
from migan_keras.networks.pretrained import WeightsUnavailableError
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError, create_unknown_name_error

ExtractorFactory = Callable[[np.ndarray], Extractor | keras.Model]

_DEFAULT_METRIC_EXTRACTOR = "resnet18"
# Replaces that default for a model that was trained on its features.
_INDEPENDENT_METRIC_EXTRACTOR = "dinov2@112"
_DEFAULT_CLASSIFIER_EXTRACTOR = "dinov2"
_SIZED_NAME = re.compile(r"(.+)@([0-9]{1,9})")


class _RegistryEntry(NamedTuple):
    metric_factory: ExtractorFactory
    classifier_factory: ExtractorFactory
    supports_vectors: bool


def _create_pretrained_entry(name: str, size: int | None = None) -> _RegistryEntry:
    return _RegistryEntry(
        lambda _: pretrained.load_pretrained_extractor(name, size),
        lambda _: pretrained.load_pretrained_extractor(name, size, for_classifier=True),
        supports_vectors=False,
    )


_REGISTRY = {name: _create_pretrained_entry(name) for name in pretrained.HUB} | {
    "random": _RegistryEntry(create_random_extractor, create_random_extractor, True)
}
_BUILT_IN_NAMES = tuple(_REGISTRY)


def register_extractor(
    name: str, factory: ExtractorFactory, *, supports_vectors: bool = False
) -> None:
    """Makes `name` a valid value of every `extractor` argument in this process.

    Registering a name again replaces its factory. Built-in names cannot be replaced.

    Args:
        name: The name to register.
        factory: Called with the real examples each time that `name` is used. It returns an
            `Extractor` or a Keras model.
        supports_vectors: Whether the extractor accepts vectors. Otherwise they raise `InputError`.

    Example:

    >>> def create_extractor(real_images):
    ...     return mk.evaluation.Extractor("channel means", lambda x: x.mean(axis=(1, 2)))
    >>> mk.evaluation.register_extractor("channel_means", create_extractor)
    >>> images = np.random.default_rng(0).integers(256, size=(40, 8, 8, 3), dtype="uint8")
    >>> mk.feature_metrics(images[:20], images[20:], "channel_means").extractor
    'channel means'
    """
    if not isinstance(name, str) or not name or name in _BUILT_IN_NAMES:
        raise InputError(
            f"name must be a non-empty string other than {', '.join(_BUILT_IN_NAMES)}. "
            f"Received: name={name!r}"
        )
    if not callable(factory) or isinstance(factory, keras.Model):
        raise InputError(
            "factory must be a function that takes the real examples and returns an Extractor or "
            f"a Keras model, such as `lambda real: model`. Received: factory={factory!r}"
        )
    _REGISTRY[name] = _RegistryEntry(factory, factory, supports_vectors)


def list_extractors() -> list[str]:
    """Lists the extractors that can be selected by name.

    Returns:
        The built-in names, then those added with `register_extractor`.

    Example:

    >>> mk.evaluation.list_extractors()[:4]
    ['resnet18', 'dinov2', 'inception', 'random']
    """
    return list(_REGISTRY)


def _find_entry(name: str) -> _RegistryEntry:
    """Returns the entry for a registered name, a path of weights, or `NAME@SIZE`."""
    if name in _REGISTRY:
        return _REGISTRY[name]
    if os.path.exists(os.path.expanduser(name)):
        return _create_pretrained_entry(name)
    base_name, size = match.groups() if (match := _SIZED_NAME.fullmatch(name)) else (name, None)
    if base_name in _REGISTRY and base_name not in pretrained.HUB:
        raise InputError(
            f"Only pretrained extractors take an image size. Use {base_name!r}. "
            f"Received: extractor={name!r}"
        )
    if size and (base_name in pretrained.HUB or os.path.exists(os.path.expanduser(base_name))):
        return _create_pretrained_entry(base_name, int(size))
    raise create_unknown_name_error("extractor (or directory of weights)", base_name, _REGISTRY)


def _create_extractor(extractor: Any, reference: np.ndarray, for_classifier: bool) -> Extractor:
    if isinstance(extractor, str | os.PathLike):
        name = os.fspath(extractor)
        entry = _find_entry(name)
        if reference.ndim == 2 and not entry.supports_vectors:
            raise InputError(
                "This extractor is for images, and the examples are vectors. Omit it, or use "
                f"'random'. Received: extractor={name!r}"
            )
        factory = entry.classifier_factory if for_classifier else entry.metric_factory
        extractor = factory(reference)
        if not isinstance(extractor, Extractor | keras.Model):
            raise InputError(
                f"The factory registered as {name!r} must return an Extractor or a Keras model. "
                f"Received: {extractor!r}"
            )
    if isinstance(extractor, keras.Model):
        return base.wrap_keras_model(extractor, reference)
    if not isinstance(extractor, Extractor):
        raise InputError(
            "extractor must be a name, a directory of weights, a Keras model or an "
            f"mk.evaluation.Extractor. Received: extractor={extractor!r}"
        )
    return extractor


def resolve_extractor(
    extractor: Any, reference: np.ndarray, avoid_imagenet: bool = False
) -> Extractor:
    """Returns the `Extractor` that the feature metrics use for an `extractor` argument.

    Args:
        extractor: A registered name, a directory of weights, a Keras model or an `Extractor`.
            `None` selects ResNet-18 for images, and the standardized columns for vectors.
        reference: The real examples.
        avoid_imagenet: Whether a generator was trained against an ImageNet classifier's features.
            Then the default is DINOv2 or, offline, random features.
    """
    if extractor is None and reference.ndim == 2:
        mean, scales = reference.mean(axis=0), sets.compute_column_scales(reference)
        return Extractor("standardised columns", lambda x: (x - mean) / scales)
    if extractor is not None or not avoid_imagenet:
        extractor = _DEFAULT_METRIC_EXTRACTOR if extractor is None else extractor
        return _create_extractor(extractor, reference, for_classifier=False)
    with contextlib.suppress(WeightsUnavailableError):
        return _create_extractor(_INDEPENDENT_METRIC_EXTRACTOR, reference, for_classifier=False)
    log_message(
        f"{pretrained.HUB['dinov2'].repository} is not cached and could not be downloaded, and "
        "a model has feature heads. The feature metrics use random "
        "features, which are a coarse measure."
    )
    return create_random_extractor(reference)


def resolve_for_classifier(
    extractor: Any, reference: np.ndarray, avoid_imagenet: bool = False
) -> Extractor:
    """Like `resolve_extractor`, but the default for images is DINOv2's intermediate features.

    If that default cannot be downloaded, the result is a cached ResNet-18, unless
    `avoid_imagenet` is set, or else random features.
    """
    if extractor is not None:
        return _create_extractor(extractor, reference, for_classifier=True)
    if reference.ndim == 2:
        return resolve_extractor(None, reference)
    with contextlib.suppress(WeightsUnavailableError):
        return _create_extractor(_DEFAULT_CLASSIFIER_EXTRACTOR, reference, for_classifier=True)
    fallback = create_random_extractor(reference)
    if not avoid_imagenet:
        with contextlib.suppress(WeightsUnavailableError):
            fallback = pretrained.load_pretrained_extractor("resnet18", allow_download=False)
    log_message(
        f"{pretrained.HUB[_DEFAULT_CLASSIFIER_EXTRACTOR].repository} is not cached and could not "
        f"be downloaded. The classifier uses weaker features ({fallback.name}), so it may miss "
        "differences between the sets."
    )
    return fallback
