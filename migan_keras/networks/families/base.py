"""The interface of a network family."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.layers import BatchNormalization, Dense, LinearLayer
from migan_keras.utils.errors import InputError

Tensor = Any
Shape = tuple[int, ...]


class LayerConfig(NamedTuple):
    """The activation and the normalization of the hidden layers of one network.

    Args:
        activation: The name of a Keras activation.
        batch_norm: Whether batch normalization precedes the activation.
        spectral_gain: The spectral norm of each kernel, or `None` for no normalization.
        is_discriminator: Whether the network is a discriminator.
        condition: Vectors that scale and shift the channels after each batch norm of an image.

    Example:

    >>> layer_config = mk.networks.LayerConfig("relu", batch_norm=True)
    >>> layer_config.apply_layer(mk.networks.Conv2D, keras.Input((8, 8, 1)), 16, 4, 2).shape
    (None, 4, 4, 16)
    """

    activation: str
    batch_norm: bool = False
    spectral_gain: float | None = None
    is_discriminator: bool = False
    condition: Tensor = None

    def apply_layer(self, layer_class: type, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Applies a new hidden layer, with this normalization and activation.

        Args:
            layer_class: `Dense`, `Conv2D` or `Conv2DTranspose` of `mk.networks`.
            inputs: A symbolic tensor.
            *args: The layer's `units`, and for a convolution its `kernel_size` and `strides`.
            **kwargs: Further arguments of the layer.

        Returns:
            The activations.
        """
        if not (isinstance(layer_class, type) and issubclass(layer_class, LinearLayer)):
            raise InputError(
                "apply_layer takes the class Dense, Conv2D or Conv2DTranspose of mk.networks. "
                f"Call other layers directly. Received: layer_class={layer_class!r}"
            )
        options: dict[str, Any] = {"spectral_gain": self.spectral_gain} | kwargs
        activation = options.pop("activation", self.activation)
        if not self.batch_norm:
            return layer_class(*args, **options | {"activation": activation})(inputs)
        options.setdefault("use_bias", False)
        outputs = layer_class(*args, **options)(inputs)
        activation_layer, outputs = (
            keras.layers.Activation(activation),
            BatchNormalization()(outputs),
        )
        if self.condition is not None and outputs.ndim == 4:
            outputs = _modulate_channels(outputs, self.condition)
        return activation_layer(outputs)


def _modulate_channels(x: Tensor, condition: Tensor) -> Tensor:
    """Conditional batch norm (de Vries et al. 2017), which starts as the identity."""
    scale, shift = (
        keras.layers.Reshape((1, 1, -1))(
            Dense(x.shape[3], kernel_initializer="zeros", bias_initializer=initializer)(condition)
        )
        for initializer in ("ones", "zeros")
    )
    return keras.layers.Add()([keras.layers.Multiply()([x, scale]), shift])


GeneratorBodyBuilder = Callable[[Tensor, Shape, Architecture, LayerConfig], Tensor]
FeatureExtractorBuilder = Callable[[Tensor, Architecture, LayerConfig], Tensor]


class Family(NamedTuple):
    """Functions on symbolic tensors, to which `builders` adds the inputs and the output heads.

    Args:
        build_generator_body: See `register_family`.
        build_feature_extractor: See `register_family`.
        validate_shape: Raises `InputError` for an example shape that the family cannot build.
        build_joint_features: Replaces the joint discriminator's default layers. It maps
            `(features, latents, architecture)` to the input of a single logit.
        supports_spectral_norm: Whether `architecture.spectral_gain` applies.
    """

    build_generator_body: GeneratorBodyBuilder
    build_feature_extractor: FeatureExtractorBuilder
    validate_shape: Callable[[Shape, Architecture], None] | None = None
    build_joint_features: Callable[[Tensor, Tensor, Architecture], Tensor] | None = None
    supports_spectral_norm: bool = True
