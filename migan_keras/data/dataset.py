"""The dataset class that `load_data` returns."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from migan_keras.data.disk_array import DiskImageArray
from migan_keras.data.tables.schema import TableSchema
from migan_keras.data.validation import encode_class_names
from migan_keras.utils import hashing

_DEFAULT_BATCH_SIZE = 64
_MIN_HELD_OUT_COUNT = 32
_MAX_HELD_OUT_COUNT = 2000


class Dataset(keras.utils.PyDataset):
    """Examples and optional labels, accepted by `fit`, `evaluate`, `predict` and `encode`.

    Indexing returns a batch: `examples`, or `(examples, labels)` if there are labels.

    Attributes:
        examples: N x H x W x C images, N x T x C sequences or N x D vectors. They are float32,
            except for 8-bit images, which are uint8. Images from files or TFDS stay on disk:
            `examples[:100]` or `np.asarray(examples)` reads them.
        labels: N class indices, or `None`. With `labels="partial"`, -1 means unlabelled.
        class_names: The name of each class, by index.
        names: The relative path of each example, if the source is a directory.
        batch_size: Examples per batch. If `None`, `fit` uses the model's and indexing uses 64.
        source_name: The name of the built-in or TFDS dataset whose training split this is from.
        table: If the source is a table, its columns. `examples` then holds the encoded rows.
        parent: The dataset whose `hold_out` returned this one as its training split.

    Example:

    >>> data = mk.load_data((np.zeros((3, 2)), ["dog", "cat", "dog"]), labels=True)
    >>> data.class_names, data.labels.tolist()
    (('cat', 'dog'), [1, 0, 1])
    """

    source_name: str | None = None
    table: TableSchema | None = None
    parent: "Dataset | None" = None

    def __init__(
        self,
        examples: Any,
        labels: np.ndarray | None = None,
        class_names: Sequence[str] = (),
        names: Sequence[str] = (),
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        if labels is not None and labels.dtype.kind == "U":
            class_names, labels = encode_class_names(labels)
        self.examples = examples
        self.labels = None if labels is None else np.asarray(labels, np.int32)
        self.class_names = tuple(class_names)
        self.names = names
        self.batch_size = batch_size

    def __len__(self) -> int:
        return math.ceil(len(self.examples) / (self.batch_size or _DEFAULT_BATCH_SIZE))

    def __getitem__(self, index: int) -> Any:
        if index >= len(self):
            raise IndexError(index)
        batch_size = self.batch_size or _DEFAULT_BATCH_SIZE
        rows = slice(index * batch_size, (index + 1) * batch_size)
        return (
            self.examples[rows] if self.labels is None else (self.examples[rows], self.labels[rows])
        )

    def get_label_names(self) -> np.ndarray | None:
        """Returns the labels as class names if there are any, which any model can re-encode.

        The name of an unlabelled example is the empty string.
        """
        if self.labels is None or not self.class_names:
            return self.labels
        return np.array([*self.class_names, ""])[self.labels]

    def get_example_names(self) -> list[str]:
        """Returns each example's relative path or, if the source has no files, its index."""
        return list(self.names) or [str(index) for index in range(len(self.examples))]

    def select_subset(self, indices: np.ndarray) -> "Dataset":
        """Returns the examples at `indices`, with their labels and names."""
        is_on_disk = isinstance(self.examples, DiskImageArray)
        subset = Dataset(
            self.examples.select_subset(indices) if is_on_disk else self.examples[indices],
            None if self.labels is None else self.labels[indices],
            self.class_names,
            [self.names[index] for index in indices] if self.names else (),
            self.batch_size,
        )
        subset.source_name, subset.table = self.source_name, self.table
        return subset

    def sample_subset(self, count: int) -> "Dataset":
        """Returns at most `count` examples, drawn with a fixed seed since data is often sorted."""
        if count >= len(self.examples):
            return self
        order = np.random.default_rng(0).permutation(len(self.examples))
        return self.select_subset(np.sort(order[:count]))

    def hold_out(
        self, split: Callable[[Any, int], tuple[np.ndarray, np.ndarray]] = hashing.split_by_content
    ) -> tuple["Dataset", "Dataset | None"]:
        """Splits off a tenth of the examples, at most 2,000, for evaluation.

        Args:
            split: Maps the examples and the held-out count to the training and held-out indices.
                The default selects by content hash, so the order of the examples has no effect.

        Returns:
            The training and the held-out dataset, or `(self, None)` below 320 examples.

        Example:

        >>> train, held_out = mk.load_data(np.arange(1000.0).reshape(500, 2)).hold_out()
        >>> len(train.examples), len(held_out.examples)
        (450, 50)
        """
        held_out_count = min(len(self.examples) // 10, _MAX_HELD_OUT_COUNT)
        if held_out_count < _MIN_HELD_OUT_COUNT:
            return self, None
        train, held_out = map(self.select_subset, split(self.examples, held_out_count))
        train.parent = self
        return train, held_out

    def compute_fingerprint(self, with_labels: bool = True) -> str:
        """Returns a digest of every example and, if `with_labels`, of its class."""
        labels = self.get_label_names() if with_labels else None
        digest = hashing.compute_fingerprint(hashing.hash_examples(self.examples), labels)
        if self.table:  # Tables in different units have equal encodings.
            return hashlib.sha256((digest + self.table.model_dump_json()).encode()).hexdigest()
        return digest
