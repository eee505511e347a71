"""Image datasets from TensorFlow Datasets, decoded once into the cache."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.data import bit_depths, images, validation, value_ranges
from migan_keras.data.dataset import Dataset
from migan_keras.data.disk_array import DiskImageArray
from migan_keras.data.sources import class_labels, tfds_builders
from migan_keras.data.sources.cache import PixelCache, lock_cache
from migan_keras.data.sources.tfds_builders import LOCAL_FILES_HINT
from migan_keras.data.validation import LabelMode
from migan_keras.utils.console import create_progress_bar
from migan_keras.utils.errors import (
    InputError,
    MissingLabelsError,
    UnknownNameError,
    create_unknown_name_error,
)

_TIMEOUT_SECONDS = 4
_BATCH_SIZE = 256


def _list_split_names(expression: str) -> list[str]:
    """Returns the splits that an expression such as `train[:10%]+test` reads from."""
    return [name.strip() for name in re.sub(r"\[.*?\]", "", expression).split("+")]


def _count_examples(builder: Any, split: str) -> int:
    for name in _list_split_names(split):
        if name not in ("all", *builder.info.splits):
            raise create_unknown_name_error("split", name, builder.info.splits)
    try:
        example_count = builder.info.splits[split].num_examples
    except (ValueError, AssertionError, NotImplementedError) as error:
        raise InputError(f"split={split!r} is not a valid TFDS split: {error}") from None
    if not example_count:
        raise InputError(f"split={split!r} of {builder.name!r} has no examples.")
    return int(example_count)


def _resolve_split(split: str, training_split: str) -> str:
    """Returns the TFDS split to read for `split`, given the one after the source's `@`, if any."""
    if not training_split or split == "train":
        return training_split or split
    training_names = _list_split_names(training_split)
    if "all" in training_names or split in training_names:
        raise UnknownNameError(f"Split {split!r} is part of the training data, {training_split!r}.")
    return split


def _has_labels(builder: Any) -> bool:
    features = builder.info.features
    return "label" in features and bool(getattr(features["label"], "num_classes", None))


def _read_records(builder: Any, split: str) -> Any:
    """Returns a `tf.data.Dataset` of decoded records, for any TFDS file format."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    if builder.info.file_format not in tfds.core.FileFormat.with_random_access():
        return builder.as_dataset(split, shuffle_files=False)
    source = builder.as_data_source(
        split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
    )

    def read_batches() -> Iterator[Any]:
        for start in range(0, len(source), _BATCH_SIZE):
            yield source.__getitems__(range(start, min(start + _BATCH_SIZE, len(source))))

    signature = tf.TensorSpec([None], tf.string)
    batches = tf.data.Dataset.from_generator(read_batches, output_signature=signature)
    return batches.unbatch().map(builder.info.features.deserialize_example)


def _read_batches(builder: Any, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields images and labels. The labels are 0 if the dataset has none."""
    has_labels = _has_labels(builder)
    # Records of a fixed shape are batched, since each transfer to NumPy has a high overhead.
    batch_size = _BATCH_SIZE if all(builder.info.features["image"].shape) else 1
    pairs = _read_records(builder, split).map(
        lambda record: (record["image"], record["label"] if has_labels else 0)
    )
    batch_count = _count_examples(builder, split) / batch_size
    with create_progress_bar() as progress_bar:
        batches = pairs.batch(batch_size).as_numpy_iterator()
        for pixels, labels in progress_bar.track(batches, batch_count, description="Decoding"):
            yield pixels if pixels.ndim == 4 else pixels[..., None], labels


def _compute_extremes(builder: Any) -> np.ndarray:
    """Returns the per-channel minimum and maximum of each batch, over all splits."""
    batches = _read_batches(builder, "all")
    return np.array([(x.min(axis=(0, 1, 2)), x.max(axis=(0, 1, 2))) for x, _ in batches])


def _write_generation(
    cache: PixelCache, builder: Any, split: str, options: images.ResizeOptions, prepared_time: int
) -> None:
    dtype = np.dtype(builder.info.features["image"].np_dtype)
    description = f"The TFDS dataset {builder.name!r}"
    bit_depth, float_range = None, None
    if dtype.kind in "fb":
        float_range = value_ranges.find_pixel_range(extremes := _compute_extremes(builder))
        if float_range is None:
            raise InputError(
                f"{description} has float pixels outside 0..1, -1..1 and 0..255. Pass its batches "
                f"instead of its name. Received: range={extremes.min():.3g}..{extremes.max():.3g}"
            )
    elif dtype != np.uint8:
        try:
            required = bit_depths.infer_bit_depth(_compute_extremes(builder))
        except ValueError as error:
            raise InputError(f"{description} cannot be loaded: {error}.") from None
        bit_depth = max(required, options.bit_depth or 0)
    labels: list[int] = []
    metadata = {"prepared_time": prepared_time, "bit_depth": bit_depth, "labels": labels}
    with cache.write_generation(metadata) as file:
        for pixels, batch_labels in _read_batches(builder, split):
            pixels = bit_depths.scale_to_uint8(pixels, bit_depth) if bit_depth else pixels
            pixels = value_ranges.convert_to_uint8(pixels, float_range)
            file.write(images.conform_images(pixels, options).tobytes())
            labels += batch_labels.tolist()


def load_dataset(
    source: str, split: str, options: images.ResizeOptions, with_labels: LabelMode
) -> Dataset:
    """Loads a split of `source`, a TFDS name with an optional `@` and its training split."""
    name, _, training_split = source.partition("@")
    builder = tfds_builders.get_builder(name)
    features = builder.info.features
    image_shape = getattr(features["image"], "shape", ()) if "image" in features else ()
    if len(image_shape) not in (2, 3):
        raise InputError(f"The TFDS dataset {name!r} has no 'image' feature. {LOCAL_FILES_HINT}")
    height, width, channels = (*image_shape, 1)[:3]
    if channels not in (*validation.CHANNELS, None):
        raise InputError(f"The images of {name!r} have {channels} channels; the limit is 4.")
    if with_labels and not _has_labels(builder):
        raise MissingLabelsError(f"The TFDS dataset {name!r} has no class labels.")
    if not builder.is_prepared():
        tfds_builders.prepare_dataset(builder, _TIMEOUT_SECONDS)
    split = _resolve_split(split, training_split)
    indices = np.arange(_count_examples(builder, split))
    size = options.size or (
        (height, width) if height and width else (images.DEFAULT_IMAGE_SIZE,) * 2
    )
    shape = (*size, options.channels or channels or 3)
    bit_depth = options.bit_depth if np.dtype(features["image"].np_dtype).itemsize > 1 else None
    options = images.ResizeOptions(size, shape[2], options.crop, bit_depth)

    prepared_time = Path(builder.data_dir, "dataset_info.json").stat().st_mtime_ns
    with lock_cache("tfds", builder.data_dir, split, *options) as cache:
        if cache.metadata.get("prepared_time") != prepared_time:
            _write_generation(cache, builder, split, options, prepared_time)
        bit_depth = cache.metadata["bit_depth"]
        examples = DiskImageArray(
            cache.pixels_path, shape, indices, shape[2], bit_depth, has_class_indices=True
        )
    if not with_labels:
        return Dataset(examples)
    class_indices = np.array(cache.metadata["labels"])
    if (class_indices.max() if with_labels == "partial" else class_indices.min()) < 0:
        raise MissingLabelsError(f"The {split!r} split of {name!r} has no class labels.")
    return Dataset(examples, class_indices, class_labels.make_names_unique(features["label"].names))
