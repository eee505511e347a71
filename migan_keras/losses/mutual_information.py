"""The variational lower bound on I[S;x], and the loss that uses it. docs/theory.md derives both.

A logit d is high for real and estimates log p0(x) / p(x). The source variable S is "generated"
with the prior probability `pi`. All values are float32 and in nats.
"""

import math
import numbers
from typing import Any

import keras
import numpy as np
from keras import ops

from migan_keras.backend.step_context import StepContext
from migan_keras.losses.base import AdversarialLoss
from migan_keras.utils.errors import InputError, create_unknown_name_error

Tensor = Any

GENERATOR_LOSSES = ("normalized", "minimax", "non_saturating")
BITS_PER_NAT = 1 / math.log(2)

# A floor on the error probability keeps each example's gradient from underflowing, so that the
# shared backward pass can rescale it when the discriminator's output saturates.
_MIN_ERROR_PROBABILITY, _MIN_FLOAT16_ERROR_PROBABILITY = 1e-10, 1e-4


def validate_pi(pi: float) -> float:
    """Returns `pi` as a float, or raises `InputError` if it is not a valid prior."""
    if not isinstance(pi, numbers.Real) or not 0 < float(pi) < 1:
        raise InputError(
            "pi is the prior probability of a generated example, and must lie strictly between 0 "
            f"and 1. Try 0.5. Received: pi={pi!r}"
        )
    return float(pi)


def compute_binary_entropy(pi: float) -> float:
    """Returns H(pi), the upper bound of I[S;x]."""
    return -pi * math.log(pi) - (1 - pi) * math.log1p(-pi)


def compute_posterior_logits(logits: Tensor, pi: float) -> Tensor:
    """Returns l = d + log((1 - pi) / pi), so that q(real | x) = sigmoid(l)."""
    return ops.cast(logits, "float32") + math.log((1 - pi) / pi)


def compute_generated_probability(logits: Tensor, pi: float) -> Tensor:
    """Returns q(generated | x)."""
    return ops.sigmoid(-compute_posterior_logits(logits, pi))


def compute_margins(
    real_logits: Tensor, generated_logits: Tensor, pi: float
) -> tuple[Tensor, Tensor]:
    """Returns the log-odds of the true source: l for real examples, and -l for generated ones."""
    real_margins = compute_posterior_logits(real_logits, pi)
    return real_margins, -compute_posterior_logits(generated_logits, pi)


def compute_cross_entropies(
    real_logits: Tensor, generated_logits: Tensor, pi: float
) -> tuple[Tensor, Tensor]:
    """Returns -log q(true source | x) for each example, times the prior of its source."""
    real, generated = compute_margins(real_logits, generated_logits, pi)
    return (1 - pi) * ops.softplus(-real), pi * ops.softplus(-generated)


def compute_lower_bound(real_logits: Tensor, generated_logits: Tensor, pi: float) -> Tensor:
    """Returns B = H(pi) - (1 - pi) mean_real softplus(-l) - pi mean_generated softplus(l)."""
    real, generated = compute_cross_entropies(real_logits, generated_logits, pi)
    return compute_binary_entropy(pi) - ops.mean(real) - ops.mean(generated)


def normalize_log_weights(log_weights: Tensor, context: StepContext) -> Tensor:
    """Returns w / sum(w) over the global batch, also where every weight underflows."""
    weights = ops.exp(log_weights - context.reduce_max(log_weights))
    return weights / context.reduce_sum(weights)


