"""The callbacks of `mk.train`, in which one epoch spans the complete run."""

import math
import time
from pathlib import Path
from typing import Any

import keras

from migan_keras.backend import backend
from migan_keras.callbacks import TensorBoard
from migan_keras.callbacks.checkpoint import PeriodicCheckpoint
from migan_keras.callbacks.held_out_score import EvaluationResult
from migan_keras.models import checkpoint_files
from migan_keras.runs.animation import ProgressAnimation
from migan_keras.runs.directory import RunDirectory
from migan_keras.utils import files
from migan_keras.utils.console import console, create_progress_bar, log_message

_PROFILE_SECONDS = 2.0


class RunMonitor(TensorBoard):
    """Also updates `samples.png` and `progress.gif`, and saves the best model as `best.keras`."""

    def __init__(self, directory: RunDirectory, held_out: Any) -> None:
        super().__init__(directory.logs, held_out)
        self.directory = directory
        self.animation = ProgressAnimation(directory.animation)
        self.best_distance = math.inf
        self.status = ""
        self._loss_status: list[str] = []
        self._should_reset_metrics = False

    @property
    def _score_member(self) -> str:
        """The member of `best.keras` with its score, so that resuming need not load the model."""
        return "held_out_distance_dinov2.json" if self.uses_dinov2 else "held_out_distance.json"

    def on_train_begin(self, logs: Any = None) -> None:
        path = self.directory.best
        if not checkpoint_files.is_intact(path):
            if path.exists():
                log_message(f"{path} is corrupted; the next held-out evaluation replaces it.")
        elif (distance := checkpoint_files.read_json_member(path, self._score_member)) is not None:
            self.best_distance = distance
        elif not self.directory.has_custom_model():  # It has no score in these features.
            self.best_distance = self.compute_distance(keras.saving.load_model(path, compile=False))

    def _write_scalars(self, logs: dict[str, float]) -> None:
        super()._write_scalars(logs)
        self._should_reset_metrics = True
        if "bound_bits" in logs:
            self._loss_status = [f"bound {logs['bound_bits']:.3f} bits"]
        else:
            names = [name for name in ("d_loss", "g_loss") if name in logs]
            self._loss_status = [f"{name} {logs[name]:.3g}" for name in names]

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Each point of a curve is the mean since the previous point, not since the first step.
        if self._should_reset_metrics:
            self._should_reset_metrics = False
            self.model.reset_metrics()

    def _write_images(self, result: EvaluationResult, step: int) -> None:
        super()._write_images(result, step)
        with files.write_atomically(self.directory.samples) as temporary_path:
            self.samples_image.save(temporary_path)
        self.animation.add_frame(self.samples_image, step)
        if result.distance < self.best_distance:
            self.best_distance = float(result.distance)
            members = {self._score_member: self.best_distance}
            checkpoint_files.save_atomically(self.model, self.directory.best, members)
        distance = f"{result.distance:,.0f}" if result.distance >= 100 else f"{result.distance:.3g}"
        self.status = ", ".join([*self._loss_status, f"held-out distance {distance}"])
        if not console.is_terminal:
            log_message(f"Step {step:,}: {self.status}")


class TimeLimit(keras.callbacks.Callback):
    """Scales the model's schedules to end after `seconds` of training, and then stops it."""

    def __init__(self, checkpoint: PeriodicCheckpoint, seconds: float) -> None:
        super().__init__()
        self.checkpoint, self.seconds = checkpoint, seconds

    def compute_progress(self) -> float:
        return self.checkpoint.seconds_trained / self.seconds

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._first_step = self.model.step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        progress = self.compute_progress()
        self.model.training_state.schedule_steps.assign((self._first_step + batch + 1) / progress)
        self.model.stop_training = progress >= 1


class ProgressBar(keras.callbacks.Callback):
    """Shows the completed fraction of `time_limit`, or else of `steps`."""

    def __init__(self, monitor: RunMonitor, steps: int, time_limit: TimeLimit | None) -> None:
        super().__init__()
        self.monitor, self.steps, self.time_limit = monitor, steps, time_limit
        self._bar = create_progress_bar()
        self._task = self._bar.add_task("Compiling", total=1)

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._bar.stop()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._first_step = self.model.step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step = self._first_step + batch + 1
        progress = self.time_limit.compute_progress() if self.time_limit else step / self.steps
        description = f"Step {step:,} {self.monitor.status}"
        self._bar.update(self._task, completed=progress, description=description)


class Profile(keras.callbacks.Callback):
    """Records a trace for TensorBoard's Profile tab, after the first steps have been compiled."""

    def __init__(self, log_directory: Path) -> None:
        super().__init__()
        self.log_directory = log_directory
        self._stop_time: float | None = None
        self._is_recording = False

    def __enter__(self) -> "Profile":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_recording()

    def _stop_recording(self) -> None:
        if self._is_recording:
            self._is_recording = False
            backend.stop_profiler()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._stop_time is None:
            backend.start_profiler(str(self.log_directory))
            self._is_recording, self._stop_time = True, time.monotonic() + _PROFILE_SECONDS
        elif time.monotonic() > self._stop_time:
            self._stop_recording()
