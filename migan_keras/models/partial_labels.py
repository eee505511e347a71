"""The data of a semi-supervised model: validated labels, and batches that always hold some."""

from collections.abc import Callable
from typing import Any

import numpy as np

from migan_keras.data import Dataset, adapters
from migan_keras.data.batch_stream import BatchStream
from migan_keras.data.sources.loading import load_for_spec, match_class_names
from migan_keras.data.spec import DataSpec
from migan_keras.data.training_inputs import TrainingInputs
from migan_keras.data.validation import UNLABELLED
from migan_keras.models.input_pipeline import InputPipeline
from migan_keras.training.class_objective import GROUP_SIZE, LABELLED_COUNT, UNLABELLED_COUNT
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError, MissingLabelsError

SplitFunction = Callable[[Any, int], tuple[np.ndarray, np.ndarray]]

_MISSING_LABELS_MESSAGE = (
    "A classifier needs labels. Pass one for each example, with -1 for an unlabelled one, or pass "
    'the result of mk.load_data(source, labels="partial").'
)


def has_unlabelled_examples(data: Dataset) -> bool:
    return data.labels is not None and bool((data.labels == UNLABELLED).any())


def validate_label_counts(indices: np.ndarray | None, class_count: int = 0) -> np.ndarray:
    """Returns the number of labels of each class, and raises unless two classes have some.

    Args:
        indices: Class indices, in which -1 means unlabelled.
        class_count: The minimum length of the result.
    """
    if indices is None:
        raise MissingLabelsError(_MISSING_LABELS_MESSAGE)
    counts = np.bincount(indices[indices != UNLABELLED], minlength=class_count)
    if np.count_nonzero(counts) < 2:
        raise InputError(
            "A classifier needs labelled examples of at least 2 classes. Label a few examples of "
            f"each class. Received: {counts.sum():,} labels in {np.count_nonzero(counts)} class(es)"
        )
    return counts


def describe_labels(data: Dataset) -> str:
    """Returns a sentence on the number of labels in `data`, and on their balance."""
    counts = validate_label_counts(data.labels, len(data.class_names))
    low, high = counts.min(), counts.max()
    count_range = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return (
        f"{counts.sum():,} of the {len(data.examples):,} training examples have labels: "
        f"{count_range} per class."
    )


def keep_labels_in_training(split: SplitFunction, data: Dataset) -> SplitFunction:
    """Returns `split`, changed to hold out no labelled example unless most examples have labels."""
    if data.labels is None:
        return split
    has_label = data.labels != UNLABELLED

    def split_examples(examples: Any, held_out_count: int) -> tuple[np.ndarray, np.ndarray]:
        train, held_out = split(examples, held_out_count)
        is_labelled = has_label[held_out]
        if is_labelled.mean() > 0.5:
            return train, held_out
        return np.union1d(train, held_out[is_labelled]), held_out[~is_labelled]

    return split_examples


class GroupedBatchStream(BatchStream):
    """Batches of `batch_size` groups of rows, as `class_objective` describes them.

    The labelled rows cycle through the labelled examples, and the others through all examples. An
    epoch is one pass of the latter.

    Args:
        labelled_indices: The indices of the labelled examples in `arrays`.
    """

    def __init__(
        self,
        arrays: tuple[Any, ...],
        batch_size: int,
        steps: int | None,
        shuffle: bool,
        labelled_indices: np.ndarray,
    ) -> None:
        self._labelled_indices, self._group_count = labelled_indices, batch_size
        self._labelled = BatchStream((labelled_indices,), 1, None, shuffle=True)
        self._unlabelled = BatchStream(arrays, UNLABELLED_COUNT * batch_size, steps, shuffle)
        super().__init__(arrays, batch_size, len(self._unlabelled), shuffle)
        # These sizes may exceed the number of examples, which then repeat within a batch.
        self._labelled.batch_size = LABELLED_COUNT * batch_size
        self._unlabelled.batch_size = UNLABELLED_COUNT * batch_size
        self.batch_size = GROUP_SIZE * batch_size

    def seek(self, seed: int, step: int) -> None:
        self._labelled.seek(seed + 1, step)
        self._unlabelled.seek(seed, step)

    def compute_indices(self, first_index: int, batch_count: int) -> np.ndarray:
        labelled = self._labelled_indices[self._labelled.compute_indices(first_index, batch_count)]
        parts = labelled, self._unlabelled.compute_indices(first_index, batch_count)
        groups = [part.reshape(batch_count, self._group_count, -1) for part in parts]
        return np.concatenate(groups, axis=2).reshape(batch_count, -1)