@keras.saving.register_keras_serializable("migan_keras")
class MutualInformation(AdversarialLoss):
    """The discriminator raises the lower bound B on I[S;x], and the generator lowers it.

    The discriminator's loss is its cross-entropy divided by 4 pi (1 - pi), so that a penalty's
    weight means the same at every `pi`.

    Args:
        generator_loss: `"minimax"` follows the gradient of B. `"normalized"` has the same loss
            value, and rescales the examples' weights to sum to 1. `"non_saturating"` is the common
            heuristic.

    Example:

    >>> loss = mk.losses.MutualInformation("non_saturating")
    >>> mk.from_recipe("gaussians_gan").compile(loss=loss)
    """

    def __init__(self, generator_loss: str = "normalized") -> None:
        if generator_loss not in GENERATOR_LOSSES:
            raise create_unknown_name_error("generator_loss", generator_loss, GENERATOR_LOSSES)
        self.generator_loss = generator_loss

    def compute_discriminator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        real, generated = compute_cross_entropies(real_logits, generated_logits, context.pi)
        return (real + generated) / (4 * context.pi * (1 - context.pi))

    def compute_generator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        def compute_terms(margins: Tensor) -> Tensor:
            is_saturating = self.generator_loss != "non_saturating"
            return -ops.softplus(-margins) if is_saturating else ops.softplus(margins)

        real, generated = compute_margins(real_logits, generated_logits, context.pi)
        terms = compute_terms(generated)
        if not context.has_encoder:
            return terms
        # The encoder has no effect on the marginal head.
        is_joint = np.arange(real.shape[1]) < context.logit_layout.count_positions(1)
        return terms + compute_terms(real) * is_joint.astype(np.float32)

    def compute_discriminator_gradients(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> tuple[Tensor, Tensor]:
        pi, layout = context.pi, context.logit_layout
        floor = _MIN_FLOAT16_ERROR_PROBABILITY if context.uses_float16 else _MIN_ERROR_PROBABILITY
        weights = layout.get_position_weights(real_logits.shape[1]).astype(np.float64)

        def compute_gradients(margins: Tensor, signed_prior: float) -> Tensor:
            factors = (weights * signed_prior / (4 * pi * (1 - pi))).astype(np.float32)
            return ops.maximum(ops.sigmoid(-margins), floor) * factors / context.global_batch_size

        real, generated = compute_margins(real_logits, generated_logits, pi)
        return compute_gradients(real, pi - 1), compute_gradients(generated, pi)

    def _compute_log_weights(self, margins: Tensor, context: StepContext) -> Tensor:
        """Returns the log magnitude of the generator's or the encoder's logit gradients."""
        is_saturating = self.generator_loss != "non_saturating"
        log_weights = -ops.softplus(margins if is_saturating else -margins)
        if context.logit_layout.has_scalar_heads:
            return log_weights
        return log_weights + np.log(context.logit_layout.get_position_weights(margins.shape[1]))

    def compute_generator_gradients(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> tuple[Tensor, Tensor]:
        def compute_weights(margins: Tensor) -> Tensor:
            log_weights = self._compute_log_weights(margins, context)
            if self.generator_loss == "normalized":
                return normalize_log_weights(log_weights, context)
            return ops.exp(log_weights) / context.global_batch_size

        real, generated = compute_margins(real_logits, generated_logits, context.pi)
        # In a GAN, the real logits reach the generator only through batch statistics.
        joint_count = context.logit_layout.count_positions(1)
        padding = ((0, 0), (0, real.shape[1] - joint_count))
        return ops.pad(compute_weights(real[:, :joint_count]), padding), -compute_weights(generated)

    def compute_metrics(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> dict[str, Tensor]:
        pi, layout = context.pi, context.logit_layout
        real, generated = compute_cross_entropies(real_logits, generated_logits, pi)
        cross_entropies = layout.average_heads(context.compute_mean(real + generated, axis=0))
        bits = ops.unstack((compute_binary_entropy(pi) - cross_entropies) * BITS_PER_NAT)
        metrics = {"bound_bits": bits[0]}
        if len(bits) > 1:
            metrics |= {"bound_x_bits": bits[1], "bound_z_given_x_bits": bits[0] - bits[1]}
        if context.training:
            logits = layout.select_generator_positions(generated_logits)
            log_weights = self._compute_log_weights(-compute_posterior_logits(logits, pi), context)
            weights = ops.sum(normalize_log_weights(log_weights, context), axis=1)
            metrics["effective_samples"] = 1 / context.reduce_sum(ops.square(weights))
        return metrics

    def compute_decision_threshold(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return 0.0

    def supports_shared_backward(self, position_count: int) -> bool:
        return position_count == 1 or self.generator_loss != "non_saturating"
