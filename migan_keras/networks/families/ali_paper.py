"""The networks of "Adversarially Learned Inference" (Dumoulin et al. 2016).

Where the paper and its code differ, the layer sizes follow the code. There are three deviations
from the code: the output activation is a tanh, which is the paper's sigmoid rescaled to -1..1; all
pixels share the last bias; and the CIFAR-10 discriminator has dropout before every layer, as in the
paper's table.
"""

from typing import Any, NamedTuple

import keras
from keras import layers, ops

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families.base import Family, LayerConfig, Shape, Tensor
from migan_keras.utils.errors import InputError

ConvolutionSpecs = tuple[tuple[int, int, int], ...]  # kernel size, stride, channel count


class PaperConfig(NamedTuple):
    """The layer sizes for one of the paper's data sets."""

    side: int
    negative_slope: float
    trunk: ConvolutionSpecs  # The discriminator's x branch, and the encoder's first layers.
    encoder_top: ConvolutionSpecs
    decoder: ConvolutionSpecs
    z_units: int
    joint_units: int
    maxout: bool = False
    z_bias: bool = False


_SVHN = PaperConfig(
    side=32,
    negative_slope=0.01,
    trunk=((5, 1, 32), (4, 2, 64), (4, 1, 128), (4, 2, 256), (4, 1, 512)),
    encoder_top=((1, 1, 512),),
    decoder=((4, 1, 256), (4, 2, 128), (4, 1, 64), (4, 2, 32), (5, 1, 32), (1, 1, 32)),
    z_units=512,
    joint_units=1024,
)
PAPER = {
    "ali_svhn": _SVHN,
    "ali_cifar10": _SVHN._replace(negative_slope=0.1, maxout=True),
    "ali_celeba": PaperConfig(
        side=64,
        negative_slope=0.02,
        trunk=((2, 1, 64), (7, 2, 128), (5, 2, 256), (7, 2, 256), (4, 1, 512)),
        encoder_top=(),
        decoder=((4, 1, 512), (7, 2, 256), (5, 2, 256), (7, 2, 128), (2, 1, 64)),
        z_units=1024,
        joint_units=2048,
    ),
    "ali_imagenet": PaperConfig(
        side=64,
        negative_slope=0.01,
        trunk=((4, 2, 64), (4, 1, 64), (4, 2, 128), (4, 1, 128), (4, 2, 256), (4, 1, 256)),
        encoder_top=((1, 1, 2048), (1, 1, 2048)),
        decoder=(
            *((1, 1, 2048), (1, 1, 256)),
            *((4, 1, 256), (4, 2, 128), (4, 1, 128), (4, 2, 64), (4, 1, 64), (4, 2, 64)),
        ),
        z_units=2048,
        joint_units=4096,
        z_bias=True,
    ),
}


def _create_layer(layer_class: type, *args: int, **kwargs: Any) -> Any:
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    return layer_class(*args, kernel_initializer=initializer, **kwargs)


def _apply_batch_norm(x: Tensor) -> Tensor:
    return layers.BatchNormalization(momentum=0.95, epsilon=1e-4)(x)


def _apply_convolutions(
    x: Tensor, layer_class: type, specs: ConvolutionSpecs, config: PaperConfig
) -> Tensor:
    for kernel_size, stride, channels in specs:
        x = _create_layer(layer_class, channels, kernel_size, stride, use_bias=False)(x)
        x = layers.LeakyReLU(config.negative_slope)(_apply_batch_norm(x))
    return x


def _apply_dropout(x: Tensor, config: PaperConfig, is_first_layer: bool = False) -> Tensor:
    return layers.Dropout(0.5 if config.maxout and not is_first_layer else 0.2)(x)


def _apply_activation(x: Tensor, config: PaperConfig) -> Tensor:
    if not config.maxout:
        return layers.LeakyReLU(config.negative_slope)(x)
    return ops.max(layers.Reshape((*x.shape[1:-1], x.shape[-1] // 2, 2))(x), axis=-1)


def build_generator_body(
    latents: Tensor, shape: Shape, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    config = PAPER[architecture.family]
    x = layers.Reshape((1, 1, latents.shape[-1]))(latents)
    x = _apply_convolutions(x, layers.Conv2DTranspose, config.decoder, config)
    return _create_layer(layers.Conv2D, shape[-1], 1, activation="tanh")(x)


def build_feature_extractor(
    examples: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    config, x = PAPER[architecture.family], examples
    if not layer_config.is_discriminator:
        x = _apply_convolutions(x, layers.Conv2D, config.trunk + config.encoder_top, config)
        return layers.Flatten()(x)
    for index, (kernel_size, stride, channels) in enumerate(config.trunk):
        is_normalized = index > 0 and not config.maxout
        x = _apply_dropout(x, config, is_first_layer=index == 0)
        layer = _create_layer(
            layers.Conv2D, channels, kernel_size, stride, use_bias=not is_normalized
        )
        x = _apply_activation(_apply_batch_norm(layer(x)) if is_normalized else layer(x), config)
    return layers.Flatten()(x)


def build_joint_features(features: Tensor, latents: Tensor, architecture: Architecture) -> Tensor:
    """Applies the discriminator's z branch and joint layers, up to the logit's input."""
    config, z = PAPER[architecture.family], latents
    for is_first_layer in (True, False):
        layer = _create_layer(layers.Dense, config.z_units, use_bias=config.z_bias)
        z = _apply_activation(layer(_apply_dropout(z, config, is_first_layer)), config)
    x = layers.Concatenate()([features, z])
    for _ in range(2):
        layer = _create_layer(layers.Dense, config.joint_units)
        x = _apply_activation(layer(_apply_dropout(x, config)), config)
    return _apply_dropout(x, config)


def validate_shape(shape: Shape, architecture: Architecture) -> None:
    side = PAPER[architecture.family].side
    if len(shape) != 3 or tuple(shape[:2]) != (side, side):
        raise InputError(
            f"The {architecture.family!r} networks are for {side} x {side} images. "
            f'Resize the images, or use family = "fast". Received: shape={shape}'
        )


FAMILY = Family(
    build_generator_body,
    build_feature_extractor,
    validate_shape,
    build_joint_features,
    supports_spectral_norm=False,
)
