"""The classification loss of a semi-supervised model: labels, pseudo-labels and mixup.

A training batch has one group of rows for each example of the adversarial loss. A group holds
`LABELLED_COUNT` labelled examples, and then `UNLABELLED_COUNT` examples from the whole data set.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras import ops
from pydantic import Field, NonNegativeFloat, PositiveFloat

from migan_keras.backend.step_context import StepContext
from migan_keras.training import class_augmentation
from migan_keras.training.options import TrainingOptions
from migan_keras.utils.config import Config

Tensor = Any

LABELLED_COUNT, UNLABELLED_COUNT = 2, 4
GROUP_SIZE = LABELLED_COUNT + UNLABELLED_COUNT

# The weight of the pseudo-labels rises linearly over this fraction of the schedule.
_WARMUP_FRACTION = 0.2
_FREQUENCY_MOMENTUM = 0.95
_EPSILON = 1e-8


class ClassifierOptions(Config):
    """How a `SemiSupervisedALI` learns its classes: the `[classifier]` table of a recipe.

    Args:
        label_weight: Weight of the classification loss, beside the adversarial loss.
        pseudo_label_weight: Weight of the pseudo-labelled examples, beside the labelled ones.
        pseudo_label_threshold: The probability above which a prediction becomes a pseudo-label.
        class_balance: From 0 to 1: how strongly pseudo-labels are corrected towards the class
            frequencies of the labelled examples.
        warp: Strength of the random affine and elastic distortion of images.
        jitter: Strength of the random translation, contrast change and erasing of images, or of
            the noise on other data.
        mixup: The largest fraction of another example, and of its target, that is blended in.
    """

    label_weight: PositiveFloat = 3.0
    pseudo_label_weight: NonNegativeFloat = 1.0
    pseudo_label_threshold: float = Field(0.9, ge=0, lt=1)
    class_balance: float = Field(1.0, ge=0, le=1)
    warp: float = Field(0.3, ge=0, le=2)
    jitter: float = Field(1.0, ge=0, le=2)
    mixup: float = Field(0.4, ge=0, le=0.5)


class SemiSupervisedOptions(ClassifierOptions, TrainingOptions):
    """All fields of `TrainingOptions` and `ClassifierOptions`."""


def select_pseudo_labels(logits: Tensor, log_corrections: Tensor, threshold: float) -> Tensor:
    """Returns a one-hot row for each confident prediction, and zeros for the others.

    This is FixMatch's rule (Sohn et al. 2020), after ReMixMatch's distribution alignment
    (Berthelot et al. 2020), which adds `log_corrections` to the logits of each class.
    """
    probabilities = ops.softmax(logits + log_corrections)
    is_confident = ops.max(probabilities, axis=-1, keepdims=True) > threshold
    one_hot = ops.one_hot(ops.argmax(probabilities, axis=-1), logits.shape[-1], dtype="float32")
    return one_hot * ops.cast(is_confident, "float32")


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the loss of each row. The sum of a row of `targets` is that row's weight."""
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)


@dataclasses.dataclass(frozen=True)
class ClassObjective:
    """The classification loss of one training step.

    Args:
        compute_class_logits: Maps examples in network units, and a `training` flag, to logits.
        options: The model's options.
        label_frequencies: A variable with the class frequencies of the labelled examples.
        predicted_frequencies: A variable with the moving average of the predicted probabilities.
        value_range: The range of pixels in network units.
        compile_function: Decorates a function that XLA may compile.
        context: The step's context.
    """

    compute_class_logits: Callable[[Tensor, bool], Tensor]
    options: SemiSupervisedOptions
    label_frequencies: Any
    predicted_frequencies: Any
    value_range: tuple[float, float]
    compile_function: Callable[[Callable[..., Any]], Callable[..., Any]]
    context: StepContext

    def _compute_group_logits(self, groups: Tensor, training: bool) -> Tensor:
        logits = self.compute_class_logits(ops.reshape(groups, (-1, *groups.shape[2:])), training)
        return ops.reshape(logits, (-1, groups.shape[1], logits.shape[1]))

    def _predict_targets(self, groups: Tensor) -> Tensor:
        """Returns the pseudo-labels of unperturbed examples, and tracks the predicted classes."""
        logits = self._compute_group_logits(groups, training=False)
        previous = ops.copy(self.predicted_frequencies)
        mean = self.context.compute_mean(ops.mean(ops.softmax(logits), axis=1), axis=0)
        average = ops.where(
            ops.isfinite(mean), mean + _FREQUENCY_MOMENTUM * (previous - mean), previous
        )
        self.predicted_frequencies.assign(average)
        log_ratios = ops.log((self.label_frequencies + _EPSILON) / (average + _EPSILON))
        options = self.options
        return select_pseudo_labels(
            logits, options.class_balance * log_ratios, options.pseudo_label_threshold
        )

    def prepare_batch(self, groups: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the perturbed groups, their weighted targets, and the pseudo-labelled fraction.

        Args:
            groups: Examples in network units, of shape (batch, `GROUP_SIZE`, ...).
            labels: Their class indices. Only those of the labelled rows are read.
        """
        options, context = self.options, self.context
        class_count = self.label_frequencies.shape[0]
        targets = ops.one_hot(labels[:, :LABELLED_COUNT], class_count, dtype="float32")
        targets, fraction = targets / LABELLED_COUNT, ops.zeros(())
        if options.pseudo_label_weight:
            pseudo_labels = self._predict_targets(groups[:, LABELLED_COUNT:])
            fraction = context.compute_mean(ops.sum(pseudo_labels, axis=-1))
            warmup = ops.minimum(context.progress / _WARMUP_FRACTION, 1.0)
            weight = warmup * options.pseudo_label_weight / UNLABELLED_COUNT
            targets = ops.concatenate([targets, weight * pseudo_labels], axis=1)
        else:
            groups = groups[:, :LABELLED_COUNT]
        groups = class_augmentation.perturb_groups(
            groups, options, self.value_range, context, self.compile_function
        )
        fractions = options.mixup * context.draw_uniform(groups.shape[1])
        groups, targets = (class_augmentation.mix_groups(x, fractions) for x in (groups, targets))
        return groups, targets, fraction

    def compute_loss(self, groups: Tensor, targets: Tensor) -> Tensor:
        """Returns this replica's term of the loss, for the results of `prepare_batch`."""
        losses = compute_cross_entropy(self._compute_group_logits(groups, True), targets)
        return self.context.compute_partial_mean(ops.sum(losses, axis=1))
