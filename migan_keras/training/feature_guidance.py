"""Trains the feature heads, and adds their gradient to the one that the generator receives."""

import dataclasses
from typing import Any, NamedTuple

import keras
from keras import ops

from migan_keras.backend import backend, keras_internals
from migan_keras.backend.step_context import StepContext
from migan_keras.losses import MutualInformation
from migan_keras.networks import pretrained
from migan_keras.networks.backbone import WEIGHTS_NAME, Backbone, load_backbone
from migan_keras.networks.feature_heads import FeatureHeads
from migan_keras.training.options import ObjectiveOptions
from migan_keras.utils.console import log_message
from migan_keras.utils.logit_layout import LogitLayout
from migan_keras.utils.rows import deinterleave_rows, interleave_rows

Tensor = Any

# The heads' weight rises from 0 over this fraction of the schedule, while they learn.
_RAMP_FRACTION = 0.05


class GuidanceResult(NamedTuple):
    """The outcome of one step. Before the heads start, every gradient and the bound are 0."""

    generated_gradients: Tensor
    head_gradients: list[Tensor]
    bound_bits: Tensor
    state: list[Tensor]


@dataclasses.dataclass(frozen=True)
class FeatureGuidance:
    """The feature heads of a model, and their schedule.

    Args:
        heads: The trainable heads.
        backbone: Maps images to the heads' inputs.
        start: The fraction of the schedule after which the heads run.
        weight: The norm of the heads' gradient on generated images, relative to that of the
            discriminator's.
    """

    heads: FeatureHeads
    backbone: Backbone
    start: float
    weight: float

    def is_active(self, context: StepContext) -> Tensor:
        """Once started, the heads stay active, also if a longer schedule lowers the progress."""
        return ops.logical_or(context.progress >= self.start, self.heads.update_count > 0)

    def _run_heads(
        self, examples: Tensor, labels: list[Tensor], context: StepContext
    ) -> GuidanceResult:
        heads, loss = self.heads, MutualInformation("non_saturating")
        context = dataclasses.replace(
            context, logit_layout=LogitLayout([heads.list_output_sizes()])
        )
        real, generated = deinterleave_rows(examples)
        # Only the generated half needs a backward pass through the backbone.
        real_features = self.backbone(real)
        generated_features, _, pull_back_images = backend.compute_vjp(
            lambda images: (self.backbone(images), None), [], [generated]
        )

        def compute_logits(*generated_features: Tensor) -> tuple[Tensor, None]:
            features = list(map(interleave_rows, real_features, generated_features))
            return heads.compute_logits(features, labels), None

        with keras_internals.discard_assignments():  # A branch must return its assignments.
            heads.update_moments(real_features, context.compute_mean)
            logits, _, pull_back = backend.compute_vjp(
                compute_logits, heads.trainable_weights, generated_features
            )
            state = [ops.copy(variable) for variable in heads.non_trainable_weights]
        pair = deinterleave_rows(logits)
        head_gradients = interleave_rows(*loss.compute_discriminator_gradients(*pair, context))
        generator_gradients = interleave_rows(*loss.compute_generator_gradients(*pair, context))
        return GuidanceResult(
            pull_back_images(pull_back(generator_gradients)[1])[1][0],
            pull_back(head_gradients)[0],
            loss.compute_metrics(*pair, context)["bound_bits"],
            state,
        )

    def compute_result(
        self, examples: Tensor, labels: list[Tensor], context: StepContext
    ) -> GuidanceResult:
        """Runs the heads on interleaved `examples` if they are active, and updates their state."""
        state = self.heads.non_trainable_weights

        def create_inactive_result() -> GuidanceResult:
            return GuidanceResult(
                ops.zeros_like(deinterleave_rows(examples)[1]),
                [ops.zeros(weight.shape) for weight in self.heads.trainable_weights],
                ops.zeros(()),
                [ops.copy(variable) for variable in state],
            )

        is_active = self.is_active(context)
        if backend.get_replica()[1] == 1:
            result = ops.cond(
                is_active,
                lambda: self._run_heads(examples, labels, context),
                create_inactive_result,
            )
        else:  # A reduction over replicas cannot be inside a branch.
            results = self._run_heads(examples, labels, context), create_inactive_result()
            result = keras.tree.map_structure(lambda a, b: ops.where(is_active, a, b), *results)
        for variable, value in zip(state, result.state, strict=True):
            variable.assign(value)
        return result

    def combine_gradients(
        self, example_gradients: Tensor, result: GuidanceResult, context: StepContext
    ) -> Tensor:
        """Adds the heads' gradient to the generated rows of the discriminator's."""
        real, generated = deinterleave_rows(example_gradients)
        norm, feature_norm = (
            ops.sqrt(backend.sum_replicas(backend.compute_squared_norm([gradients])))
            for gradients in (generated, result.generated_gradients)
        )
        step_count = ops.maximum(ops.cast(context.step, "float32"), 1.0)
        trained_fraction = context.progress * self.heads.update_count / step_count
        elapsed_fraction = ops.maximum(context.progress - self.start, trained_fraction)
        ramp = ops.minimum(elapsed_fraction / _RAMP_FRACTION, 1.0)
        factor = self.weight * ramp * norm / ops.maximum(feature_norm, 1e-20)
        return interleave_rows(real, generated + factor * result.generated_gradients)


def create_guidance(
    heads: FeatureHeads, options: ObjectiveOptions, value_range: Any, policy: str | None
) -> FeatureGuidance | None:
    """Loads the backbone, and reports whether training uses it. Returns `None` if it cannot."""
    repository = pretrained.REPOSITORIES[WEIGHTS_NAME]
    dtype = "bfloat16" if policy == "mixed_bfloat16" else "float32"
    try:
        backbone = load_backbone(heads.input_size, value_range, dtype)
    except pretrained.WeightsUnavailableError:
        log_message(
            f"Training without feature heads: {repository} is not cached and could not be "
            "downloaded. Photos will improve more slowly."
        )
        return None
    log_message(f"Training with feature heads on {repository}.")
    return FeatureGuidance(heads, backbone, options.feature_start, options.feature_weight)
