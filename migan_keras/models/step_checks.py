"""The two callbacks that run first in every `fit`."""

from typing import Any

import keras

from migan_keras.data.batch_stream import BatchStream
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import DivergenceError

_MAX_CONSECUTIVE_SKIPS = 50
_ADVICE = (
    "Check the data for NaN or huge values, lower the learning rates, or train with "
    "precision='float32'."
)


class StreamPositionCallback(keras.callbacks.Callback):
    """Aligns `stream` with the model's step, and stops training when an iterator is exhausted.

    Args:
        stream: The batches of array data.
        is_single_pass: Whether the data is a Python iterator, which cannot restart.
    """

    def __init__(self, stream: BatchStream | None, is_single_pass: bool) -> None:
        super().__init__()
        self.stream, self.is_single_pass = stream, is_single_pass

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._first_step = self.model.step - self.model.steps_to_skip
        if self.stream is not None:
            self.stream.seek(int(self.model.training_state.seed.numpy()), self._first_step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # In later epochs, Keras would repeat the two batches that it read to infer their shapes.
        step_count = self.model.step - self._first_step
        if self.is_single_pass and step_count < (self.params["steps"] or 0):
            self.model.stop_training = True
            log_message(
                f"Training stopped in epoch {epoch + 1}, after {step_count:,} of its steps."
            )


class DivergenceCheck(keras.callbacks.Callback):
    """Reports skipped steps and zero gradients, and raises `DivergenceError` if skips persist."""

    def __init__(self) -> None:
        super().__init__()
        self._reported_keys: set[str] = set()

    def _report_once(self, key: str, message: str) -> None:
        if key not in self._reported_keys:
            self._reported_keys.add(key)
            log_message(message)

    def on_train_begin(self, logs: Any = None) -> None:
        self._skipped_count = self.model.step_metrics.skipped_steps.get_count()
        self._skipped_before_fit = self._skipped_count

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._skipped_before_epoch = self._skipped_count

    def _count_skips_in_epoch(self, logs: dict[str, Any]) -> None:
        if "skipped_steps" in logs:
            self._skipped_count = int(logs["skipped_steps"])
            logs["skipped_steps"] = self._skipped_count - self._skipped_before_epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._count_skips_in_epoch(logs)
        if logs.pop("nonfinite_step_count", 0) >= _MAX_CONSECUTIVE_SKIPS:
            raise DivergenceError(
                f"{_MAX_CONSECUTIVE_SKIPS} steps in a row had NaN or infinite gradients. They were "
                f"skipped, so the weights are finite. {_ADVICE}"
            )
        # Loss scaling finds its scale by overflowing, so float16 always skips some steps.
        if logs.get("skipped_steps") and not self.model.uses_float16:
            self._report_once("skip", f"Skipping steps with NaN or infinite gradients. {_ADVICE}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.pop("nonfinite_step_count", None)
        self._count_skips_in_epoch(logs)
        for name in self.model.optimizer.names:
            if logs.get(f"{name}_gradient") == 0:
                self._report_once(
                    name,
                    f"The {name} was not trained: its gradient was 0 for the whole epoch. It has "
                    "trainable=False, an operation or augmentation on its output is not "
                    "differentiable, or the loss does not depend on it.",
                )

    def on_train_end(self, logs: Any = None) -> None:
        if skipped_count := self._skipped_count - self._skipped_before_fit:
            log_message(f"Skipped {skipped_count:,} step(s) with NaN or infinite gradients.")
