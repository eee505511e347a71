"""Regularisers of the discriminator. Pass them to `compile(penalties=[...])`."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from migan_keras.backend import backend, keras_internals
from migan_keras.backend.step_context import StepContext
from migan_keras.utils.components import Component
from migan_keras.utils.errors import InputError
from migan_keras.utils.logit_layout import LogitLayout
from migan_keras.utils.rows import broadcast_rows, deinterleave_rows

Tensor = Any

_register = keras.saving.register_keras_serializable("migan_keras")


class DiscriminatorPass:
    """One forward pass of the discriminator, as a penalty receives it.

    It covers the heads that the generator is trained against: one, or two for an ALI with
    `marginal_to_generator`.

    Attributes:
        real_inputs: The real rows of `[x]` or, for ALI, `[x, z]`, after augmentation and noise.
        generated_inputs: The generated rows.
        real_logits: The real rows' logits, of shape (examples, positions).
        generated_logits: The generated rows' logits.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        logits: Tensor,
        pullback: Callable[[Tensor], list[Tensor]],
        compute_example_logits: Callable[[Sequence[Tensor]], Tensor],
        layout: LogitLayout,
    ) -> None:
        self.real_inputs, self.generated_inputs = zip(*map(deinterleave_rows, inputs), strict=True)
        generator_logits = layout.select_generator_positions(logits)
        self.real_logits, self.generated_logits = deinterleave_rows(generator_logits)
        self._logits, self._pullback, self._layout = logits, pullback, layout
        self._compute_example_logits = compute_example_logits
        # For each head, the gradient of its mean logit with respect to each input; once computed.
        self.input_gradients: list[list[Tensor]] = []

    def _differentiate_heads(self, logits: Tensor, pullback: Any) -> list[list[Tensor]]:
        head_weights = self._layout.head_weights[: self._layout.generator_head_count]
        return [pullback(ops.ones_like(logits) * weights) for weights in head_weights]

    @functools.cached_property
    def squared_gradient_norms(self) -> tuple[Tensor, Tensor]:
        """The input gradient's squared norm at the real and the generated rows, over all heads."""
        self.input_gradients = self._differentiate_heads(self._logits, self._pullback)
        return deinterleave_rows(_compute_squared_norms(keras.tree.flatten(self.input_gradients)))

    def compute_squared_gradient_norms(self, inputs: Sequence[Tensor]) -> Tensor:
        """Runs the discriminator on other inputs, without updating its statistics.

        Args:
            inputs: Tensors with the shapes of `real_inputs`.

        Returns:
            The squared norm of each head's input gradient, of shape (examples, heads).
        """
        with keras_internals.discard_assignments():
            logits, _, pullback = backend.compute_vjp(
                lambda *inputs: (self._compute_example_logits(inputs), None), [], inputs
            )
        gradients = self._differentiate_heads(logits, lambda cotangent: pullback(cotangent)[1])
        return ops.stack(list(map(_compute_squared_norms, gradients)), axis=1)


def _compute_squared_norms(gradients: list[Tensor]) -> Tensor:
    return sum(ops.sum(g * g, axis=tuple(range(1, len(g.shape)))) for g in gradients)


