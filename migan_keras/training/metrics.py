"""The logs of a training or evaluation step."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from migan_keras.backend import backend
from migan_keras.backend.step_context import StepContext
from migan_keras.losses.base import AdversarialLoss, reduce_loss
from migan_keras.utils.errors import InputError
from migan_keras.utils.rows import deinterleave_rows, interleave_rows

Tensor = Any

LOSS_LOGS = ("d_loss", "g_loss")
# A step is skipped unless these are finite.
GUARDED_LOGS = ("d_loss", "generator_gradient", "discriminator_gradient", "encoder_gradient")


def compute_loss_logs(
    loss: AdversarialLoss, logits: Tensor, context: StepContext
) -> dict[str, Tensor]:
    """Returns the loss's own metrics, `d_loss` and `g_loss`, over the global batch."""
    pair = deinterleave_rows(logits)
    real, generated = map(context.logit_layout.select_generator_positions, pair)
    logs = {k: context.compute_mean(v) for k, v in loss.compute_metrics(*pair, context).items()}
    d_loss = reduce_loss(loss.compute_discriminator_loss, *pair, context)
    g_loss = reduce_loss(loss.compute_generator_loss, real, generated, context)
    return logs | {"d_loss": backend.sum_replicas(d_loss), "g_loss": backend.sum_replicas(g_loss)}


def compute_centred_logits(
    loss: AdversarialLoss, logits: Tensor, head_index: int, context: StepContext
) -> Tensor:
    """Returns one head's mean logit minus the loss's decision threshold, of shape (rows, 1)."""
    head_logits = context.logit_layout.average_heads(logits)[:, head_index, None]
    return head_logits - loss.compute_decision_threshold(*deinterleave_rows(head_logits), context)


class RunningMeans(keras.metrics.Metric):
    """Several means in one vector, which costs a small step far less than one metric each."""

    def __init__(self, names: Sequence[str], name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.names = tuple(names)
        # Every replica receives the global values, so reading these must not sum over replicas.
        self.totals = keras.Variable("zeros", (len(names),), trainable=False, name="totals")
        self.count = keras.Variable("zeros", (), trainable=False, name="count")

    def update_state(self, values: dict[str, Tensor], weight: Tensor) -> None:
        """Adds one batch. A `weight` of 0 excludes it, even if its values are NaN."""
        vector = ops.stack([ops.cast(values[name], "float32") for name in self.names])
        self.totals.assign(self.totals + ops.where(weight > 0, vector * weight, 0.0))
        self.count.assign(self.count + weight)

    def result(self) -> dict[str, Tensor]:
        return dict(zip(self.names, ops.unstack(self.totals / self.count), strict=True))


class SkippedSteps(keras.metrics.Metric):
    """The number of skipped steps since `compile`. `fit` reports it for each epoch."""

    def __init__(self) -> None:
        super().__init__(name="skipped_step_count", dtype="float32")
        self.count = keras.Variable("zeros", (), trainable=False, name="count")

    def update_state(self, is_finite: Tensor) -> None:
        self.count.assign(self.count + ops.where(is_finite, 0.0, 1.0))

    def reset_state(self) -> None:
        """Callbacks may reset the means within an epoch, which must not reset the count."""

    def result(self) -> dict[str, Tensor]:
        return {"skipped_steps": ops.copy(self.count)}

    def get_count(self) -> int:
        return int(self.count.numpy())


def create_compiled_metrics(identifiers: Any) -> list[Any]:
    """Converts `compile(metrics=...)` to Keras metrics of a binary classifier."""

    def create_metric(identifier: Any) -> Any:
        if identifier in ("accuracy", "acc"):
            return keras.metrics.BinaryAccuracy(identifier)
        try:
            metric = keras.metrics.get(identifier)
        except (TypeError, ValueError):
            raise InputError(
                "metrics takes a list of Keras metrics, their names, or functions of "
                f"(y_true, y_pred). Received: {identifier!r}"
            ) from None
        if isinstance(metric, keras.metrics.Metric):
            return metric
        name = identifier if isinstance(identifier, str) else metric.__name__
        return keras.metrics.MeanMetricWrapper(metric, name=name)

    identifiers = identifiers if isinstance(identifiers, list | tuple) else [identifiers]
    return [create_metric(identifier) for identifier in identifiers if identifier is not None]


def collect_results(metrics: Sequence[Any]) -> dict[str, Tensor]:
    """Returns the results of `metrics` by name. A repeated name gets a numeric suffix."""
    logs: dict[str, Tensor] = {}
    for metric in metrics:
        result = metric.result()
        for key, value in (result if isinstance(result, dict) else {metric.name: result}).items():
            names = (f"{key}_{index}" if index else key for index in itertools.count())
            logs[next(name for name in names if name not in logs)] = value
    return logs


class StepMetrics:
    """The metrics that `compile` creates.

    Args:
        loss: The model's loss.
        create_context: Returns a `StepContext` for a batch size and a `training` flag.
        step_log_names: The names that only a training step adds to the loss's logs.
        compiled: The metrics of `compile(metrics=...)`.
    """

    def __init__(
        self,
        loss: AdversarialLoss,
        create_context: Callable[[int, bool], StepContext],
        step_log_names: Sequence[str],
        compiled: list[Any],
    ) -> None:
        def list_loss_log_names(training: bool) -> list[str]:
            def compute_logs() -> dict[str, Tensor]:
                context = create_context(2, training)
                logits = ops.zeros((4, context.logit_layout.count_positions()))
                return compute_loss_logs(loss, logits, context)

            return backend.list_output_keys(compute_logs)

        self._loss, self.compiled = loss, compiled
        self.train_means = RunningMeans([*list_loss_log_names(True), *step_log_names], "train")
        self.test_means = RunningMeans(list_loss_log_names(False), "test")
        self.skipped_steps = SkippedSteps()
        for metric in compiled:  # Some create their variables on the first update.
            with keras.StatelessScope():
                metric.update_state(ops.zeros((2, 1)), ops.zeros((2, 1)))

    def list_metrics(self) -> list[Any]:
        return [self.train_means, self.test_means, self.skipped_steps, *self.compiled]

    def list_evaluation_names(self) -> list[str]:
        """Returns the loss's own metrics, or else the two losses, and then the compiled metrics."""
        names = [name for name in self.test_means.names if name not in LOSS_LOGS]
        return [*(names or LOSS_LOGS), *(metric.name for metric in self.compiled)]

    def update_compiled(self, logits: Tensor, context: StepContext) -> None:
        """`y_true` is 1 for real and 0 for generated; `y_pred` is the probability of real."""
        if not self.compiled:
            return
        predictions = ops.sigmoid(compute_centred_logits(self._loss, logits, 0, context))
        predictions = ops.nan_to_num(predictions, nan=0.5)
        ones = ops.ones((context.batch_size, 1))
        for metric in self.compiled:
            metric.update_state(interleave_rows(ones, ops.zeros_like(ones)), predictions)
