"""The `pooled` family: `fast`, with a discriminator that generalizes better from a few labels."""

from keras import layers

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families import fast, image_layers
from migan_keras.networks.families.base import Family, LayerConfig, Tensor
from migan_keras.networks.layers import Conv2D

# The mean square below which normalization no longer amplifies a position's activations.
_NORMALIZATION_EPSILON = 0.02
_MAX_GRID_SIDE = 4
# A larger image is halved by a strided convolution, which is cheaper but resolves less texture.
_MAX_UNSTRIDED_SIDE = 32


def _pool_and_normalize(x: Tensor) -> Tensor:
    """Halves `x`, and normalizes each position over its channels, without batch statistics."""
    is_odd = min(x.shape[1:3]) >= 3 and all(side % 2 for side in x.shape[1:3])
    pooling = layers.MaxPooling2D(3, 2) if is_odd else layers.MaxPooling2D(2, padding="same")
    return layers.RMSNormalization(epsilon=_NORMALIZATION_EPSILON)(pooling(x))


def build_feature_extractor(
    examples: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    if not layer_config.is_discriminator:
        return fast.build_feature_extractor(examples, architecture, layer_config)
    channels = architecture.get_channel_count(0)
    kernel_and_stride = (3, 1) if max(examples.shape[1:3]) <= _MAX_UNSTRIDED_SIDE else (4, 2)
    x = _pool_and_normalize(
        layer_config.apply_layer(Conv2D, examples, channels, *kernel_and_stride)
    )
    while max(x.shape[1:3]) > _MAX_GRID_SIDE:
        channels = min(channels + architecture.width, architecture.max_width)
        for _ in range(architecture.depth):
            x = layer_config.apply_layer(Conv2D, x, channels, 3)
        x = _pool_and_normalize(x)
    return image_layers.project_from_grid(x, architecture, layer_config)


FAMILY = Family(
    fast.build_generator_body, build_feature_extractor, image_layers.validate_image_shape
)
