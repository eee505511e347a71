"""Random perturbations of the examples that a classifier trains on. They keep the class."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

Tensor = Any

_GRID_SIDE = 4
# Two affine terms, the translation, and the control points of the smooth displacement.
_FIELD_COUNT = 3 + _GRID_SIDE**2
# A displacement for each axis, the contrast, the erased rectangle's centre, and the mirroring.
UNIFORMS_PER_IMAGE = 2 * _FIELD_COUNT + 4

# Magnitudes at a strength of 1. Lengths are fractions of the image's side.
_AFFINE, _SHIFT, _ELASTIC = 0.2, 1 / 28, 1 / 14
_CONTRAST, _ERASED_SIDE = 0.2, 0.3
_NOISE_DEVIATION = 0.15


def _create_interpolation_matrix(side: int) -> np.ndarray:
    """Returns the weights that interpolate `_GRID_SIDE` control points linearly to `side`."""
    positions = np.linspace(0, _GRID_SIDE - 1, side)[:, None]
    return np.maximum(0, 1 - np.abs(positions - np.arange(_GRID_SIDE)))


def _sample_bilinearly(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Reads N x H x W x C `images` at N x P coordinates, which are clamped to the image."""
    _, height, width, channels = images.shape
    pixels = ops.reshape(images, (-1, height * width, channels))

    def list_neighbours(coordinates: Tensor, side: int) -> list[tuple[Tensor, Tensor]]:
        coordinates = ops.clip(coordinates, 0, side - 1)[:, :, None]
        low = ops.cast(coordinates, "int32")
        fraction = coordinates - ops.cast(low, "float32")
        return [(low, 1 - fraction), (ops.minimum(low + 1, side - 1), fraction)]

    return sum(
        row_weight * column_weight * ops.take_along_axis(pixels, row * width + column, axis=1)
        for row, row_weight in list_neighbours(rows, height)
        for column, column_weight in list_neighbours(columns, width)
    )


def perturb_images(
    images: Tensor,
    uniforms: Tensor,
    warp: float,
    jitter: float,
    mirror: bool = False,
    value_range: tuple[float, float] = (-1.0, 1.0),
) -> Tensor:
    """Displaces the pixels smoothly, changes the contrast, and erases a rectangle.

    Args:
        images: N x H x W x C, in `value_range`.
        uniforms: N x `UNIFORMS_PER_IMAGE` values in 0..1, the only source of randomness.
        warp: Scales the affine and the elastic displacement, and adds to the translation.
        jitter: Scales the translation, the contrast change and the erased rectangle.
        mirror: Whether to flip half of the images horizontally.
        value_range: The range of pixels in network units.
    """
    _, height, width, channels = images.shape
    signed = 2 * uniforms - 1
    contrast, centre_row, centre_column, flip = ops.split(signed[:, -4:], 4, axis=1)
    rows, columns = np.mgrid[:height, :width].reshape(2, -1).astype(np.float32)
    offsets = np.stack([rows - (height - 1) / 2, columns - (width - 1) / 2])
    grid = np.kron(*map(_create_interpolation_matrix, (height, width))).T

    def displace(coordinates: np.ndarray, side: int, axis: int) -> Tensor:
        shift = np.full((1, len(rows)), _SHIFT * side * (jitter + warp))
        fields = np.concatenate([_AFFINE * warp * offsets, shift, _ELASTIC * side * warp * grid])
        weights = signed[:, axis * _FIELD_COUNT : (axis + 1) * _FIELD_COUNT]
        return ops.matmul(weights, fields.astype(np.float32)) + coordinates

    source_rows, source_columns = displace(rows, height, 0), displace(columns, width, 1)
    if mirror:
        source_columns = ops.where(flip < 0, width - 1 - source_columns, source_columns)
    pixels = _sample_bilinearly(images, source_rows, source_columns)
    low, high = value_range
    pixels = low + (pixels - low) * (1 + _CONTRAST * jitter * contrast[:, :, None])
    distances = ops.maximum(
        ops.abs(centre_row - 2 * offsets[0] / height),
        ops.abs(centre_column - 2 * offsets[1] / width),
    )
    pixels = ops.where(distances[:, :, None] < _ERASED_SIDE * jitter, (low + high) / 2, pixels)
    return ops.reshape(pixels, (-1, height, width, channels))


def perturb_groups(
    groups: Tensor,
    options: Any,
    value_range: tuple[float, float],
    context: Any,
    compile_function: Callable[[Callable[..., Any]], Callable[..., Any]],
) -> Tensor:
    """Applies `perturb_images` to images, and adds normal noise to any other examples.

    Args:
        groups: Examples in network units, of shape (batch, group size, ...).
        options: The model's options, for `warp`, `jitter` and `mirror`.
        value_range: The range of pixels in network units.
        context: The step's `StepContext`.
        compile_function: Decorates a function that XLA may compile.
    """
    _, group_size, *shape = groups.shape
    if len(shape) != 3:
        return groups + _NOISE_DEVIATION * options.jitter * context.draw_normal(group_size, *shape)
    settings = {name: getattr(options, name) for name in ("warp", "jitter", "mirror")}
    perturb = functools.partial(perturb_images, **settings, value_range=value_range)
    uniforms = context.draw_uniform(group_size, UNIFORMS_PER_IMAGE)
    images = compile_function(perturb)(
        ops.reshape(groups, (-1, *shape)), ops.reshape(uniforms, (-1, UNIFORMS_PER_IMAGE))
    )
    return ops.reshape(images, (-1, group_size, *shape))


def mix_groups(groups: Tensor, fractions: Tensor) -> Tensor:
    """Mixup (Zhang et al. 2018): blends `fractions` of the previous row of a group into each row.

    Rows mix only within their group, so the result does not depend on the number of devices.
    """
    fractions = ops.reshape(fractions, (-1, groups.shape[1]) + (1,) * (len(groups.shape) - 2))
    return groups + fractions * (ops.roll(groups, 1, axis=1) - groups)
