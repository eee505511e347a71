"""The interface of a loss."""

from collections.abc import Callable
from typing import Any

from keras import ops

from migan_keras.backend import backend
from migan_keras.backend.step_context import StepContext
from migan_keras.utils.components import Component
from migan_keras.utils.errors import InputError

Tensor = Any
LossFunction = Callable[[Tensor, Tensor, StepContext], Tensor]


def reduce_loss(
    function: LossFunction, real_logits: Tensor, generated_logits: Tensor, context: StepContext
) -> Tensor:
    """Returns this replica's term of a loss: a mean over examples and each head's positions."""
    terms = ops.cast(function(real_logits, generated_logits, context), "float32")
    position_count = real_logits.shape[1]
    weights = context.logit_layout.get_position_weights(position_count)
    if len(terms.shape) == 2 and terms.shape[1] == position_count and len(set(weights)) > 1:
        terms = terms * (weights / weights.mean())
    mean, head_count = context.compute_partial_mean(terms), round(float(weights.sum()))
    return mean if head_count == 1 else head_count * mean


def _differentiate_loss(
    function: LossFunction, real_logits: Tensor, generated_logits: Tensor, context: StepContext
) -> tuple[Tensor, Tensor]:
    def compute_loss(real: Tensor, generated: Tensor) -> tuple[Tensor, None]:
        return reduce_loss(function, real, generated, context), None

    pullback = backend.compute_vjp(compute_loss, [], [real_logits, generated_logits])[2]
    real_gradients, generated_gradients = pullback(ops.ones(()))[1]
    return real_gradients, generated_gradients


class AdversarialLoss(Component):
    """The base class of losses. A subclass implements the two `compute_*_loss` methods.

    Every method takes `real_logits` and `generated_logits`, which are float32 tensors of shape
    (examples, positions) that are high for real, and a `StepContext`. A loss method returns a term
    for each logit, or a scalar mean.

    Example:

    >>> class Absolute(mk.losses.AdversarialLoss):
    ...     def compute_discriminator_loss(self, real_logits, generated_logits, context):
    ...         return keras.ops.abs(real_logits - 1) + keras.ops.abs(generated_logits + 1)
    ...     def compute_generator_loss(self, real_logits, generated_logits, context):
    ...         return real_logits - generated_logits
    >>> mk.from_recipe("gaussians_gan").compile(loss=Absolute())
    """

    def __init_subclass__(cls) -> None:
        # A parent's analytic gradients and shortcuts do not describe an overridden loss.
        for network in ("discriminator", "generator"):
            if f"compute_{network}_loss" in vars(cls):
                for name in (f"compute_{network}_gradients", "supports_shared_backward"):
                    setattr(cls, name, vars(cls).get(name, getattr(AdversarialLoss, name)))

    def compute_discriminator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        """Returns the loss that the discriminator minimises."""
        raise InputError(f"{type(self).__name__} must implement compute_discriminator_loss.")

    def compute_generator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        """Returns the loss that the generator and, through `real_logits`, the encoder minimise."""
        raise InputError(f"{type(self).__name__} must implement compute_generator_loss.")

    def compute_metrics(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> dict[str, Tensor]:
        """Returns further values for the logs, by name. The logs hold the mean of each."""
        return {}

    def compute_decision_threshold(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        """Returns the logit above which an example counts as classified real.

        Adaptive augmentation and compiled metrics use it. The default, the batch's mean logit,
        suits losses that leave the logits' offset free.
        """
        return context.compute_mean(real_logits + generated_logits) / 2

    def compute_discriminator_gradients(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> tuple[Tensor, Tensor]:
        """Returns the reduced discriminator loss's gradients with respect to both logits."""
        function = self.compute_discriminator_loss
        return _differentiate_loss(function, real_logits, generated_logits, context)

    def compute_generator_gradients(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> tuple[Tensor, Tensor]:
        """Returns the reduced generator loss's gradients with respect to both logits."""
        function = self.compute_generator_loss
        return _differentiate_loss(function, real_logits, generated_logits, context)

    def supports_shared_backward(self, position_count: int) -> bool:
        """Returns whether one backward pass through the discriminator can serve every network.

        That pass is rescaled per example. So the discriminator's logit gradient must never be 0,
        and must be proportional to the generator's across an example's `position_count` logits.
        """
        return False

    def validate_pi(self, pi: float) -> None:
        """Raises `InputError` if the loss cannot use this prior."""
