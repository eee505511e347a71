"""The generator's last layer for tables, which draws a state for each column."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any

_MAX_LOGIT = 30.0
_FREQUENCY_WEIGHT = 0.5
_SMOOTHING = 0.01  # Bounds the weight of a rare state in the chi-square distance.


def _estimate_chi_square(probabilities: Tensor, frequencies: np.ndarray) -> Tensor:
    """Returns half the chi-square distance of the rows' mean probabilities from `frequencies`.

    The batch's sampling variance is subtracted, since penalizing it would make the rows alike.
    """
    row_count = ops.cast(ops.maximum(ops.shape(probabilities)[0], 2), "float32")
    mean = ops.mean(probabilities, axis=0)
    variance = ops.mean(ops.square(probabilities - mean), axis=0) / (row_count - 1)
    return ops.sum((ops.square(mean - frequencies) - variance) / (frequencies + _SMOOTHING)) / 2


@keras.saving.register_keras_serializable("migan_keras")
class RowSampler(keras.layers.Layer):
    """Converts `[parameters, noise]` to rows of one-hot states and masked normal scores.

    `parameters` has a logit for each state, which is added to the state's log frequency, and then
    the scores. `noise` has a standard normal value for each column, which selects a state by
    inverse transform sampling. The discriminator therefore sees exact one-hot vectors, and the
    generator is a deterministic function of its latents. The gradient is the ReinMax estimator
    (Liu et al. 2023), which is accurate to second order. The layer adds a loss that holds each
    state at its frequency, since a batch has too few rare states for the discriminator to do so.

    Args:
        frequencies: For each column, the frequency of each of its states.
        scored_columns: The indices of the columns that have a score in their last state.
    """

    def __init__(
        self, frequencies: Sequence[Sequence[float]], scored_columns: Sequence[int], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.frequencies = tuple(map(tuple, frequencies))
        self.scored_columns = tuple(scored_columns)
        self._sizes = np.array([len(column) for column in frequencies])
        self._column_indices = np.repeat(np.arange(len(frequencies)), self._sizes)
        self._membership = np.eye(len(frequencies), dtype=np.float32)[self._column_indices]

    def _sum_states(self, values: Tensor) -> Tensor:
        """Returns, for each state, the sum of `values` over the states of its column."""
        return ops.matmul(ops.matmul(values, self._membership), self._membership.T)

    def _draw_states(self, probabilities: Tensor, noise: Tensor) -> Tensor:
        ends = np.cumsum(self._sizes)
        uniform = 0.5 + 0.5 * ops.erf(noise / math.sqrt(2))
        # Each column's probabilities sum to 1, so column k's cumulative sums lie in k..k + 1.
        thresholds = uniform + np.arange(len(ends), dtype=np.float32)
        thresholds = ops.take(thresholds, self._column_indices, axis=1)
        is_below = ops.cast(ops.cumsum(probabilities, axis=1) < thresholds, "float32")
        indices = ops.minimum(ops.matmul(is_below, self._membership), self._sizes.astype("f") - 1)
        state_indices = np.arange(ends[-1]) - (ends - self._sizes)[self._column_indices]
        indices = ops.take(indices, self._column_indices, axis=1)
        return ops.cast(ops.equal(indices, state_indices.astype(np.float32)), "float32")

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        parameters, noise = (ops.cast(x, "float32") for x in inputs)
        state_count = len(self._column_indices)
        frequencies = np.concatenate(self.frequencies, dtype=np.float32)
        logits = parameters[:, :state_count] + np.log(frequencies)
        weights = ops.exp(ops.stop_gradient(ops.clip(logits, -_MAX_LOGIT, _MAX_LOGIT)))
        probabilities = weights / self._sum_states(weights)
        states = ops.stop_gradient(self._draw_states(probabilities, noise))

        change = logits - ops.stop_gradient(logits)  # Zero, with the gradient of `logits`.

        def apply_softmax_jacobian(at: Tensor) -> Tensor:
            return at * (change - self._sum_states(at * change))

        differentiable_probabilities = probabilities + apply_softmax_jacobian(probabilities)
        self.add_loss(
            _FREQUENCY_WEIGHT * _estimate_chi_square(differentiable_probabilities, frequencies)
        )
        midpoint = (states + probabilities) / 2
        states += 2 * apply_softmax_jacobian(midpoint) - apply_softmax_jacobian(probabilities) / 2
        if not self.scored_columns:
            return states
        last_states = (np.cumsum(self._sizes) - 1)[list(self.scored_columns)]
        scores = parameters[:, state_count:] * ops.take(states, last_states, axis=1)
        return ops.concatenate([states, scores], axis=1)

    def compute_output_spec(self, inputs: Sequence[Tensor]) -> Tensor:
        return keras.KerasTensor(inputs[0].shape, "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "frequencies": list(map(list, self.frequencies)),
            "scored_columns": list(self.scored_columns),
        }
