"""The `fast` family: 4x4 stride-2 convolutions, which have optimized CPU kernels."""

from keras import layers

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families import image_layers, sequence
from migan_keras.networks.families.base import Family, LayerConfig, Shape, Tensor
from migan_keras.networks.layers import Conv2D, Conv2DTranspose, Dense, UpsampleConv2D


def _apply_stride1_layers(
    x: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    for _ in range(architecture.depth - 1):
        x = layer_config.apply_layer(Conv2D, x, x.shape[-1], 3)
    return x


def _upsample_bilinearly(images: Tensor) -> Tensor:
    return layers.UpSampling2D(interpolation="bilinear")(images)


def _add_skip(images: Tensor, skip: Tensor | None) -> Tensor:
    return images if skip is None else layers.Add()([images, skip])


def build_generator_body(
    latents: Tensor, shape: Shape, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    if len(shape) == 2:
        return sequence.build_generator_body(latents, shape, architecture, layer_config)
    level_count = image_layers.compute_pyramid(shape).level_count
    channels = architecture.get_channel_count(level_count - 1)
    x = image_layers.project_to_grid(latents, shape, channels, architecture, layer_config)
    upsample = UpsampleConv2D if architecture.upsampling == "nearest" else Conv2DTranspose
    skip = None
    for level in reversed(range(level_count - 1)):
        x = _apply_stride1_layers(x, architecture, layer_config)
        if architecture.rgb_skips:
            skip = _upsample_bilinearly(_add_skip(Dense(shape[-1], use_bias=False)(x), skip))
        x = layer_config.apply_layer(upsample, x, architecture.get_channel_count(level), 4, 2)
    options = image_layers.create_output_options(architecture)
    if skip is None:
        x = upsample(shape[-1], 4, 2, **options)(x)
    else:
        activation = layers.Activation(options.pop("activation"))
        x = activation(
            _add_skip(upsample(shape[-1], 4, 2, **options)(x), _upsample_bilinearly(skip))
        )
    return image_layers.crop_images(x, shape)


def build_feature_extractor(
    examples: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    if examples.ndim == 3:
        return sequence.build_feature_extractor(examples, architecture, layer_config)
    x = image_layers.pad_images(examples)
    for level in range(image_layers.compute_pyramid(examples.shape[1:]).level_count):
        x = layer_config.apply_layer(Conv2D, x, architecture.get_channel_count(level), 4, 2)
        if level > 0:
            x = _apply_stride1_layers(x, architecture, layer_config)
    return image_layers.project_from_grid(x, architecture, layer_config)


def validate_shape(shape: Shape, architecture: Architecture) -> None:
    if len(shape) != 2:
        image_layers.validate_image_shape(shape, architecture)


FAMILY = Family(build_generator_body, build_feature_extractor, validate_shape)
