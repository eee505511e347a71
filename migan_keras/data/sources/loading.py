"""`load_data`, which dispatches on the type of the source."""

import copy
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from migan_keras.data import array_files, batches, images, validation, value_ranges
from migan_keras.data.dataset import Dataset
from migan_keras.data.disk_array import DiskImageArray
from migan_keras.data.sources import (
    archives,
    class_labels,
    directories,
    iterables,
    synthetic,
    tables,
    tfds,
)
from migan_keras.data.spec import DataSpec
from migan_keras.data.validation import LabelMode
from migan_keras.utils.errors import InputError, MissingLabelsError, create_unknown_name_error

EMBEDDED_SOURCE = "fashion_mnist_10k"
MAX_IMAGE_SIZE = 1024

_SYNTHETIC_SPLITS = {"train": (100_000, 0), "test": (10_000, 1)}
_TFDS_NAME = re.compile(r"[a-z][a-z0-9_]*(/[\w.-]*\w)?(:[\d.*]+)?(@[\w\[\]:%+. -]+)?")

SequenceMode = bool | Literal["auto"] | None


class _Request(NamedTuple):
    """What to load from a source, and the model's `spec` if the data is for one."""

    split: str
    options: images.ResizeOptions
    labels: LabelMode
    sequences: SequenceMode
    spec: DataSpec | None = None

    @property
    def model_names(self) -> tuple[str, ...]:
        return self.spec.class_names if self.spec else ()


def load_data(
    source: Any = EMBEDDED_SOURCE,
    split: str = "train",
    batch_size: int | None = None,
    image_size: int | tuple[int, int] | None = None,
    labels: Any = False,
    channels: int | None = None,
    crop: float = 1.0,
    sequences: SequenceMode = None,
    *,
    columns: dict[str, str] | None = None,
) -> Dataset:
    """Loads examples and, optionally, their labels.

    Args:
        source: A directory or zip archive of images, an image file, an `.npz`, `.npy` or `.csv`
            file, a `DataFrame`, a
            TFDS name, `"gaussians"`, `"fashion_mnist_10k"`, an array, a tuple `(examples, labels)`,
            or a finite iterable of batches, such as a `tf.data.Dataset` or a `DataLoader`. After
            a TFDS name, `@SPLIT` makes that split the training data: `"svhn_cropped@extra"`.
        split: The split to load, for sources that have several.
        batch_size: Examples per batch. By default `fit` uses the model's, and iteration uses 64.
        image_size: A side length, or `(height, width)`. Images are resized and center-cropped,
            which preserves their aspect ratio. By default arrays keep their size, and image files
            are reduced to at most 64 px.
        labels: Whether to load class labels. `"partial"` also accepts unlabelled examples, whose
            label is -1: those labelled -1, `""` or `None`, and image files that are outside the
            class subdirectories or in one named `unlabelled` or `unlabeled`. For a table, the name
            of the column that holds the classes.
        channels: 1 for grayscale or 3 for RGB; 2 or 4 keeps their alpha channel. By default,
            arrays keep their channels, and image files are composited over white.
        crop: The fraction of each side of the largest centered window to keep when resizing.
        sequences: Whether an array holds sequences, N x steps x channels or N x steps. By default,
            3 axes mean grayscale images, unless the last is shorter than 8 and the values are not
            pixels. `"auto"` also takes such an array as sequences if it is not uint8.
        columns: For a table, types that replace the inferred ones, by column name: `"continuous"`,
            `"integer"`, `"datetime"`, `"categorical"` or `"ignore"`.

    Returns:
        A `Dataset`, which `fit`, `evaluate`, `predict` and `encode` accept.

    Raises:
        InputError: If the source is missing or invalid, or lacks the requested split or labels.

    Example:

    >>> mk.load_data("fashion_mnist_10k").examples.shape
    (10000, 28, 28, 1)
    """
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size must be at least 1. Received: batch_size={batch_size}")
    if channels is not None and channels < 1:
        raise InputError(f"channels must be at least 1. Received: channels={channels}")
    size = (image_size, image_size) if isinstance(image_size, int) else image_size
    options = images.ResizeOptions(size and (size[0], size[1]), channels, crop)
    if tables.is_table(source) and size is None:
        _validate_single_split(split)
        data = copy.copy(tables.load_table(source, labels, columns or {}))
    elif columns:
        raise InputError(f"columns applies only to a table. Received: columns={columns}")
    else:
        data = _load_source(source, _Request(split, options, labels, sequences))
    data.batch_size = batch_size
    return data


