"""What a loss, a penalty or an augmentation may use during one step."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from keras import ops

from migan_keras.backend import backend
from migan_keras.utils.logit_layout import LogitLayout

Tensor = Any

_DRAW_STRIDE = 1_000_003


@dataclasses.dataclass
class StepContext:
    """Stateless random numbers, reductions over replicas, and the model's settings.

    Random numbers depend only on `seed`, `step` and the order of the draws. Each replica takes its
    own rows of the global batch's draw, so several replicas compute what one would.

    Attributes:
        batch_size: The number of real examples on this replica.
        global_batch_size: That number over all replicas, as a float.
        seed: The model's seed.
        step: The number of completed training steps; negative during evaluation.
        progress: The completed fraction of the schedules, from 0 to 1.
        pi: The prior probability of a generated example.
        has_encoder: Whether the model is an ALI, whose encoder learns from the real logits.
        training: Whether this is a training step.
        uses_float16: Whether the networks compute in float16.
        logit_layout: The arrangement of the logits' positions.
    """

    batch_size: Tensor
    seed: Tensor = 0
    step: Tensor = 0
    progress: Tensor = 0.0
    pi: float = 0.5
    has_encoder: bool = False
    training: bool = True
    uses_float16: bool = False
    logit_layout: LogitLayout = dataclasses.field(default_factory=LogitLayout)

    def __post_init__(self) -> None:
        self.global_batch_size = backend.sum_replicas(ops.cast(self.batch_size, "float32"))
        self.seed, self.step = ops.cast(self.seed, "int32"), ops.cast(self.step, "int32")
        self._draw_indices: Iterator[int] = itertools.count(1)
        self._rows_per_example = 1

    def create_pair_context(self) -> "StepContext":
        """Returns a view whose draws have a row for each real and each generated example."""
        context = copy.copy(self)
        context._rows_per_example = 2
        return context

    def _draw_values(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        key = ops.stack([self.seed + next(self._draw_indices) * _DRAW_STRIDE, self.step])
        shape = (self.batch_size * self._rows_per_example, *shape)
        index, count = backend.get_replica()
        return sampler(shape, key) if count == 1 else sampler((count, *shape), key)[index]

    def draw_normal(self, *shape: int) -> Tensor:
        """Returns standard normal values, of `shape` for each example."""
        return self._draw_values(backend.draw_normal, shape)

    def draw_uniform(self, *shape: int) -> Tensor:
        """Returns uniform values in 0..1, of `shape` for each example."""
        return self._draw_values(backend.draw_uniform, shape)

    def compute_partial_mean(self, values: Tensor, axis: int | None = None) -> Tensor:
        """Returns this replica's term of the global mean. Optimizers sum the terms' gradients."""
        values = ops.cast(values, "float32")
        mean = ops.mean(values, axis) if len(values.shape) else values
        if backend.get_replica()[1] == 1:
            return mean
        return mean * ops.cast(self.batch_size, "float32") / self.global_batch_size

    def compute_mean(self, values: Tensor, axis: int | None = None) -> Tensor:
        """Returns the mean of `values` over the global batch."""
        return backend.sum_replicas(self.compute_partial_mean(values, axis))

    def reduce_sum(self, values: Tensor) -> Tensor:
        """Returns the sum of `values` over the global batch."""
        return backend.sum_replicas(ops.sum(values))

    def reduce_max(self, values: Tensor) -> Tensor:
        """Returns the maximum of `values` over the global batch."""
        return backend.max_replicas(ops.max(values))
