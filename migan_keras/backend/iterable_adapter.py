"""Passes a restartable iterable of batches to Keras, which has no public type for one."""

from collections.abc import Callable, Iterator
from typing import Any

from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter

Batch = tuple[Any, ...]


class IterableAdapter(GeneratorDataAdapter):
    """An input of `keras.Model.fit` and `evaluate` that starts a new iterator for each pass.

    Args:
        create_iterator: Returns an iterator over tuples of NumPy arrays.
        first_batch: A batch, which declares the shapes and dtypes.
        batch_count: The length of a pass, or `None` if it is unknown.
    """

    def __init__(
        self,
        create_iterator: Callable[[], Iterator[Batch]],
        first_batch: Batch,
        batch_count: int | None,
    ) -> None:
        super().__init__(iter([first_batch]))
        self.generator, self._batch_count = create_iterator, batch_count

    def __iter__(self) -> Iterator[Batch]:
        return self.generator()

    @property
    def num_batches(self) -> int | None:
        return self._batch_count
