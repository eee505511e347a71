"""The state of a run that belongs to neither a network nor an optimizer."""

from typing import Any

import keras
from keras import ops

Tensor = Any

_LOSS_SCALE_DOUBLING_STEPS = 1000


class TrainingState(keras.layers.Layer):
    """The step counter and the values that adapt in training. They are weights, so they are saved.

    Stored files hold these six scalars by position.
    """

    def __init__(self, seed: int, schedule_steps: int) -> None:
        super().__init__(name="training_state", dtype="float32")
        # "int" is int64 on TensorFlow, which keeps int32 variables on the host, outside XLA.
        self.seed = self._add_scalar("seed", "int", seed)
        self.step = self._add_scalar("step", "int", 0)
        self.schedule_steps = self._add_scalar("schedule_steps", "float32", schedule_steps)
        self.nonfinite_step_count = self._add_scalar("nonfinite_step_count", "int", 0)
        self.loss_scale = self._add_scalar("loss_scale", "float32", 2.0**15)
        self.augmentation_probability = self._add_scalar("augmentation_probability", "float32", 0)
        self.built = True

    def _add_scalar(self, name: str, dtype: str, value: float) -> keras.Variable:
        initializer = keras.initializers.Constant(value)
        return self.add_weight((), initializer, dtype, trainable=False, autocast=False, name=name)

    def compute_progress(self) -> Tensor:
        """Returns the completed fraction of the schedules, from 0 to 1."""
        return ops.minimum(ops.cast(self.step, "float32") / self.schedule_steps, 1.0)

    def increment_step(self, is_finite: Tensor) -> None:
        """Counts a step, and the consecutive steps whose gradients were not finite."""
        self.step.assign(self.step + 1)
        count = self.nonfinite_step_count
        count.assign((count + 1) * ops.cast(ops.logical_not(is_finite), count.dtype))

    def adapt_loss_scale(self, is_finite: Tensor) -> None:
        growth = 2.0 ** (1 / _LOSS_SCALE_DOUBLING_STEPS)
        scale = self.loss_scale * ops.where(is_finite, growth, 0.5)
        self.loss_scale.assign(ops.clip(scale, 1.0, 2.0**24))
