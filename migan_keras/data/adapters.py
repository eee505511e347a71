"""Validates the inputs of a model's methods, and adapts them for Keras."""

import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from migan_keras.backend.iterable_adapter import IterableAdapter
from migan_keras.data import batches, validation
from migan_keras.data.batches import is_single_pass as is_single_pass
from migan_keras.data.batches import reject_sample_weights as reject_sample_weights
from migan_keras.data.batches import unpack_batch as unpack_batch
from migan_keras.data.disk_array import DiskImageArray
from migan_keras.data.sources import tables
from migan_keras.data.sources.loading import load_for_spec, match_class_names
from migan_keras.data.spec import DataSpec
from migan_keras.utils import hashing
from migan_keras.utils.errors import InputError

EVALUATION_BATCH_SIZE = 128
MIN_VALIDATED_EXAMPLES = 1024

Arrays = tuple[Any, ...]


def is_loaded_dataset(x: Any) -> bool:
    """Whether `x` came from `load_data`, whose arrays support random access."""
    return isinstance(x, keras.utils.PyDataset) and hasattr(x, "examples")


def _is_traceable(x: Any) -> bool:
    """Whether Keras can pass the batches of `x` to a compiled step as they are."""
    if hasattr(x, "element_spec"):
        return all(
            leaf.dtype.is_numeric and leaf.shape.rank and None not in leaf.shape.as_list()[1:]
            for leaf in keras.tree.flatten(x.element_spec)
        )
    if not isinstance(x, keras.utils.PyDataset) or isinstance(batch := x[0], list):
        return False
    leaves = keras.tree.flatten(batch)
    return all(isinstance(leaf, np.ndarray) and leaf.dtype.kind in "uif" for leaf in leaves)


def _map_batches(x: Any, convert_batch: Callable[[Any], Arrays], first_batch: Any) -> Any:
    """Returns an input for Keras with the converted batches of `x`, which restarts if `x` does."""

    def iterate_converted() -> Iterator[Arrays]:
        yield from map(convert_batch, batches.iterate_batches(x))

    if batches.is_single_pass(x):
        return iterate_converted()
    adapter = IterableAdapter(
        iterate_converted, convert_batch(first_batch), batches.count_batches(x)
    )
    if isinstance(x, keras.utils.PyDataset):
        adapter.on_epoch_begin, adapter.on_epoch_end = x.on_epoch_begin, x.on_epoch_end
    return adapter


def _validate_batched_input(x: Any, spec: DataSpec, argument_name: str, check_range: bool) -> Any:
    """Validates the first batches of `x`, and returns all of them in a form that Keras accepts."""
    # A source with the model's class names may number them differently, or lack some.
    names = batches.get_class_names(x)
    is_renumbered = set(names) <= set(spec.class_names) and names != spec.class_names[: len(names)]
    first_batches, x = batches.peek_batches(x, MIN_VALIDATED_EXAMPLES)
    spec.validate_shape(first_batches[0][0], "The dataset's first element")
    sample = np.concatenate([spec.validate_shape(b[0], argument_name) for b in first_batches])
    # The range is inferred once, since a single batch may cover only a part of it.
    source_range = spec.infer_source_range(sample, argument_name) if check_range else None
    dtype = first_batches[0][0].dtype
    if not (spec.is_image and dtype.kind in "bui"):
        dtype = np.dtype(np.float32)

    def convert_batch(batch: Any) -> Arrays:
        examples, labels = batches.read_batch(batch)
        examples = validation.arrange_axes(examples, spec.shape, spec.is_sequence)
        if examples.shape[1:] != spec.shape or dtype.kind == "b":
            examples = spec.validate_shape(examples, "A batch")
        else:  # A copy, since Keras prefetches and the source may reuse its buffer.
            examples = examples.astype(dtype)
        examples = spec.convert_range(examples, source_range)
        if not spec.class_names:
            return (examples,)
        if is_renumbered and labels is not None:
            labels = validation.validate_labels(labels, len(examples))
            labels = labels if labels.dtype.kind == "U" else np.array(names)[labels]
        return examples, spec.encode_labels(labels, len(examples))

    for batch in first_batches:
        convert_batch(batch)
    if _is_traceable(x) and not (source_range or is_renumbered):
        return x
    return _map_batches(x, convert_batch, first_batches[0])


