"""The `residual` family: residual blocks of 3x3 convolutions at every resolution."""

from typing import Any

from keras import layers

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families import image_layers
from migan_keras.networks.families.base import Family, LayerConfig, Shape, Tensor
from migan_keras.networks.layers import Conv2D


def _apply_blocks(x: Tensor, architecture: Architecture, layer_config: LayerConfig) -> Tensor:
    """Applies blocks that are initialized to the identity (R3GAN, Huang et al. 2024).

    A zero kernel cannot be spectrally normalized, so in that case the last layer's gain is halved.
    """
    gain = layer_config.spectral_gain
    options: dict[str, Any] = (
        {"spectral_gain": gain / 2} if gain else {"kernel_initializer": "zeros"}
    )
    for _ in range(architecture.depth):
        hidden = layer_config.apply_layer(Conv2D, x, x.shape[-1], 3)
        x = layers.Add()([x, Conv2D(x.shape[-1], 3, use_bias=False, **options)(hidden)])
    return x


def build_generator_body(
    latents: Tensor, shape: Shape, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    level_count = image_layers.compute_pyramid(shape).level_count
    channels = architecture.get_channel_count(level_count)
    x = image_layers.project_to_grid(latents, shape, channels, architecture, layer_config)
    for level in reversed(range(level_count)):
        projection = Conv2D(architecture.get_channel_count(level), 1)
        x = projection(_apply_blocks(x, architecture, layer_config))
        x = layers.UpSampling2D()(x)
    output_layer = Conv2D(shape[-1], 3, **image_layers.create_output_options(architecture))
    x = output_layer(_apply_blocks(x, architecture, layer_config))
    return image_layers.crop_images(x, shape)


def build_feature_extractor(
    examples: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    gain = layer_config.spectral_gain
    x = image_layers.pad_images(examples)
    x = Conv2D(architecture.get_channel_count(0), 3, spectral_gain=gain)(x)
    for level in range(1, image_layers.compute_pyramid(examples.shape[1:]).level_count + 1):
        x = layers.AveragePooling2D(2)(_apply_blocks(x, architecture, layer_config))
        x = Conv2D(architecture.get_channel_count(level), 1, spectral_gain=gain)(x)
    x = _apply_blocks(x, architecture, layer_config)
    return image_layers.project_from_grid(x, architecture, layer_config)


FAMILY = Family(build_generator_body, build_feature_extractor, image_layers.validate_image_shape)
