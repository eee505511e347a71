"""Draws a random subset of validated data, in bounded memory."""

import itertools
from typing import Any

import numpy as np

from migan_keras.data import adapters, batches
from migan_keras.data.spec import DataSpec

_MAX_UNSIZED_EXAMPLES = 100_000  # A dataset of unknown length may be infinite.


def sample_arrays(data: Any, spec: DataSpec, count: int) -> tuple[np.ndarray, ...]:
    """Returns at most `count` examples of a result of `validate_inputs`, in a fixed random order.

    Of an iterable of unknown length, only the first `_MAX_UNSIZED_EXAMPLES` examples are read.
    """
    random = np.random.default_rng(0)
    if isinstance(data, tuple):
        rows = random.permutation(len(data[0]))[:count]
        return tuple(array[rows] for array in data)
    # Reservoir sampling, since a dataset may be sorted by class.
    reservoir: list[tuple[Any, ...]] = []
    examples = itertools.chain.from_iterable(
        zip(*arrays, strict=True) for arrays in adapters.iterate_arrays(data, spec)
    )
    limit = _MAX_UNSIZED_EXAMPLES if batches.count_batches(data) is None else None
    for index, example in enumerate(itertools.islice(examples, limit)):
        reservoir_index = int(random.integers(index + 1)) if index >= count else index
        if reservoir_index < count:  # A copy, so that the rest of the batch is released.
            reservoir[reservoir_index : reservoir_index + 1] = [tuple(map(np.array, example))]
    order = random.permutation(len(reservoir))
    return tuple(np.stack(column)[order] for column in zip(*reservoir, strict=True))