def load_for_spec(
    source: Any, spec: DataSpec, split: str = "train", labels: LabelMode = False
) -> Dataset:
    """Loads `source` with the preprocessing and the class names of a model.

    Args:
        source: Any source that `load_data` accepts.
        spec: The model's `data_spec`.
        split: The split to load.
        labels: As for `load_data`. Labels are always loaded if `spec` has classes.

    Returns:
        A `Dataset` whose images have the shape of `spec`.

    Example:

    >>> from migan_keras.data.spec import DataSpec
    >>> load_for_spec(np.zeros((2, 16, 16, 3), "uint8"), DataSpec(shape=(8, 8, 1))).examples.shape
    (2, 8, 8, 1)
    """
    if spec.table:
        _validate_single_split(split)
        data = tables.load_for_schema(source, spec.table)
        if data.labels is None and (labels or spec.class_names):
            raise MissingLabelsError(f"The table lacks the column {spec.table.label_column!r}.")
        return data
    options = images.ResizeOptions()
    if spec.is_image:
        options = images.ResizeOptions(
            (spec.shape[0], spec.shape[1]), spec.shape[2], spec.crop, spec.bit_depth
        )
    labels = labels or bool(spec.class_names)
    return _load_source(source, _Request(split, options, labels, spec.is_sequence, spec))


def load_with_any_labels(source: Any, spec: DataSpec, split: str = "train") -> Dataset:
    """Loads `source` as `load_for_spec` does, with the labels of all examples that have one."""
    source = batches.make_restartable(source)
    try:
        return load_for_spec(source, spec, split, labels="partial")
    except MissingLabelsError:
        return load_for_spec(source, spec, split)


def match_class_names(data: Dataset, model_names: tuple[str, ...]) -> Dataset:
    """Returns `data` with a model's names for its classes, if its source defines class indices."""
    has_class_indices = (
        isinstance(data.examples, DiskImageArray) and data.examples.has_class_indices
    )
    if data.labels is None or not (has_class_indices and data.class_names and model_names):
        return data
    used_count = int(data.labels.max()) + 1
    class_names = class_labels.translate_class_names(data.class_names, model_names, used_count)
    return Dataset(data.examples, data.labels, class_names, data.names, data.batch_size)


def _validate_single_split(split: str) -> None:
    if split != "train":
        raise create_unknown_name_error("split", split, ["train"])


def _load_source(source: Any, request: _Request) -> Dataset:
    size = request.options.size
    if isinstance(request.labels, str) and request.labels != "partial":
        raise InputError(
            f"labels must be True, False or 'partial'. Received: labels={request.labels!r}"
        )
    if size and not all(1 <= side <= MAX_IMAGE_SIZE for side in size):
        raise InputError(
            f"image_size must be from 1 to {MAX_IMAGE_SIZE}. Received: image_size={size}"
        )
    source = tables.read_vectors(source) if tables.is_table(source) else source
    if isinstance(source, str | os.PathLike):
        data = match_class_names(
            _load_named_source(os.fspath(source), request), request.model_names
        )
        if request.split == "train" and not Path(source).expanduser().exists():
            data.source_name = os.fspath(source)
        return data
    _validate_single_split(request.split)
    if isinstance(source, Dataset):
        data = _conform_dataset(match_class_names(source, request.model_names), request)
        data.source_name = source.source_name
        return data
    if batches.is_batched(source, request.spec.shape if request.spec else None):
        return _load_batches(source, request)
    is_pair = isinstance(source, tuple) and len(source) == 2
    x, y = source if is_pair else (source, None)
    return _load_arrays(x, y, request)


