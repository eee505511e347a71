"""Reads any iterable of batches: `tf.data`, a `PyDataset`, a `DataLoader`, a generator, a list."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from migan_keras.backend.iterable_adapter import IterableAdapter
from migan_keras.data import validation
from migan_keras.utils.errors import InputError

# An input of unknown length may be infinite, and a generator's batches are buffered in memory.
MAX_UNSIZED_EXAMPLES, MAX_BUFFERED_BYTES = 2**20, 2**30
EMPTY_DATASET_MESSAGE = (
    "The dataset is empty. Pass at least one batch; drop_remainder=True leaves none if there are "
    "fewer examples than the batch size, and an earlier call exhausts a generator."
)
LIMIT_ADVICE = "Limit it with .take(batch_count) or itertools.islice."

_INFINITE_CARDINALITY = -1


class BatchList(list[Any]):
    """Batches in memory. A plain list may also be a list of examples."""


def reject_sample_weights(*weights: Any) -> None:
    if any(weight is not None for weight in weights):
        raise InputError(
            "sample_weight and class_weight are not supported: the loss determines the weight of "
            "each example. Repeat or drop examples instead."
        )


def _is_structured_batch(value: Any) -> bool:
    """Whether `value` is a dictionary, or a sequence of a batch of examples and its labels."""
    if not isinstance(value, tuple | list):
        return isinstance(value, Mapping)
    if not (1 <= len(value) <= 3 and len(getattr(value[0], "shape", ())) >= 2):
        return False
    return (
        isinstance(value, tuple) or len(value) == 1 or np.shape(value[1]) != tuple(value[0].shape)
    )


def unpack_batch(data: Any) -> tuple[Any, Any]:
    """Returns the examples and labels of a batch: `x`, `(x,)`, `(x, y)` or a TFDS dictionary."""
    if isinstance(data, Mapping):
        if "image" not in data:
            raise InputError(
                "A dictionary batch needs the key 'image'. Map the dataset to x or (x, labels). "
                f"Received: keys={list(data)}"
            )
        return data["image"], data.get("label")
    if isinstance(data, list) and not (1 <= len(data) <= 3 and not _is_structured_batch(data[0])):
        return data, None
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    reject_sample_weights(weights)
    return x, y


def read_batch(batch: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the examples and labels of a batch of any framework's tensors, as NumPy arrays."""
    x, y = unpack_batch(batch)
    examples = validation.convert_to_array(x, "A batch")
    if examples.ndim < 2:
        raise create_unbatched_error(examples.shape)
    # Labels may have any structure, since an unconditional model ignores them.
    is_array = hasattr(y, "shape")
    return examples, validation.convert_to_array(y, "A batch of labels") if is_array else y


def create_unbatched_error(shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"The dataset's first element has shape {shape}, which is one example, not a batch. Batch "
        "it, as .batch(64) or a DataLoader does."
        + " If it is a batch of sequences, pass sequences=True."
        * (len(shape) == 3)
    )


def is_batch_of(value: Any, example_shape: tuple[int, ...]) -> bool:
    """Whether `value` is an array with a batch axis before examples of the size of a shape."""
    shape = tuple(getattr(value, "shape", ()))
    has_batch_axis = len(shape) > len(example_shape) or (len(shape) > 1 and shape[0] > 1)
    return has_batch_axis and math.prod(shape[1:]) == math.prod(example_shape)


def is_batched(x: Any, example_shape: tuple[int, ...] | None = None) -> bool:
    """Whether `x` yields batches, as opposed to being an array or a list of examples.

    A list of bare arrays holds batches if they have 4 axes, or one more than `example_shape`.
    """
    if isinstance(x, keras.utils.PyDataset | BatchList) or hasattr(x, "element_spec"):
        return True
    if isinstance(x, str | bytes | tuple | Mapping) or hasattr(x, "__array__"):
        return False
    if not isinstance(x, Sequence):
        return isinstance(x, Iterable)
    if not x:
        return False
    if _is_structured_batch(x[0]):
        return True
    return is_batch_of(x[0], example_shape) if example_shape else getattr(x[0], "ndim", 0) == 4


def is_single_pass(x: Any) -> bool:
    """Whether reading `x` consumes it. `ImageDataGenerator`'s iterators can also be indexed."""
    return isinstance(x, Iterator) and not isinstance(x, keras.utils.PyDataset)