class Penalty(Component):
    """The base class of penalties. A subclass implements `compute_penalty`.

    Args:
        weight: Multiplies the penalty. A pair `(start, end)` follows the model's schedule.
        interval: The penalty applies once in this many steps, with `interval` times the weight.

    Example:

    >>> class LogitDrift(mk.penalties.Penalty):
    ...     def compute_penalty(self, discriminator_pass, context):
    ...         return keras.ops.square(discriminator_pass.real_logits)
    >>> mk.from_recipe("gaussians_gan").compile(penalties=[LogitDrift(1e-3)])
    """

    weight: float | Sequence[float] = 1.0
    interval: int = 1

    def __init__(self, weight: float | Sequence[float] = 1.0, interval: int = 1) -> None:
        values = np.asarray(weight)
        is_numeric = values.dtype.kind in "iuf" and values.shape in ((), (2,))
        if not (is_numeric and np.isfinite(values).all() and (values >= 0).all()):
            raise InputError(
                "A penalty's weight must be a non-negative number, or a pair (start, end). "
                f"Received: weight={weight!r}"
            )
        if not isinstance(interval, numbers.Integral) or interval < 1:
            raise InputError(f"interval must be a positive integer. Received: {interval=}")
        self.weight, self.interval = values.astype(float).tolist(), interval

    def build(self, position_count: int) -> None:
        """Creates state with `add_variable`, for logits of shape (examples, `position_count`)."""

    def compute_penalty(
        self, discriminator_pass: DiscriminatorPass, context: StepContext
    ) -> Tensor:
        """Returns the unweighted penalty: a scalar, or terms whose mean is taken."""
        raise InputError(f"{type(self).__name__} must implement compute_penalty.")

    def update_state(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> None:
        """Assigns to the penalty's variables. It is called after every discriminator update."""


@_register
class R1(Penalty):
    """Half the squared norm of the logit's input gradient at real examples (Mescheder et al. 2018).

    Args:
        weight: The paper's gamma.
        interval: See `Penalty`.

    Example:

    >>> mk.from_recipe("gaussians_gan").compile(penalties=[mk.penalties.R1(10.0, interval=16)])
    """

    def compute_penalty(
        self, discriminator_pass: DiscriminatorPass, context: StepContext
    ) -> Tensor:
        return discriminator_pass.squared_gradient_norms[0] / 2


@_register
class R2(Penalty):
    """`R1` at generated examples, with the same arguments.

    Example:

    >>> mk.from_recipe("gaussians_gan").compile(penalties=[mk.penalties.R2(0.1)])
    """

    def compute_penalty(
        self, discriminator_pass: DiscriminatorPass, context: StepContext
    ) -> Tensor:
        return discriminator_pass.squared_gradient_norms[1] / 2


@_register
class GradientPenalty(Penalty):
    """WGAN-GP (Gulrajani et al. 2017): (input gradient norm - 1)^2 between real and generated.

    Args:
        weight: The paper's lambda.
        interval: See `Penalty`.

    Example:

    >>> mk.from_recipe("gaussians_gan").compile(penalties=[mk.penalties.GradientPenalty(10.0)])
    """

    def compute_penalty(
        self, discriminator_pass: DiscriminatorPass, context: StepContext
    ) -> Tensor:
        fractions = context.draw_uniform()
        pairs = zip(
            discriminator_pass.real_inputs, discriminator_pass.generated_inputs, strict=True
        )
        inputs = [a + broadcast_rows(fractions, a) * (b - a) for a, b in pairs]
        # The constant keeps the square root's derivative finite where the gradient is 0.
        norms = ops.sqrt(discriminator_pass.compute_squared_gradient_norms(inputs) + 1e-12)
        return ops.sum(ops.square(norms - 1), axis=1)


@_register
class LeCam(Penalty):
    """LeCam regularisation (Tseng et al. 2021), in its one-sided form.

    It penalises real logits above the EMA of the generated ones, and generated logits below the
    EMA of the real ones.

    Args:
        weight: The paper's lambda.
        interval: See `Penalty`.
        momentum: Momentum of the two EMAs, which start at 0.

    Example:

    >>> mk.from_recipe("gaussians_gan").compile(penalties=[mk.penalties.LeCam(0.3)])
    """

    def __init__(
        self, weight: float | Sequence[float] = 1.0, interval: int = 1, momentum: float = 0.99
    ) -> None:
        super().__init__(weight, interval)
        if not 0 <= momentum < 1:
            raise InputError(f"momentum must be at least 0 and below 1. Received: {momentum=}")
        self.momentum = momentum

    def build(self, position_count: int) -> None:
        self.real_mean = self.add_variable((position_count,))
        self.generated_mean = self.add_variable((position_count,))

    def compute_penalty(
        self, discriminator_pass: DiscriminatorPass, context: StepContext
    ) -> Tensor:
        real_excess = ops.relu(discriminator_pass.real_logits - self.generated_mean)
        generated_excess = ops.relu(self.real_mean - discriminator_pass.generated_logits)
        weights = context.logit_layout.get_position_weights(real_excess.shape[1])
        return ops.sum((ops.square(real_excess) + ops.square(generated_excess)) * weights, axis=1)

    def update_state(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> None:
        pairs = (self.real_mean, real_logits), (self.generated_mean, generated_logits)
        for average, logits in pairs:
            mean = context.compute_mean(logits, axis=0)
            average.assign(mean + self.momentum * (average - mean))