def _load_named_source(name: str, request: _Request) -> Dataset:
    split, options, with_labels = request.split, request.options, request.labels
    path = (
        Path(__file__).parent / f"{EMBEDDED_SOURCE}.npz"
        if name == EMBEDDED_SOURCE
        else Path(name).expanduser()
    )
    if name == "gaussians":
        if split not in _SYNTHETIC_SPLITS:
            raise create_unknown_name_error("split", split, _SYNTHETIC_SPLITS)
        return _load_arrays(*synthetic.generate_gaussians(*_SYNTHETIC_SPLITS[split]), request)
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix in (".npy", ".npz"):
        return _load_arrays(
            *array_files.load_arrays(path, split, bool(with_labels)), request, str(path)
        )
    is_path = bool(name) and path.exists()
    if not is_path and (not _TFDS_NAME.fullmatch(name) or ("/" in name and path.parent.exists())):
        raise InputError(f"There is no file or directory at this path. Received: source={name!r}")
    if request.sequences is True or options.channels not in (None, *validation.CHANNELS):
        expected = "Sequences" if request.sequences is True else "Images with over 4 channels"
        raise InputError(
            f"{expected} are read from arrays, and from .npy or .npz files. "
            f"Received: source={name!r}"
        )
    if not is_path:
        return tfds.load_dataset(name, split, options, with_labels)
    path = archives.extract_archive(path) if suffix == ".zip" else path
    return directories.load_directory(path, split, options, with_labels, request.model_names)


def _load_batches(source: Any, request: _Request) -> Dataset:
    x, y = iterables.read_arrays(
        source, bool(request.labels), request.options, request.sequences is True
    )
    return _load_arrays(x, y, request, class_names=batches.get_class_names(source), is_batch=True)


def _holds_sequences(x: np.ndarray, request: _Request) -> bool:
    if request.sequences not in ("auto", None):
        return bool(request.sequences)
    if request.options.size or request.options.channels:
        return False
    is_selected = request.sequences == "auto" and validation.is_narrow(x) and x.dtype != np.uint8
    return is_selected or validation.resembles_sequences(x)


def _load_arrays(
    x: Any,
    y: Any,
    request: _Request,
    argument_name: str = "The data",
    class_names: tuple[str, ...] = (),
    is_batch: bool = False,
) -> Dataset:
    """Loads examples `x` and labels `y`. Unless `is_batch`, `x` may be a single example."""
    x, spec = validation.convert_to_array(x, argument_name), request.spec
    sequences = _holds_sequences(x, request)
    if sequences and spec and x.shape == spec.shape:
        x = x[None]
    elif not (sequences or is_batch):
        x = _add_batch_axis(x, y, request.options, argument_name)
    x = validation.validate_examples(x, argument_name, request.options.shape, sequences)
    if not (spec and spec.has_physical_units):
        x = value_ranges.quantize_losslessly(x)
    return _create_dataset(x, y, request, argument_name, class_names)


def _conform_dataset(data: Dataset, request: _Request) -> Dataset:
    if request.sequences is True and len(data.examples.shape) != 3:
        raise InputError(
            "The dataset does not hold sequences. Load it with sequences=True. "
            f"Received: shape={data.examples.shape}"
        )
    return _create_dataset(
        data.examples, data.labels, request, "The data", data.class_names, data.names
    )


def _create_dataset(
    x: Any,
    y: Any,
    request: _Request,
    argument_name: str,
    class_names: tuple[str, ...],
    names: Sequence[str] = (),
) -> Dataset:
    """Resizes validated examples `x`, and validates their labels `y` if they are requested."""
    if request.labels and y is None:
        raise MissingLabelsError("The data has no labels. Pass it as a tuple, (examples, labels).")
    if len(x.shape) == 4:
        x = images.conform_images(x, request.options)
    elif request.options.size:
        kind = "sequences" if len(x.shape) == 3 else "vectors"
        raise InputError(
            f"{argument_name} contains {kind}, but images are required. Received: shape={x.shape}"
        )
    if not request.labels:
        return Dataset(x, None, class_names, names)
    return Dataset(
        x, validation.validate_labels(y, len(x), request.labels == "partial"), class_names, names
    )


def _add_batch_axis(
    values: np.ndarray, labels: Any, options: images.ResizeOptions, argument_name: str
) -> np.ndarray:
    """Adds a batch axis if `values` is a single image, and otherwise returns it unchanged."""
    shape = values.shape
    if labels is not None and np.size(labels) != 1:
        return values
    if (
        len(shape) == 3
        and shape[0] == options.channels != 1
        and shape[2] not in validation.CHANNELS
    ):
        raise InputError(
            f"{argument_name} has shape {shape}, which is either one channels-first image or "
            f"{shape[0]} grayscale images. Pass x[None] for the former, or x[..., None] for the "
            "latter."
        )
    # A last axis of 1 to 4 is the channels, unless the model's images are that narrow.
    has_channel_axis = (
        len(shape) == 3
        and shape[2] in validation.CHANNELS
        and shape[1] not in validation.CHANNELS
        and shape[1:] != options.size
    )
    return values[None] if has_channel_axis or shape == options.size else values
