"""Validates arrays of examples and labels, and converts them to canonical layouts and dtypes."""

import re
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np

from migan_keras.data import value_ranges
from migan_keras.utils.errors import InputError, create_unknown_name_error

LabelMode = bool | Literal["partial"]

UNLABELLED = -1
CHANNELS = (1, 2, 3, 4)  # Those of image files.
MIN_IMAGE_SIDE = 8
_MISSING_LABELS = ("None", "nan", "<NA>")


def convert_to_array(values: Any, argument_name: str) -> np.ndarray:
    """Returns `values` as an array. Raises `InputError` if they are ragged."""
    if hasattr(values, "requires_grad"):  # A PyTorch tensor, on any device.
        values = values.detach().cpu()
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(
            f"{argument_name} has examples of different shapes. Resize them to one shape."
        ) from None


def _is_channels_first(shape: tuple[int, ...], example_shape: tuple[int, ...]) -> bool:
    """Whether a batch of images of `shape` is N x C x H x W. `example_shape` may be empty."""
    _, first, second, last = shape
    if example_shape in ((first, second, last), (second, last, first)):
        return example_shape != (first, second, last)
    return last not in CHANNELS and (first in CHANNELS or first < second == last)


def arrange_axes(array: np.ndarray, example_shape: tuple[int, ...], sequences: bool) -> np.ndarray:
    """Adds the channel axis that images or sequences lack, and moves that of images to the end."""
    if array.ndim == (2 if sequences else 3):
        return array[..., None]
    if array.ndim == 4 and _is_channels_first(array.shape, example_shape):
        return np.moveaxis(array, 1, 3)
    return array


def validate_examples(
    values: Any,
    argument_name: str = "The data",
    example_shape: tuple[int, ...] = (),
    sequences: bool = False,
) -> np.ndarray:
    """Returns N x D vectors, N x T x C sequences or N x H x W x C images.

    Args:
        values: An array of examples.
        argument_name: Its name in error messages.
        example_shape: The expected shape, if any, which identifies the channel axis of images.
        sequences: Whether the examples are sequences. Otherwise 3 axes mean grayscale images.

    Returns:
        uint8 for images of integers within 0..255, and otherwise float32.
    """
    array = convert_to_array(values, argument_name)
    if array.dtype.kind not in "buif" and array.dtype.name != "bfloat16":
        raise InputError(
            f"{argument_name} must be an array of numbers. Received: dtype={array.dtype}"
        )
    if array.size == 0:
        raise InputError(
            f"{argument_name} is empty. Pass at least one example. Received: shape={array.shape}"
        )
    if sequences and array.ndim not in (2, 3):
        raise InputError(
            f"{argument_name} must hold sequences, as N x steps x channels or N x steps. "
            f"Received: shape={array.shape}"
        )
    if array.ndim not in (2, 3, 4):
        raise InputError(
            f"{argument_name} must have 2 to 4 axes. Pass images as N x H x W x C or N x H x W, "
            f"and vectors as N x D (for scalars, x[:, None]). Received: shape={array.shape}"
        )
    array = arrange_axes(array, example_shape, sequences)
    if array.ndim == 4 and array.dtype.kind in "bui":
        return _cast_integer_images(array)
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    if not np.isfinite([array.min(), array.max()]).all():
        index = np.flatnonzero(~np.isfinite(array.reshape(len(array), -1)).all(axis=1))[0]
        raise InputError(
            f"{argument_name} contains NaN or infinite values, first in example {index}. "
            "Drop or impute them."
        )
    return array


def _cast_integer_images(images: np.ndarray) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    if images.dtype == bool:
        return images.astype(np.uint8) * np.uint8(255)
    return images.astype(np.uint8 if images.min() >= 0 and images.max() <= 255 else np.float32)


def is_narrow(array: np.ndarray) -> bool:
    """Whether an array has 3 axes, and the last is too short for the default image networks."""
    return array.ndim == 3 and array.shape[2] < MIN_IMAGE_SIDE


def resembles_sequences(array: np.ndarray) -> bool:
    """Whether an array is narrow, and has values that pixels cannot have."""
    if not is_narrow(array) or array.dtype.kind not in "uif" or not array.size:
        return False
    if array.dtype.kind == "f":
        return value_ranges.find_pixel_range(array) is None
    return bool(array.min() < 0 or array.max() > 255)


def _convert_object_labels(labels: np.ndarray, allow_unlabelled: bool) -> np.ndarray:
    """Returns names, or indices if only missing values made `labels` an array of objects."""
    is_missing = np.array(
        [str(label) in _MISSING_LABELS and not isinstance(label, str) for label in labels]
    )
    if allow_unlabelled and all(isinstance(label, Real) for label in labels[~is_missing]):
        return np.where(is_missing, UNLABELLED, labels).astype(float)
    names = np.where(is_missing, "", labels)
    return np.array([name.decode() if isinstance(name, bytes) else str(name) for name in names])


def validate_labels(values: Any, example_count: int, allow_unlabelled: bool = False) -> np.ndarray:
    """Returns N int32 class indices or N class names, from labels of shape N, N x 1 or one-hot.

    With `allow_unlabelled`, a label may be -1, "", `None` or NaN. It becomes `UNLABELLED` among
    indices and "" among names.
    """
    labels = convert_to_array(values, "labels")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (example_count,):
        raise InputError(
            f"Expected one label for each of {example_count} examples, as N, N x 1 or one-hot. "
            f"Received: labels.shape={labels.shape}"
        )
    if labels.dtype.kind == "O":
        labels = _convert_object_labels(labels, allow_unlabelled)
    if labels.dtype.kind in "US":
        names = np.char.decode(labels) if labels.dtype.kind == "S" else labels
        if allow_unlabelled:
            return np.where(names == str(UNLABELLED), "", names)
        if (names == "").any():
            raise InputError(
                "Labels must be class names or non-negative integers, but example "
                f"{(names == '').argmax()} is unlabelled."
            )
        return names
    if allow_unlabelled and labels.dtype.kind == "f":
        labels = np.where(np.isnan(labels), UNLABELLED, labels)
    is_invalid = (labels != np.rint(labels)) | (labels < (UNLABELLED if allow_unlabelled else 0))
    if is_invalid.any():
        raise InputError(
            "Labels must be class names or non-negative integers. "
            f"Received: label={labels[is_invalid][0]}"
        )
    if float(labels.max()) >= 2**31:
        raise InputError(
            "A label is too large for a class index. Pass class names. "
            f"Received: label={labels.max()}"
        )
    return labels.astype(np.int32)


def encode_class_names(labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the sorted class names and each label's index, which is `UNLABELLED` for "".

    Integer names sort numerically.
    """
    names = [name for name in np.unique(labels).tolist() if name]
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        names.sort(key=int)
    return names, index_class_names(labels, names)


def index_class_names(labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Returns the index in `class_names` of each label, or `UNLABELLED` if it is empty."""
    indices = {"": UNLABELLED} | {name: index for index, name in enumerate(class_names)}
    names, inverse = np.unique(labels, return_inverse=True)
    for name in names.tolist():
        if name not in indices:
            raise create_unknown_name_error("class", name, class_names)
    return np.array([indices[name] for name in names.tolist()], np.int32)[inverse]
