"""Writes training curves, histograms and sample images for TensorBoard."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.callbacks.events import EventWriter
from migan_keras.callbacks.held_out_score import (
    EvaluationResult,
    HeldOutScore,
    compute_upper_bound_bits,
)
from migan_keras.losses import mutual_information
from migan_keras.utils import plotting
from migan_keras.utils.files import PathLike
from migan_keras.utils.schedules import get_scheduled_value

_SCALAR_INTERVAL_SECONDS = 1.0
_MIN_EVALUATION_INTERVAL_SECONDS = 5.0
_TRAINING_TO_EVALUATION_TIME_RATIO = 25
_TAGS = {
    "d_loss": "losses/discriminator",
    "g_loss": "losses/generator",
    "bound_bits": "bits/bound",
    "bound_x_bits": "bits/bound_x",
    "bound_z_given_x_bits": "bits/bound_z_given_x",
    "feature_bound_bits": "bits/feature_heads",
    "effective_samples": "gradients/effective_samples",
    "generator_gradient": "gradients/generator_norm",
    "discriminator_gradient": "gradients/discriminator_norm",
    "encoder_gradient": "gradients/encoder_norm",
}
_EXCLUDED_LOGS = ("skipped_steps", "held_out_distance")


def _convert_logs(logs: dict[str, Any]) -> dict[str, float]:
    """Returns the numeric scalars of `logs`, by TensorBoard tag."""
    return {
        _TAGS.get(name, f"metrics/{name}"): float(value)
        for name, value in logs.items()
        if name not in _EXCLUDED_LOGS
        and np.ndim(value) == 0
        and np.asarray(value).dtype.kind in "biuf"
    }


class TensorBoard(HeldOutScore):
    """A `HeldOutScore` that also writes curves, histograms, images and the recipe.

    `d_loss` and `g_loss` are written under `losses/`, and a log of your own under `metrics/NAME`.
    The `bits/` curves exist only under the mutual information loss. Writes are rate-limited by
    wall-clock time, so that long epochs are covered and short ones are not slowed.

    Args:
        log_dir: The directory for event files. A resumed run continues the curves in it.
        held_out: See `HeldOutScore`.

    Attributes:
        seconds_spent: The time spent in this callback.

    Example:

    >>> tensor_board = mk.callbacks.TensorBoard("logs")
    >>> model.fit(images, epochs=50, callbacks=[tensor_board])  # doctest: +SKIP
    """

    def __init__(self, log_dir: PathLike = "logs", held_out: Any = None) -> None:
        super().__init__(held_out)
        self.log_dir = Path(log_dir).expanduser()
        self.seconds_spent = 0.0
        self._writer: Any = None

    def __enter__(self) -> "TensorBoard":
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not in `on_train_begin`: a later callback may restore a checkpoint there.
        if self._writer is not None:
            return
        model = self.model
        self._writer = EventWriter(self.log_dir, model.step + 1)
        settings = json.dumps({"pi": model.pi, **model.options.model_dump(mode="json")}, indent=2)
        self._writer.write_code_block(model.step, "recipe", model.recipe_text or settings)
        self._has_layout = False
        self._last_write_time, self._last_write_step = time.perf_counter(), model.step
        self._next_evaluation_time = self._last_write_time + _MIN_EVALUATION_INTERVAL_SECONDS
        self._last_evaluation_step = -1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.perf_counter()
        if not logs:
            return  # A resumed `fit` is skipping the batches that it has already trained on.
        if now >= self._next_evaluation_time:
            self._write_evaluation(logs)
        elif now >= self._last_write_time + _SCALAR_INTERVAL_SECONDS:
            self._write_scalars(logs)
        self.seconds_spent += time.perf_counter() - now

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        start_time = time.perf_counter()
        if self._last_evaluation_step != self.model.step:
            is_last_epoch = epoch + 1 == self.params["epochs"] or self.model.stop_training
            is_due = start_time >= self._next_evaluation_time
            self._write_evaluation(logs, with_images=is_last_epoch or is_due)
        logs["held_out_distance"] = self._distance
        self.seconds_spent += time.perf_counter() - start_time

    def _write_scalars(self, logs: dict[str, float]) -> None:
        model, now = self.model, time.perf_counter()
        step, state = model.step, model.training_state
        if step == self._last_write_step:
            return
        values = _convert_logs(logs)
        if "bound_bits" in logs:
            values["bits/ceiling"] = compute_upper_bound_bits(model)
            if not self._has_layout:
                self._writer.write_layout({"The lower bound and its maximum H(pi)": ["bits/.*"]})
                self._has_layout = True
        factor = get_scheduled_value(model.options.learning_rate_factor, state.compute_progress())
        for name, learning_rate in model.optimizer.get_learning_rates().items():
            values[f"rates/{name}"] = float(factor) * learning_rate
        example_count = (step - self._last_write_step) * self._batch_size
        values["speed/examples_per_second"] = example_count / (now - self._last_write_time)
        if model.objective.augmentation is not None:
            values["rates/augmentation"] = float(state.augmentation_probability.numpy())
        self._writer.write_scalars(step, values)
        self._last_write_time, self._last_write_step = now, step

    def _write_evaluation(self, logs: dict[str, float], with_images: bool = True) -> None:
        start_time = time.perf_counter()
        self._write_scalars(logs)
        result, step = self.evaluate_model(logs), self.model.step
        values = {"quality/held_out_distance": result.distance}
        if "bound_bits" in logs and "held_out" in result.logits:
            bound = mutual_information.compute_lower_bound(
                result.logits["held_out"], result.logits["generated"], self.model.pi
            )
            values["quality/held_out_bound_bits"] = float(bound) * mutual_information.BITS_PER_NAT
        self._writer.write_scalars(step, values)
        is_first_evaluation = self._last_evaluation_step < 0
        self._last_evaluation_step, self._distance = step, result.distance
        if with_images:
            self._write_images(result, step)
            now = time.perf_counter()
            # The first evaluation is mostly tracing, so it overestimates the duration of the next.
            duration = (now - start_time) / (4 if is_first_evaluation else 1)
            self._next_evaluation_time = now + max(
                _MIN_EVALUATION_INTERVAL_SECONDS, _TRAINING_TO_EVALUATION_TIME_RATIO * duration
            )
        self._last_write_time, self._last_write_step = time.perf_counter(), step

    def _write_images(self, result: EvaluationResult, step: int) -> None:
        model, spec = self.model, self.model.data_spec
        for name, logits in result.logits.items():
            self._writer.write_histogram(step, f"logits/{name}", logits)
        samples = result.samples[:64] if spec.is_image else result.samples
        self.samples_image = spec.plot_samples(samples, None if spec.is_image else self._real[0])
        self._writer.write_image(step, "samples", self.samples_image)
        if hasattr(model, "encoder") and not spec.table:
            arrays = [array[:32] if spec.is_image else array for array in self._real]
            image = plotting.plot_reconstructions(
                spec.quantize(arrays[0]), spec.quantize(model.reconstruct(*arrays))
            )
            self._writer.write_image(step, "reconstructions", image)
