"""Reads an iterable of batches into arrays: all of it, or a sample of bounded size."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from migan_keras.data import array_files, batches, images, validation
from migan_keras.utils.errors import InputError

_MAX_SAMPLE_COUNT, _MAX_SAMPLE_BYTES = 8192, 2**28
# A dataset that declares no end repeats its examples, and so its classes.
_MAX_REPEATED_COUNT = 2**16
_ADVICE = f"{batches.LIMIT_ADVICE} model.fit streams it, given steps_per_epoch."


class Sample(NamedTuple):
    """The first examples of an input, and a description of as much of it as was read."""

    examples: np.ndarray
    labels: np.ndarray | None  # Of every example that was read.
    example_count: int


def _is_single_image(examples: np.ndarray) -> bool:
    """Whether an element is an image with a channel axis, which resembles a batch."""
    has_channel_axis = examples.ndim == 3 and examples.shape[2] in validation.CHANNELS
    return has_channel_axis and (len(examples) == examples.shape[1] or examples.dtype == np.uint8)


def _read_batches(
    x: Any, stream: Iterable[Any], with_labels: bool, sequences: bool
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yields copies of the examples and, if `with_labels`, the labels that there are."""
    # A dataset that declares a variable first axis is batched, whatever its elements resemble.
    shape = getattr(batches.unpack_batch(getattr(x, "element_spec", None))[0], "shape", None)
    may_be_unbatched = not (sequences or (shape and shape[0] is None))
    for index, batch in enumerate(stream):
        examples, labels = batches.read_batch(batch)
        has_scalar_label = np.isscalar(labels) or getattr(labels, "ndim", None) == 0
        if index == 0 and (has_scalar_label or (may_be_unbatched and _is_single_image(examples))):
            raise batches.create_unbatched_error(examples.shape)
        yield examples.copy(), np.array(labels) if with_labels and labels is not None else None


def _concatenate_batches(parts: list[np.ndarray]) -> np.ndarray:
    if not parts:
        raise InputError(batches.EMPTY_DATASET_MESSAGE)
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise InputError(
            "The batches have examples of different shapes. Resize them, as load_data does with "
            f"image_size. Received: shapes={sorted(shapes)[:4]}"
        )
    return np.concatenate(parts)


def read_arrays(
    x: Any, with_labels: bool, options: images.ResizeOptions, sequences: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns every example of a batched `x`, resized to `options.size`, and any labels."""
    stream = batches.iterate_finite_batches(x, _ADVICE, is_buffered=True)
    example_parts, label_parts, byte_count = [], [], 0
    for examples, labels in _read_batches(x, stream, with_labels, sequences):
        if options.size and examples.ndim > 2:
            examples = validation.validate_examples(examples, "A batch", options.shape)
            examples = images.conform_images(examples, options._replace(channels=None))
        example_parts.append(examples)
        label_parts += [] if labels is None else [labels]
        byte_count += examples.nbytes
        expected_bytes = byte_count / len(example_parts) * (batches.count_batches(x) or 0)
        if expected_bytes > array_files.MAX_BYTES:
            raise InputError(
                f"The dataset is about {expected_bytes / 2**30:,.1f} GiB, over the limit of "
                f"{array_files.MAX_BYTES / 2**30:g} GiB for data in memory. {_ADVICE}"
            )
    return _concatenate_batches(example_parts), np.concatenate(label_parts) if label_parts else None


def read_sample(x: Any, with_labels: bool, sequences: bool) -> Sample:
    """Reads the first examples of a batched `x`, which may be infinite.

    Labels are read on to the end, or to the limit for unknown lengths, since data is often sorted.
    An iterator is consumed by that, so only its first examples are read.
    """
    needs_labels = with_labels and not (batches.get_class_names(x) or batches.is_single_pass(x))
    example_parts, label_parts, example_count, byte_count = [], [], 0, 0
    batch_count = batches.count_batches(x)
    limit = _MAX_REPEATED_COUNT if batches.is_infinite(x) else batches.MAX_UNSIZED_EXAMPLES
    stream = itertools.islice(batches.iterate_batches(x), batch_count or limit)
    for examples, labels in _read_batches(x, stream, with_labels, sequences):
        is_full = example_count >= _MAX_SAMPLE_COUNT or byte_count >= _MAX_SAMPLE_BYTES
        example_parts += [] if is_full else [examples]
        label_parts += [] if labels is None else [labels]
        example_count, byte_count = example_count + len(examples), byte_count + examples.nbytes
        is_at_limit = batch_count is None and example_count >= limit
        if is_at_limit or (example_count >= _MAX_SAMPLE_COUNT and not needs_labels):
            break
    labels = np.concatenate(label_parts) if label_parts else None
    examples = _concatenate_batches(example_parts)
    declared_count = ((batch_count or 1) - 1) * len(example_parts[0])
    return Sample(examples, labels, max(example_count, declared_count))
