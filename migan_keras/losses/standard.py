"""Losses from the literature.

For ALI, each generator loss gains the mirrored term on the real logits, which trains the encoder.
"""

from typing import Any

import keras
from keras import ops

from migan_keras.backend.step_context import StepContext
from migan_keras.losses.base import AdversarialLoss
from migan_keras.utils.errors import InputError

Tensor = Any

_register = keras.saving.register_keras_serializable("migan_keras")


class _BalancedLoss(AdversarialLoss):
    """A loss that weights real and generated examples equally."""

    def validate_pi(self, pi: float) -> None:
        if pi != 0.5:
            raise InputError(
                f"The {type(self).__name__} loss has no prior. Leave pi at 0.5, or use "
                f'loss="mutual_information". Received: pi={pi}'
            )


@_register
class Hinge(_BalancedLoss):
    """The hinge loss (Lim and Ye 2017), as in SNGAN (Miyato et al. 2018).

    Example:

    >>> mk.from_recipe("gaussians_gan").compile(loss=mk.losses.Hinge())
    """

    def compute_discriminator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return ops.relu(1 - real_logits) + ops.relu(1 + generated_logits)

    def compute_generator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return real_logits - generated_logits if context.has_encoder else -generated_logits

    def compute_decision_threshold(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return 0.0


@_register
class Wasserstein(_BalancedLoss):
    """The Wasserstein loss (Arjovsky et al. 2017). It needs a gradient penalty or spectral norm.

    Example:

    >>> model = mk.from_recipe("gaussians_gan")
    >>> model.compile(loss="wasserstein", penalties=[mk.penalties.GradientPenalty(10.0)])
    """

    def compute_discriminator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return generated_logits - real_logits

    def compute_generator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return real_logits - generated_logits if context.has_encoder else -generated_logits

    def supports_shared_backward(self, position_count: int) -> bool:
        return True


@_register
class LeastSquares(_BalancedLoss):
    """The least-squares loss (Mao et al. 2017), with the targets 1 for real and 0 for generated.

    Example:

    >>> mk.from_recipe("gaussians_gan").compile(loss="least_squares")
    """

    def compute_discriminator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return (ops.square(real_logits - 1) + ops.square(generated_logits)) / 2

    def compute_generator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        terms = ops.square(generated_logits - 1) / 2
        return terms + ops.square(real_logits) / 2 if context.has_encoder else terms

    def compute_decision_threshold(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return 0.5


@_register
class Relativistic(_BalancedLoss):
    """The paired relativistic loss (Jolicoeur-Martineau 2019), as in R3GAN (Huang et al. 2024).

    Example:

    >>> model = mk.from_recipe("gaussians_gan", loss="relativistic", r1=0.1, r2=0.1)
    """

    def compute_discriminator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return ops.softplus(generated_logits - real_logits)

    def compute_generator_loss(
        self, real_logits: Tensor, generated_logits: Tensor, context: StepContext
    ) -> Tensor:
        return ops.softplus(real_logits - generated_logits)
