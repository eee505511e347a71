"""Training batches from arrays, in an order that depends only on the seed and the step."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

_CHUNK_BYTES = 2**22


class BatchStream(keras.utils.PyDataset):
    """One epoch of an infinite sequence of shuffled passes over the data.

    A batch that reaches the end of a pass continues into the next, so every batch is full and no
    example is dropped. A batch is a function of the seed and the step, so a resumed run receives
    the same batches as an uninterrupted one.

    Args:
        arrays: Examples, and labels if any. Each must support `len` and indexing by an array.
        batch_size: Examples per step. It is capped at the number of examples.
        steps: Steps per epoch. By default, enough for one pass.
        shuffle: Whether each pass uses a new permutation.
    """

    def __init__(
        self, arrays: tuple[Any, ...], batch_size: int, steps: int | None, shuffle: bool
    ) -> None:
        super().__init__()
        self.arrays = arrays
        self.example_count = len(arrays[0])
        self.batch_size = min(batch_size, self.example_count)
        self.steps = steps or -(-self.example_count // self.batch_size)
        self.shuffle = shuffle
        self.seek(seed=0, step=0)

    def seek(self, seed: int, step: int) -> None:
        """Makes the next epoch start at `step`."""
        self.seed, self.first_step = seed, step
        self._cached_permutation: tuple[int, np.ndarray] = (-1, np.arange(0))

    def _get_permutation(self, pass_index: int) -> np.ndarray:
        cached_index, permutation = self._cached_permutation
        if pass_index != cached_index:
            permutation = np.arange(self.example_count)
            if self.shuffle:
                np.random.default_rng((self.seed, pass_index)).shuffle(permutation)
            self._cached_permutation = (pass_index, permutation)
        return permutation

    def compute_indices(self, first_index: int, batch_count: int) -> np.ndarray:
        """Returns a row of example indices for each of `batch_count` consecutive batches."""
        start = (self.first_step + first_index) * self.batch_size
        stop = start + batch_count * self.batch_size
        segments = []
        for pass_index in range(start // self.example_count, (stop - 1) // self.example_count + 1):
            offset = pass_index * self.example_count
            permutation = self._get_permutation(pass_index)
            segments.append(permutation[max(start - offset, 0) : stop - offset])
        return np.concatenate(segments).reshape(batch_count, -1)

    def _gather_batches(self, first_index: int, batch_count: int) -> tuple[np.ndarray, ...]:
        """Returns `batch_count` consecutive batches of each array, stacked on a new first axis."""
        indices = self.compute_indices(first_index, batch_count)
        return tuple(array[indices] for array in self.arrays)

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        return tuple(array[0] for array in self._gather_batches(index, 1))

    def iterate_chunks(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields the epoch's batches, stacked into chunks of about 4 MiB."""
        chunk_length = max(1, _CHUNK_BYTES // (self.arrays[0][:1].nbytes * self.batch_size))
        for first_index in range(0, self.steps, chunk_length):
            yield self._gather_batches(first_index, min(chunk_length, self.steps - first_index))
