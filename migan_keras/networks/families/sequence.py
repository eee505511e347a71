"""The `fast` family's networks for sequences: convolutions along time, of size 4 and stride 2.

Each convolution is a dense layer on overlapping windows, so it shares that layer's spectral
normalization.
"""

import math

from keras import layers

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families.base import LayerConfig, Shape, Tensor
from migan_keras.networks.layers import Dense

_MAX_GRID_LENGTH = 16


def _compute_pyramid(step_count: int) -> tuple[int, int]:
    """Returns the number of halvings to the lowest resolution, and the length at that one."""
    level_count = max(1, math.ceil(math.log2(step_count / _MAX_GRID_LENGTH)))
    return level_count, math.ceil(step_count / 2**level_count)


def _join_adjacent_steps(x: Tensor) -> Tensor:
    """Maps T x C to (T - 1) x 2C."""
    return layers.Concatenate()([layers.Cropping1D((0, 1))(x), layers.Cropping1D((1, 0))(x)])


def _downsample_steps(x: Tensor, channels: int, layer_config: LayerConfig) -> Tensor:
    pairs = layers.Reshape((x.shape[1] // 2 + 1, 2 * x.shape[2]))(layers.ZeroPadding1D(1)(x))
    return layer_config.apply_layer(Dense, _join_adjacent_steps(pairs), channels)


def _upsample_steps(x: Tensor, channels: int, layer_config: LayerConfig) -> Tensor:
    """The transpose of `_downsample_steps`: two adjacent steps produce the two between them."""
    windows = _join_adjacent_steps(layers.ZeroPadding1D(1)(x))
    pairs = layer_config.apply_layer(Dense, windows, 2 * channels)
    return layers.Cropping1D(1)(layers.Reshape((2 * pairs.shape[1], channels))(pairs))


def build_generator_body(
    latents: Tensor, shape: Shape, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    level_count, length = _compute_pyramid(shape[0])
    channels, x = architecture.get_channel_count(level_count - 1), latents
    for _ in range(architecture.depth if architecture.hidden else 0):
        x = layer_config.apply_layer(Dense, x, architecture.hidden)
    x = layers.Reshape((length, channels))(layer_config.apply_layer(Dense, x, length * channels))
    for level in reversed(range(level_count - 1)):
        x = _upsample_steps(x, architecture.get_channel_count(level), layer_config)
    x = _upsample_steps(x, shape[1], LayerConfig("linear"))
    return layers.Cropping1D((0, x.shape[1] - shape[0]))(x)


def build_feature_extractor(
    examples: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    level_count, length = _compute_pyramid(examples.shape[1])
    x = layers.ZeroPadding1D((0, length * 2**level_count - examples.shape[1]))(examples)
    for level in range(level_count):
        x = _downsample_steps(x, architecture.get_channel_count(level), layer_config)
    x = layers.Flatten()(x)
    for _ in range(architecture.depth if architecture.hidden else 0):
        x = layer_config.apply_layer(Dense, x, architecture.hidden)
    return x
