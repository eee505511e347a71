"""The gradients of every network from one forward pass, for GAN and ALI alike.

The discriminator receives real and generated examples in alternating rows of one batch.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

from migan_keras.backend import backend, keras_internals
from migan_keras.backend.step_context import StepContext
from migan_keras.losses import AdversarialLoss
from migan_keras.penalties import R1, R2, DiscriminatorPass
from migan_keras.training.feature_guidance import FeatureGuidance, GuidanceResult
from migan_keras.training.objective import Objective
from migan_keras.utils.rows import broadcast_rows, deinterleave_rows, interleave_rows
from migan_keras.utils.schedules import get_scheduled_value

Tensor = Any


@dataclasses.dataclass(frozen=True)
class ForwardFunctions:
    """A model's forward pass on one batch, in training mode.

    Args:
        build_inputs: Returns the discriminator's inputs, and the generator's and the encoder's
            auxiliary loss.
        compute_logits: Maps inputs with a real and a generated row per example to logits.
        compute_example_logits: The same for inputs with one row per example.
        compute_regularization: Returns the losses of the discriminator's own layers.
        pair_labels: A conditional model's labels, for a real and a generated row per example.
        compute_class_loss: Returns a further loss of the discriminator, from a pass of its own.
    """

    build_inputs: Callable[[], tuple[list[Tensor], Tensor]]
    compute_logits: Callable[[Sequence[Tensor]], Tensor]
    compute_example_logits: Callable[[Sequence[Tensor]], Tensor]
    compute_regularization: Callable[[], Tensor]
    pair_labels: list[Tensor]
    compute_class_loss: Callable[[], Tensor] | None = None


class BackwardPlan(NamedTuple):
    """Which shortcuts are exact for a model. The defaults are exact for every model."""

    is_batch_independent: bool = False
    is_shared: bool = False


class LogitGradients(NamedTuple):
    """The gradients of the two losses with respect to the logits."""

    discriminator: Tensor
    generator: Tensor
    ratio: Tensor  # Generator over discriminator, for each row. Only a shared pass may read it.


class GradientResult(NamedTuple):
    logits: Tensor
    penalty: Tensor
    gradients: dict[str, list[Tensor]]
    guidance: GuidanceResult | None


def compute_logit_gradients(
    loss: AdversarialLoss, logits: Tensor, context: StepContext
) -> LogitGradients:
    layout, pair = context.logit_layout, deinterleave_rows(ops.stop_gradient(logits))
    discriminator = loss.compute_discriminator_gradients(*pair, context)
    real, generated = map(layout.select_generator_positions, pair)
    generator = loss.compute_generator_gradients(real, generated, context)
    # A real row reaches the encoder only through the first head.
    counts = layout.count_positions(1), layout.generator_position_count
    ratios = (
        ops.sum(numerator[:, :count], axis=1) / ops.sum(denominator[:, :count], axis=1)
        for numerator, denominator, count in zip(generator, discriminator, counts, strict=True)
    )
    padding = ((0, 0), (0, layout.count_positions() - counts[1]))
    return LogitGradients(
        interleave_rows(*discriminator),
        ops.pad(interleave_rows(*generator), padding),
        interleave_rows(*ratios),
    )


def _scale_rows(factors: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    return [tensor * broadcast_rows(factors, tensor) for tensor in tensors]


@dataclasses.dataclass(frozen=True)
class GradientComputation:
    """Differentiates one forward pass.

    Args:
        forward: The model's forward pass.
        weights: The trainable weights to differentiate, by network name.
        objective: The loss and the penalties.
        plan: The shortcuts to take.
        context: The step's context.
        loss_scale: Multiplies the losses during backpropagation, against float16 underflow.
        guidance: The feature heads, if they take part.
    """

    forward: ForwardFunctions
    weights: dict[str, list[Any]]
    objective: Objective
    plan: BackwardPlan
    context: StepContext
    loss_scale: Tensor
    guidance: FeatureGuidance | None

    def compute_gradients(self) -> GradientResult:
        groups = {name: group for name, group in self.weights.items() if name != "discriminator"}
        (inputs, _), _, pullback = backend.compute_vjp(
            lambda: (self.forward.build_inputs(), None),
            [weight for group in groups.values() for weight in group],
            [],
        )
        backward = self._run_shared_backward if self.plan.is_shared else self._run_separate_backward
        logits, penalty, weight_gradients, input_gradients = backward(inputs)

        for interval in sorted({p.interval for p in self.objective.penalties} - {1}):
            value, penalty_gradients = self._differentiate_lazily(interval, inputs)
            weight_gradients = list(map(ops.add, weight_gradients, penalty_gradients))
            penalty += value

        if compute_class_loss := self.forward.compute_class_loss:
            class_pullback = backend.compute_vjp(
                lambda: (compute_class_loss(), None), self.weights["discriminator"], []
            )[2]
            class_gradients = class_pullback(self.loss_scale)[0]
            weight_gradients = list(map(ops.add, weight_gradients, class_gradients))

        guidance = None
        if self.guidance:
            labels, context = self.forward.pair_labels, self.context
            guidance = self.guidance.compute_result(inputs[0], labels, context)
            combined = self.guidance.combine_gradients(input_gradients[0], guidance, context)
            input_gradients = [combined, *input_gradients[1:]]

        gradients = {"discriminator": weight_gradients}
        remaining = iter(pullback((input_gradients, self.loss_scale))[0] if groups else ())
        gradients |= {name: [next(remaining) for _ in group] for name, group in groups.items()}
        if self.context.uses_float16:
            gradients = {k: [g / self.loss_scale for g in group] for k, group in gradients.items()}
        return GradientResult(logits, penalty, gradients, guidance)

    def _run_shared_backward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor, Any, Any]:
        """One backward pass: each row's input gradient is a multiple of the generator's."""
        logits, _, pullback = backend.compute_vjp(
            lambda *inputs: (self.forward.compute_logits(inputs), None),
            self.weights["discriminator"],
            inputs,
        )
        gradients = compute_logit_gradients(self.objective.loss, logits, self.context)
        weight_gradients, input_gradients = pullback(self.loss_scale * gradients.discriminator)
        input_gradients = _scale_rows(gradients.ratio, input_gradients)
        return logits, ops.zeros(()), weight_gradients, input_gradients

    def _run_discriminator(
        self, inputs: list[Tensor]
    ) -> tuple[Tensor, Tensor, Callable[[Tensor], list[Tensor]], DiscriminatorPass]:
        """Returns the logits, the layers' own losses, the logits' pullback and the pass."""

        def run_forward(*inputs: Tensor) -> tuple[Any, None]:
            logits = self.forward.compute_logits(inputs)
            return (logits, self.forward.compute_regularization()), None

        (logits, regularization), _, pullback = backend.compute_vjp(run_forward, [], inputs)

        def pull_back(logit_gradients: Tensor) -> list[Tensor]:
            return pullback((logit_gradients, ops.zeros(())))[1]

        layout, compute_logits = self.context.logit_layout, self.forward.compute_example_logits
        discriminator_pass = DiscriminatorPass(inputs, logits, pull_back, compute_logits, layout)
        return logits, regularization, pull_back, discriminator_pass

    def _sum_penalties(self, interval: int, discriminator_pass: DiscriminatorPass) -> Tensor:
        # R1 and R2 share one reduction, which saves operations in both directions.
        groups = collections.defaultdict(list)
        for penalty in (p for p in self.objective.penalties if p.interval == interval):
            weight = interval * get_scheduled_value(penalty.weight, self.context.progress)
            terms = ops.cast(penalty.compute_penalty(discriminator_pass, self.context), "float32")
            groups[None if type(penalty) in (R1, R2) else id(penalty)].append(weight * terms)
        totals = (functools.reduce(ops.add, terms) for terms in groups.values())
        return sum(map(self.context.compute_partial_mean, totals), ops.zeros(()))

    def _run_separate_backward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor, Any, Any]:
        """A backward pass for each loss: exact for any loss, penalty and discriminator."""

        def run_with_penalties() -> tuple[Any, Any]:
            logits, regularization, pull_back, discriminator_pass = self._run_discriminator(inputs)
            penalty = self._sum_penalties(1, discriminator_pass)
            gradients = compute_logit_gradients(self.objective.loss, logits, self.context)
            cotangent = self.loss_scale * gradients.generator
            is_reusable = self.plan.is_batch_independent
            is_reusable &= self.context.logit_layout.has_scalar_heads
            if is_reusable and discriminator_pass.input_gradients:  # R1 or R2 has computed them.
                heads = enumerate(discriminator_pass.input_gradients)
                terms = [_scale_rows(cotangent[:, index], head) for index, head in heads]
                input_gradients = list(map(sum, zip(*terms, strict=True)))
            else:
                input_gradients = pull_back(cotangent)
            extras = gradients.discriminator, penalty, input_gradients
            return (logits, penalty + regularization), extras

        (logits, _), (logit_gradients, penalty, input_gradients), pullback = backend.compute_vjp(
            run_with_penalties, self.weights["discriminator"], []
        )
        weight_gradients = pullback((self.loss_scale * logit_gradients, self.loss_scale))[0]
        return logits, penalty, weight_gradients, input_gradients

    def _differentiate_lazily(self, interval: int, inputs: list[Tensor]) -> tuple[Tensor, Any]:
        """The penalties of `interval` get their own pass, in a branch that other steps skip."""
        weights = self.weights["discriminator"]

        def compute_penalty() -> tuple[Tensor, None]:
            return self._sum_penalties(interval, self._run_discriminator(inputs)[3]), None

        def differentiate_penalty() -> tuple[Tensor, list[Tensor]]:
            with keras_internals.discard_assignments():
                penalty, _, pullback = backend.compute_vjp(compute_penalty, weights, [])
            return penalty, pullback(self.loss_scale)[0]

        def create_zeros() -> tuple[Tensor, list[Tensor]]:
            return ops.zeros(()), [ops.zeros(weight.shape, weight.dtype) for weight in weights]

        is_due = ops.equal(self.context.step % interval, 0)
        return ops.cond(is_due, differentiate_penalty, create_zeros)
