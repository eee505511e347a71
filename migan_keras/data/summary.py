"""One pass over the training data, for its statistics and its identity."""

import math
from typing import Any

import numpy as np

from migan_keras.data import adapters, batches
from migan_keras.data.spec import DataSpec
from migan_keras.data.value_ranges import compute_channel_extremes
from migan_keras.utils import hashing
from migan_keras.utils.errors import InputError

_IDENTITY_COLUMN_COUNT = 16


class Moments:
    """The running mean and variance of each column, by Chan's update in float64."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.variance: Any = 0.0

    def update(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        weight, delta = len(rows) / self.count, rows.mean(axis=0, dtype=np.float64) - self.mean
        self.mean = self.mean + weight * delta
        self.variance = weight * rows.var(axis=0, dtype=np.float64) + (1 - weight) * (
            self.variance + weight * delta**2
        )


class DataSummary:
    """Statistics of the training data, accumulated over batches, each of which is validated.

    Args:
        spec: The model's data spec.
        with_identity: Whether to compute the result of `get_identity`.

    Attributes:
        is_complete: Whether the pass reached the end of the data.
        extremes: The minimum and the maximum value, in the data's dtype.
        channel_extremes: The 2 x C minima and maxima of float images' channels.
        columns: The moments of the columns of vectors, or of the channels of sequences.
        is_non_negative: For each of those columns, whether it has no negative value.
        is_integer: For each of them, whether it has only integers.
        class_counts: The number of examples of each of the model's classes.
        bit_depth: The bit depth that 16-bit image files were scaled with.
    """

    def __init__(self, spec: DataSpec, with_identity: bool) -> None:
        self.spec, self.with_identity = spec, with_identity
        self.is_complete, self.example_count, self.byte_count = True, 0, 0
        self.extremes = np.zeros(0, np.uint8)
        self.channel_extremes = np.zeros((0, spec.shape[-1]), np.float32)
        self._is_uint8 = True
        self.columns, self._identity_moments = Moments(), Moments()
        self.is_non_negative, self.is_integer = np.ones((2, spec.shape[-1]), bool)
        self.class_counts = np.zeros(len(spec.class_names), np.int64)
        self.bit_depth: int | None = None
        self._hashes: list[np.ndarray] = []
        self._labels: list[np.ndarray] = []

    def update(self, examples: Any, labels: Any, is_identifying: bool = True) -> None:
        """Adds a batch. It contributes to the identity only if `is_identifying`."""
        # Wider integers are cast to uint8 where they fit, which a later batch may not.
        self._is_uint8 &= examples.dtype == np.uint8
        examples = self.spec.validate_shape(examples, "The data")
        self.example_count += len(examples)
        self.byte_count += examples.nbytes
        values = np.append(self.extremes, [examples.min(), examples.max()])
        self.extremes = np.array([values.min(), values.max()])
        if not self.spec.is_image:
            values = examples.reshape(-1, examples.shape[-1])
            self.columns.update(values)
            self.is_non_negative &= values.min(axis=0) >= 0
            self.is_integer &= (values == np.rint(values)).all(axis=0)
        elif not self._is_uint8 or examples.dtype != np.uint8:
            values = np.vstack([self.channel_extremes, compute_channel_extremes(examples)])
            self.channel_extremes = np.stack([values.min(axis=0), values.max(axis=0)])
        label_columns = []
        if self.spec.class_names:
            label_columns = [self.spec.encode_labels(labels, len(examples))]
            self.class_counts += np.bincount(label_columns[0], minlength=len(self.class_counts))
        if self.with_identity and is_identifying:
            self._hashes.append(hashing.hash_examples(examples))
            self._labels += label_columns
            rows = examples.reshape(len(examples), -1)
            groups = np.array_split(rows, min(_IDENTITY_COLUMN_COUNT, rows.shape[1]), axis=1)
            self._identity_moments.update(np.column_stack([group.mean(axis=1) for group in groups]))

    @property
    def needs_more_data(self) -> bool:
        """False for unlabelled uint8 images, whose range is known and which have no statistics."""
        is_uint8_range = self._is_uint8 and self.extremes.max(initial=0) > 1
        return self.with_identity or bool(self.spec.class_names) or not is_uint8_range

    def get_identity(self) -> dict[str, Any]:
        """Returns the fingerprint, and moments that identify a randomly augmented pipeline."""
        labels = np.concatenate(self._labels) if self._labels else None
        return {
            "fingerprint": hashing.compute_fingerprint(np.concatenate(self._hashes), labels),
            "count": self._identity_moments.count,
            "mean": self._identity_moments.mean.tolist(),
            "variance": self._identity_moments.variance.tolist(),
        }


def have_similar_moments(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two results of `get_identity` may be two passes of one random pipeline.

    Means may differ by six standard errors, plus half a standard deviation for randomness that is
    drawn once for each batch.
    """
    deviation = np.sqrt(np.add(first["variance"], second["variance"]) / 2)
    tolerance = (0.5 + 6 * math.sqrt(1 / first["count"] + 1 / second["count"])) * deviation
    return bool(np.isclose(first["mean"], second["mean"], 1e-6, tolerance).all())


def summarize_arrays(arrays: tuple[Any, ...], spec: DataSpec, with_identity: bool) -> DataSummary:
    """Summarizes examples, in memory or on disk, and their class indices if any."""
    summary = DataSummary(spec, with_identity)
    summary.bit_depth = getattr(arrays[0], "bit_depth", None)
    for chunk in hashing.iterate_chunks(arrays[0]):
        rows = slice(summary.example_count, summary.example_count + len(chunk))
        summary.update(chunk, arrays[1][rows] if spec.class_names else None)
        if not summary.needs_more_data:
            break
    return summary


def summarize_batches(
    x: Any, spec: DataSpec, with_identity: bool, steps_per_epoch: int | None, epochs: int
) -> tuple[DataSummary, Any]:
    """Returns the summary of a batched `x`, and an unconsumed equivalent of `x`.

    An input of known length is read completely. Any other is read as far as `fit` will read it, up
    to the limits, and its identity is that of one epoch, so that a run can be extended.
    """
    summary, consumed, remaining = DataSummary(spec, with_identity), [], batches.iterate_batches(x)
    is_sized = batches.count_batches(x) is not None
    epoch_length = math.inf if is_sized else steps_per_epoch or math.inf
    for batch_count, batch in enumerate(remaining, 1):
        if batches.is_single_pass(x):
            consumed.append(batches.copy_batch(batch))
        try:
            summary.update(*batches.read_batch(batch), is_identifying=batch_count <= epoch_length)
        except InputError as error:
            raise InputError(f"In batch {batch_count - 1:,} of the dataset: {error}") from None
        covers_training = (
            batch_count >= epoch_length * epochs
            and summary.example_count >= adapters.MIN_VALIDATED_EXAMPLES
        )
        is_at_limit = not is_sized and (
            summary.example_count >= batches.MAX_UNSIZED_EXAMPLES
            or summary.byte_count >= batches.MAX_BUFFERED_BYTES
        )
        if covers_training or is_at_limit or not summary.needs_more_data:
            summary.is_complete = False
            break
    if not summary.example_count:
        raise InputError(batches.EMPTY_DATASET_MESSAGE)
    return summary, batches.prepend_batches(consumed, remaining) if consumed else x