class PartialLabelPipeline(InputPipeline):
    """Passes `(examples, class_indices)` to the step, although the networks take no labels.

    Unlabelled examples get the index after the last class. That makes them a class like any other
    for splitting the data and for identifying it.
    """

    def _create_spec(self, *extra_names: str) -> DataSpec:
        return self.model.data_spec.replace(class_names=(*self.model.class_names, *extra_names))

    def _encode_labels(self, x: Any, y: Any) -> tuple[Any, np.ndarray | None]:
        """Returns examples with random access, and their class indices if there are labels."""
        spec = self._create_spec()
        if y is None and not (hasattr(x, "shape") or adapters.is_loaded_dataset(x)):
            try:
                x = load_for_spec(x, spec, labels="partial")
            except MissingLabelsError:
                if adapters.is_single_pass(x):
                    raise
                return x, None
        if y is None and adapters.is_loaded_dataset(x):
            y = match_class_names(x, spec.class_names).get_label_names()
        if y is None:
            return x, None
        arrays = adapters.validate_inputs(x, None, self.model.data_spec, check_range=False)
        if not isinstance(arrays, tuple):
            raise InputError(
                "Labels cannot be passed beside a batched dataset. Make it yield "
                "(examples, labels)."
            )
        indices = spec.encode_labels(y, len(arrays[0]), allow_unlabelled=True)
        return x, np.where(indices == UNLABELLED, len(spec.class_names), indices)

    def create_training_inputs(self, x: Any, y: Any, **options: Any) -> TrainingInputs:
        x, indices = self._encode_labels(x, y)
        if indices is None:
            raise MissingLabelsError(_MISSING_LABELS_MESSAGE)
        inputs = TrainingInputs(x, indices, self._create_spec(""), **options)
        class_names, indices = self.model.class_names, np.asarray(inputs.train[1])
        counts = validate_label_counts(indices[indices < len(class_names)], len(class_names))
        if not counts.all():
            log_message(
                f"{np.sum(counts == 0):,} of the {len(counts):,} classes have no labelled example, "
                f"such as {class_names[counts.argmin()]!r}. They will not be predicted."
            )
        self.model.label_frequencies.assign((counts / counts.sum()).astype(np.float32))
        return inputs

    def validate_inputs(self, x: Any, y: Any, argument_name: str = "The data") -> Any:
        x, indices = self._encode_labels(x, y)
        data = super().validate_inputs(x, None, argument_name)
        return data if indices is None else (*data, indices)

    def select_network_inputs(self, data: Any) -> Any:
        return data[:1] if isinstance(data, tuple) else data

    def create_stream(
        self, arrays: tuple[Any, ...], batch_size: int, steps: int | None, shuffle: bool
    ) -> BatchStream:
        labelled_indices = np.flatnonzero(arrays[1] < len(self.model.class_names))
        return GroupedBatchStream(arrays, batch_size, steps, shuffle, labelled_indices)

    def create_batch(self, x: Any, y: Any) -> tuple[np.ndarray, ...]:
        """Arranges one batch of examples and labels into groups, for `train_on_batch`."""
        x, indices = self._encode_labels(x, y)
        if indices is None or (indices == len(self.model.class_names)).all():
            raise InputError("Every batch needs a labelled example. Pass labels, or use fit.")
        arrays = (
            *adapters.validate_inputs(x, None, self.model.data_spec, check_range=False),
            indices,
        )
        stream = self.create_stream(arrays, -(-len(indices) // UNLABELLED_COUNT), 1, shuffle=True)
        stream.seek(int(self.model.training_state.seed.numpy()), 0)
        return stream[0]