def validate_inputs(
    x: Any, y: Any, spec: DataSpec, argument_name: str = "The data", check_range: bool = True
) -> Any:
    """Validates `x` and `y` against `spec`.

    Args:
        x: Any source that `load_data` accepts. An iterable of batches is not read into memory.
        y: Labels, or `None`.
        spec: The model's data spec.
        argument_name: The name of `x` in error messages.
        check_range: Whether float pixels are converted to the range of `spec`.

    Returns:
        For a batched input, an unconsumed equivalent of `x` that Keras accepts. For any other,
        `(examples,)`, or `(examples, class_indices)` if `spec` has classes.
    """
    if tables.is_table(x):
        x = tables.load_for_schema(x, spec.table) if spec.table else tables.read_vectors(x)
    elif isinstance(x, str | os.PathLike):
        x = load_for_spec(x, spec if y is None else spec.replace(class_names=()))
    elif isinstance(x, tuple) and len(x) == 2 and batches.is_batch_of(x[0], spec.shape):
        x, y = x[0], x[1] if y is None else y
    if is_loaded_dataset(x):
        y = match_class_names(x, spec.class_names).get_label_names() if y is None else y
        x = x.examples
    elif batches.is_batched(x, spec.shape):
        if y is not None and spec.class_names:
            raise InputError(
                "Labels cannot be passed beside a batched dataset. Make it yield "
                "(examples, labels)."
            )
        return _validate_batched_input(x, spec, argument_name, check_range)
    if isinstance(x, DiskImageArray):
        spec.validate_shape(x[:1], argument_name)
    else:
        x = (spec.validate_examples if check_range else spec.validate_shape)(x, argument_name)
    return (x, spec.encode_labels(y, len(x))) if spec.class_names else (x,)


def iterate_arrays(data: Any, spec: DataSpec) -> Iterator[Arrays]:
    """Yields each batch of a result of `validate_inputs`, as validated arrays."""
    if isinstance(data, tuple):
        yield data
        return
    for batch in batches.iterate_batches(data):
        yield validate_inputs(*batches.read_batch(batch), spec, "A batch", check_range=False)


def split_validation(data: Any, fraction: float, shuffle: bool) -> tuple[Any, Any]:
    """Holds out `fraction` of the arrays: by content if `shuffle`, and otherwise from the end.

    Keras always takes the end, which removes whole classes from data that is sorted by class.
    """
    example_count = len(data[0]) if isinstance(data, tuple) else 0
    train_count = int(example_count * (1 - fraction))
    if not 0 < fraction < 1 or train_count == 0:
        raise InputError(
            "validation_split requires arrays, and must leave at least one example in each split. "
            f"Pass validation_data instead. Received: validation_split={fraction}"
        )
    split_indices: Any = np.split(np.arange(example_count), [train_count])
    if shuffle:
        split_indices = hashing.split_by_content(data[0], example_count - train_count)
    train, validation = (
        tuple(
            array.select_subset(indices) if isinstance(array, DiskImageArray) else array[indices]
            for array in data
        )
        for indices in split_indices
    )
    return train, validation


def create_sequential_dataset(arrays: tuple[Any, ...], batch_size: int) -> keras.utils.PyDataset:
    """Returns a dataset that yields every example once, in order. The last batch may be partial."""

    class SequentialDataset(keras.utils.PyDataset):
        def __len__(self) -> int:
            return math.ceil(len(arrays[0]) / batch_size)

        def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
            return tuple(array[index * batch_size : (index + 1) * batch_size] for array in arrays)

    return SequentialDataset()
