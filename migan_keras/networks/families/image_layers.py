"""The resolution pyramid and the layers that the image families share."""

import math
from typing import Any, NamedTuple

import keras
from keras import layers

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families.base import LayerConfig, Shape, Tensor
from migan_keras.networks.layers import Dense
from migan_keras.utils.errors import InputError

_MAX_GRID_SIDE = 7


class Pyramid(NamedTuple):
    """The number of halvings from an image to the lowest-resolution grid, and that grid's size."""

    level_count: int
    grid_height: int
    grid_width: int


def validate_image_shape(shape: Shape, architecture: Architecture) -> None:
    if len(shape) != 3:
        raise InputError(
            f'The {architecture.family!r} networks are for images. Use family = "mlp" for '
            f"other data. Received: shape={shape}"
        )


def compute_pyramid(shape: Shape) -> Pyramid:
    level_count = max(1, math.ceil(math.log2(max(shape[:2]) / _MAX_GRID_SIDE)))
    return Pyramid(level_count, *(math.ceil(side / 2**level_count) for side in shape[:2]))


def _compute_padding(shape: Shape) -> tuple[tuple[int, int], ...]:
    """Returns the padding that makes the height and the width divisible by `2**level_count`."""
    level_count = compute_pyramid(shape).level_count
    totals = (-side % 2**level_count for side in shape[:2])
    return tuple((total // 2, total - total // 2) for total in totals)


def pad_images(images: Tensor) -> Tensor:
    padding = _compute_padding(images.shape[1:])
    return layers.ZeroPadding2D(padding)(images) if any(map(any, padding)) else images


def crop_images(images: Tensor, shape: Shape) -> Tensor:
    padding = _compute_padding(shape)
    return layers.Cropping2D(padding)(images) if any(map(any, padding)) else images


def project_to_grid(
    x: Tensor, shape: Shape, channels: int, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    """Maps vectors to the lowest-resolution feature maps of an image of `shape`."""
    _, height, width = compute_pyramid(shape)
    if architecture.hidden:
        x = layer_config.apply_layer(Dense, x, architecture.hidden)
    x = layer_config.apply_layer(Dense, x, height * width * channels)
    return layers.Reshape((height, width, channels))(x)


def project_from_grid(x: Tensor, architecture: Architecture, layer_config: LayerConfig) -> Tensor:
    """Maps feature maps to feature vectors."""
    x = layers.Flatten()(x)
    return layer_config.apply_layer(Dense, x, architecture.hidden) if architecture.hidden else x


def create_output_options(architecture: Architecture) -> dict[str, Any]:
    """Returns the keyword arguments of a layer that outputs pixels."""
    bias_initializer = keras.initializers.Constant(architecture.output_bias)
    return {"activation": "tanh", "bias_initializer": bias_initializer}
