"""The data of one `fit` call: validated, split, and summarized on demand."""

import functools
from typing import Any

from migan_keras.data import adapters, batches
from migan_keras.data import summary as data_summary
from migan_keras.data.spec import DataSpec
from migan_keras.data.summary import DataSummary
from migan_keras.utils import migrations


class TrainingInputs:
    """The training and validation data of one `fit` call. Other arguments are those of `fit`.

    Args:
        spec: The model's data spec.
        check_range: Whether float pixels are converted to the range of `spec`.
        with_identity: Whether `summary` includes the data's identity.

    Attributes:
        train: A tuple of arrays, or a batched dataset. Reading `summary` replaces a generator.
        validation: The arrays that `validation_split` holds out, or `None`.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        spec: DataSpec,
        *,
        validation_split: float = 0.0,
        shuffle: bool = True,
        steps_per_epoch: int | None = None,
        epochs: int = 1,
        check_range: bool = False,
        with_identity: bool = False,
    ) -> None:
        if epochs and steps_per_epoch is None:
            x = batches.require_finite(x, "Pass steps_per_epoch.")
        self._unsplit = adapters.validate_inputs(x, y, spec, check_range=check_range)
        if spec.table and isinstance(self._unsplit, tuple):
            spec.table.reject_unknown_values(self._unsplit[0])
        self._parent = x.parent if adapters.is_loaded_dataset(x) else None
        self._spec, self._with_identity = spec, with_identity
        self._validation_split = validation_split
        self._steps_per_epoch, self._epochs = steps_per_epoch, epochs
        self.train, self.validation = self._unsplit, None
        if validation_split:
            self.train, self.validation = adapters.split_validation(
                self._unsplit, validation_split, shuffle
            )

    def _summarize(self) -> DataSummary:
        arguments = (self.train, self._spec, self._with_identity)
        if isinstance(self.train, tuple):
            return data_summary.summarize_arrays(*arguments)
        summary, self.train = data_summary.summarize_batches(
            *arguments, self._steps_per_epoch, self._epochs
        )
        return summary

    @functools.cached_property
    def summary(self) -> DataSummary:
        return self._summarize()

    def matches(self, stored: dict[str, Any] | str) -> bool:
        """Whether this is the data whose identity a checkpoint stored.

        The content must be equal, except for a pipeline that yields different content on each
        pass, or that cannot be read a second time. Then its moments must be similar.
        """
        if isinstance(stored, str):  # Format 1, which is empty for a batched dataset.
            if not isinstance(self._unsplit, tuple):
                return not stored
            return stored in migrations.list_checkpoint_digests(
                self._unsplit[0], self._parent, self._validation_split
            )
        identity = self.summary.get_identity()
        if identity["fingerprint"] == stored["fingerprint"]:
            return True
        if isinstance(self.train, tuple) or not data_summary.have_similar_moments(identity, stored):
            return False
        if batches.is_single_pass(self.train):
            return True
        if hasattr(self.train, "on_epoch_end"):
            self.train.on_epoch_end()
        return self._summarize().get_identity()["fingerprint"] != identity["fingerprint"]