def count_batches(x: Any) -> int | None:
    """Returns the length of a batched `x`, or `None` if that is unknown or infinite."""
    if isinstance(x, keras.utils.PyDataset | IterableAdapter):
        return x.num_batches
    if hasattr(x, "cardinality"):
        return cardinality if (cardinality := int(x.cardinality())) >= 0 else None
    # Unlike `len`, this allows for the TypeError of a DataLoader over an IterableDataset.
    length = operator.length_hint(x, -1) if hasattr(x, "__len__") else -1
    return length if length >= 0 else None


def is_infinite(x: Any) -> bool:
    """Whether a batched `x` declares that it has no end."""
    if isinstance(x, keras.utils.PyDataset):
        return x.num_batches is None
    if hasattr(x, "cardinality"):
        return int(x.cardinality()) == _INFINITE_CARDINALITY
    return isinstance(x, itertools.cycle)


def get_class_names(x: Any) -> tuple[str, ...]:
    """Returns the class names of `image_dataset_from_directory`, or of a torchvision dataset."""
    names = getattr(x, "class_names", None) or getattr(getattr(x, "dataset", None), "classes", None)
    return tuple(map(str, names)) if isinstance(names, list | tuple) else ()


def iterate_batches(x: Any) -> Iterator[Any]:
    """Returns an iterator over one epoch of a batched `x`, which ends at any declared length."""
    if isinstance(x, keras.utils.PyDataset):
        return (x[index] for index in itertools.islice(itertools.count(), count_batches(x)))
    return itertools.islice(x, count_batches(x))


def copy_batch(batch: Any) -> tuple[np.ndarray, ...]:
    """Returns `(examples,)` or `(examples, labels)`, copied since a source may reuse its buffer."""
    parts = (part for part in read_batch(batch) if part is not None)
    return tuple(part.copy() if isinstance(part, np.ndarray) else part for part in parts)


def prepend_batches(consumed: list[Any], remaining: Iterator[Any]) -> Iterator[Any]:
    """Yields `consumed`, releasing each batch, and then `remaining`."""
    consumed.reverse()
    yield from itertools.chain((consumed.pop() for _ in range(len(consumed))), remaining)


def peek_batches(x: Any, example_count: int) -> tuple[list[tuple[np.ndarray, ...]], Any]:
    """Returns the batches with the first `example_count` examples, and an equivalent of `x`."""
    consumed, remaining = [], iterate_batches(x)
    for batch in remaining:
        consumed.append(copy_batch(batch))
        if len(consumed) * max(1, len(consumed[0][0])) >= example_count:
            break
    if not consumed:
        raise InputError(EMPTY_DATASET_MESSAGE)
    return consumed, prepend_batches(list(consumed), remaining) if is_single_pass(x) else x


def iterate_finite_batches(x: Any, advice: str, is_buffered: bool) -> Iterator[Any]:
    """Yields the batches of `x`. Raises `InputError` if it is infinite, or may be.

    Args:
        x: A batched input.
        advice: The end of the error message.
        is_buffered: Whether the caller keeps the batches, so that their size is limited too.
    """
    if is_infinite(x):
        raise InputError(f"The dataset is infinite. {advice}")
    is_sized, example_count, byte_count = count_batches(x) is not None, 0, 0
    for batch in iterate_batches(x):
        examples = read_batch(batch)[0]
        example_count += max(1, len(examples))
        byte_count += examples.nbytes * is_buffered
        if not is_sized and (
            example_count > MAX_UNSIZED_EXAMPLES or byte_count > MAX_BUFFERED_BYTES
        ):
            size_limit = f" or {MAX_BUFFERED_BYTES / 2**30:g} GiB" if is_buffered else ""
            raise InputError(
                "The dataset has no declared length, and did not end within the limit of "
                f"{MAX_UNSIZED_EXAMPLES:,} examples{size_limit}. {advice}"
            )
        yield batch


def make_restartable(x: Any, advice: str = LIMIT_ADVICE) -> Any:
    """Reads an iterator into memory, within the limits. Returns any other `x` unchanged."""
    if not is_single_pass(x):
        return x
    return BatchList(map(copy_batch, iterate_finite_batches(x, advice, is_buffered=True)))


def require_finite(x: Any, advice: str = LIMIT_ADVICE) -> Any:
    """Returns an equivalent of `x`, after reading it to its end if its length is unknown."""
    if is_single_pass(x):
        return make_restartable(x, advice)
    if is_batched(x) and count_batches(x) is None:
        for _ in iterate_finite_batches(x, advice, is_buffered=False):
            pass
    return x
