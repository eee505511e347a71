"""Atomic periodic checkpoints, and the code that restores a model from one."""

import json
import math
import signal
import threading
import time
from pathlib import Path
from typing import Any

import keras
from filelock import FileLock, Timeout

from migan_keras.data.training_inputs import TrainingInputs
from migan_keras.models import checkpoint_files
from migan_keras.models.checkpoint_files import SavedModel
from migan_keras.utils import files
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError
from migan_keras.utils.files import PathLike

_MAX_CHECKPOINT_COUNT = 2


def lock_directory(directory: Path) -> FileLock:
    """Acquires an exclusive lock on `directory`, which is released if the process dies."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{directory} is in use by another process. Stop that process, or choose another "
            "directory."
        ) from None
    return lock


def get_model_identity(model: Any) -> dict[str, Any]:
    """Returns the settings that must be equal for a model to resume a checkpoint, as JSON data."""
    identity = {
        "pi": model.pi,
        "options": model.options.model_dump(mode="json", exclude_defaults=True),
        "objective": model.get_objective_identity(),
        "networks": [list(weight.shape) for weight in model.trainable_weights],
    }
    return json.loads(json.dumps(identity))


class PeriodicCheckpoint(keras.callbacks.Callback):
    """Saves at wall-clock intervals and on a signal. `Checkpoint` and `mk.train` call `restore`."""

    def __init__(self, folder: PathLike, seconds: float = 60.0) -> None:
        super().__init__()
        self.directory, self.interval_seconds = Path(folder).expanduser(), seconds
        self.seconds_trained = 0.0

    def __enter__(self) -> "PeriodicCheckpoint":
        self._lock = lock_directory(self.directory)
        files.remove_temporary_files(self.directory)
        self._pending_signal = 0
        self._previous_handlers = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *exception_info: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
        self._lock.release()

    def _handle_signal(self, signal_number: int, frame: Any) -> None:
        if self._pending_signal == signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self._pending_signal = signal_number

    def _get_identity(self) -> dict[str, Any]:
        return get_model_identity(self.model)

    def _find_mismatch(self, model: Any, stored_identity: dict[str, Any]) -> str | None:
        """Returns the first key whose value differs from `stored_identity`, if any."""
        identity = get_model_identity(model)
        return next((key for key in identity if stored_identity.get(key) != identity[key]), None)

    def restore(self, model: Any, saved: SavedModel) -> None:
        """Checks that `saved` belongs to `model`, and loads its weights and training state."""
        if saved.progress and (key := self._find_mismatch(model, saved.progress["identity"])):
            raise InputError(
                f"{self.directory} holds a run that differs in its {key}. Use another directory."
            )
        model.load_weights(saved.path)
        self.seconds_trained = saved.seconds_trained

    def on_train_begin(self, logs: Any = None) -> None:
        self._last_save_time = self._last_update_time = time.monotonic()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._epoch_first_step = epoch, self.model.step - self.model.steps_to_skip

    def _update_timer(self) -> bool:
        """Adds the elapsed time to `seconds_trained`, and returns whether a save is due."""
        now = time.monotonic()
        self.seconds_trained += now - self._last_update_time
        self._last_update_time = now
        return bool(self._pending_signal) or now - self._last_save_time >= self.interval_seconds

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # The last batch is saved in `on_epoch_end`, so that other callbacks finish the epoch.
        if self._update_timer() and logs and batch + 1 < (self.params["steps"] or math.inf):
            self._save_checkpoint()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._epoch_first_step = epoch + 1, self.model.step
        if self._update_timer() or self.model.stop_training or self._epoch == self.params["epochs"]:
            self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        step = self.model.step
        path = checkpoint_files.get_checkpoint_path(self.directory, step)
        progress = {
            "format_version": checkpoint_files.PROGRESS_FORMAT_VERSION,
            "epoch": self._epoch,
            "steps_into_epoch": step - self._epoch_first_step,
            "seconds": self.seconds_trained,
            "identity": self._get_identity(),
        }
        members = {checkpoint_files.PROGRESS_MEMBER: progress}
        checkpoint_files.save_atomically(self.model, path, members)
        # A corrupted file that was skipped on resuming may have a higher step than this one.
        paths = checkpoint_files.list_checkpoints(self.directory)
        retained_paths = [other for other in paths if other <= path][-_MAX_CHECKPOINT_COUNT:]
        for stale_path in set(paths) - set(retained_paths):
            stale_path.unlink()
        self._last_save_time = time.monotonic()
        if self._pending_signal:
            log_message(f"Saved step {step:,}. Run it again to resume.")
            if self._pending_signal == signal.SIGINT:
                raise KeyboardInterrupt
            raise SystemExit(128 + self._pending_signal)


class Checkpoint(PeriodicCheckpoint):
    """Saves at wall-clock intervals, and resumes when the same `fit` is called again.

    A resumed run ends on the weights of an uninterrupted one: the optimizers, EMA weights,
    schedules, augmentation probability, random state and batch index are all restored. Ctrl-C and
    SIGTERM save before they stop. The two latest checkpoints are kept, each a `.keras` file.

    Args:
        folder: The checkpoint directory. It belongs to one run, and to one process at a time.
        seconds: The interval between checkpoints.

    Attributes:
        seconds_trained: Time spent in `fit` on this run, over all its restarts.

    Example:

    >>> checkpoint = mk.callbacks.Checkpoint("checkpoints", seconds=300)
    >>> model.fit(images, epochs=50, callbacks=[checkpoint])  # doctest: +SKIP
    """

    def set_inputs(self, inputs: TrainingInputs) -> None:
        """Receives the training data from `fit`."""
        self._inputs, self._data_identity = inputs, inputs.summary.get_identity()

    def _get_identity(self) -> dict[str, Any]:
        return super()._get_identity() | {"data": self._data_identity}

    def _find_mismatch(self, model: Any, stored_identity: dict[str, Any]) -> str | None:
        if key := super()._find_mismatch(model, stored_identity):
            return key
        # The checkpoints of `mk.train` have no data identity: `run.json` holds it.
        return None if self._inputs.matches(stored_identity.get("data", "")) else "data"

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        saved = checkpoint_files.find_latest_checkpoint(self.directory)
        if saved and saved.progress:
            compiled_rates = model.optimizer.get_learning_rates()
            self.restore(model, saved)
            has_same_rates = model.optimizer.get_learning_rates() == compiled_rates
            suffix = "" if has_same_rates else ", with the checkpoint's learning rates"
            log_message(f"Resuming from step {model.step:,}{suffix}.")
            model.resume_at(saved.progress["epoch"], saved.progress["steps_into_epoch"])
        elif checkpoint_files.list_checkpoints(self.directory):
            raise InputError(
                f"Every checkpoint in {self.directory} is corrupted. Delete them to restart."
            )
        super().on_train_begin(logs)
