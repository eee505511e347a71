"""The range of float images: a conventional pixel range, or one measured in physical units."""

from typing import Any

import numpy as np

from migan_keras.utils import hashing
from migan_keras.utils.errors import InputError

FloatRange = tuple[float, float]

UINT8_RANGE = (0.0, 255.0)
PIXEL_RANGES = ((0.0, 1.0), (-1.0, 1.0), UINT8_RANGE)
# Fewer images than this may cover only a part of their range.
MIN_REPRESENTATIVE_COUNT = 16

# Fractions of a range's width. Bicubic and Lanczos resizing overshoot at sharp edges.
_TOLERANCE, OVERSHOOT_TOLERANCE = 0.01, 0.25
# Training data that spans less of a pixel range than this is in other units.
_MIN_SPAN = 0.25
# Standardized pixels, a few units from 0, must not be read as dark 0..255 images.
_MAX_STANDARD_SCORE = 16


def is_within_range(images: np.ndarray, bounds: FloatRange, tolerance: float = _TOLERANCE) -> bool:
    """Whether every pixel is within `bounds`, extended by the fraction `tolerance` of the width."""
    margin = tolerance * (bounds[1] - bounds[0])
    return bool(bounds[0] - margin <= images.min() and images.max() <= bounds[1] + margin)


def find_pixel_range(images: np.ndarray, tolerance: float = _TOLERANCE) -> FloatRange | None:
    """Returns the first of 0..1, -1..1 and 0..255 that contains the float `images`, if any."""
    extremes = np.array([images.min(), images.max()])
    for bounds in PIXEL_RANGES:
        is_plausible = bounds != UINT8_RANGE or extremes[1] > _MAX_STANDARD_SCORE
        if is_plausible and is_within_range(extremes, bounds, tolerance):
            return bounds
    return None


def infer_pixel_range(images: np.ndarray, argument_name: str = "The data") -> FloatRange:
    """Returns the range of float `images` that must be pixels, allowing for overshoot."""
    is_small_batch = len(images) < MIN_REPRESENTATIVE_COUNT
    bounds = find_pixel_range(images) if is_small_batch else None
    if bounds := bounds or find_pixel_range(images, OVERSHOOT_TOLERANCE):
        return bounds
    raise InputError(
        f"{argument_name} must be uint8 images, or floats in 0..1, -1..1 or 0..255. For other "
        "units, train a model on data in those units. "
        f"Received: range={images.min():.6g}..{images.max():.6g}"
    )


def measure_range(images: np.ndarray) -> FloatRange:
    """Returns the pixel range of a whole data set of floats, or else its minimum and maximum."""
    low, high = float(images.min()), float(images.max())
    bounds = find_pixel_range(np.array([low, high]))
    if bounds and (low == high or high - low >= _MIN_SPAN * (bounds[1] - bounds[0])):
        return bounds
    return low, high


def compute_channel_extremes(images: np.ndarray) -> np.ndarray:
    """Returns the minima and the maxima of the channels of N x H x W x C images, as 2 x C."""
    # Reducing the batch axis first is several times faster.
    return np.stack([images.min(axis=0).min(axis=(0, 1)), images.max(axis=0).max(axis=(0, 1))])


def has_physical_units(examples: Any) -> bool:
    """Whether a data set holds float images that are in none of the pixel ranges."""
    is_float_image = len(examples.shape) == 4 and examples.dtype != np.uint8
    return is_float_image and measure_range(examples) not in PIXEL_RANGES


def convert_to_uint8(images: np.ndarray, bounds: tuple[Any, Any] | None) -> np.ndarray:
    """Maps float `images` to uint8 from `bounds`, which may hold a value for each channel."""
    if bounds is None or images.dtype == np.uint8:
        return images
    low, high = (np.asarray(bound, np.float32) for bound in bounds)
    scale = 255 / np.where(high > low, high - low, np.float32(1))
    return np.rint((images - low) * scale).clip(0, 255).astype(np.uint8)


def quantize_losslessly(examples: np.ndarray) -> np.ndarray:
    """Returns float images as uint8 if they are rescaled 8-bit pixels, and otherwise unchanged."""
    if (
        examples.ndim != 4
        or examples.dtype == np.uint8
        or not (bounds := find_pixel_range(examples))
    ):
        return examples
    low, high = bounds
    for chunk in hashing.iterate_chunks(examples):
        levels = (chunk - low) * (255 / (high - low))
        if np.abs(levels - np.rint(levels).clip(0, 255)).max() > 1e-3:
            return examples
    # Values far below one level are all within the tolerance of 0.
    pixels = convert_to_uint8(examples, bounds)
    return pixels if pixels.any() or not examples.any() else examples
