"""One update of the networks: gradients, optimizers, and the state that adapts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from migan_keras.augmentation import adapt_probability
from migan_keras.backend import backend
from migan_keras.backend.step_context import StepContext
from migan_keras.backend.variables import create_restore_point
from migan_keras.training import metrics
from migan_keras.training.feature_guidance import FeatureGuidance, GuidanceResult
from migan_keras.training.gradients import BackwardPlan, ForwardFunctions, GradientComputation
from migan_keras.training.objective import Objective
from migan_keras.training.optimizer_group import OptimizerGroup
from migan_keras.training.options import TrainingOptions
from migan_keras.training.state import TrainingState
from migan_keras.utils.rows import deinterleave_rows
from migan_keras.utils.schedules import get_scheduled_value

Tensor = Any


class UpdateResult(NamedTuple):
    logits: Tensor
    logs: dict[str, Tensor]
    is_finite: Tensor


@dataclasses.dataclass(frozen=True)
class TrainingStep:
    """The parts of a compiled model that an update uses.

    Args:
        weights: The trainable weights, by network name.
        statistics: The networks' non-trainable weights.
        objective: The loss, penalties and augmentation.
        optimizer: The networks' optimizers.
        state: The step counter, loss scale and augmentation probability.
        options: The model's options.
        plan: The shortcuts that the backward pass may take.
        compile_update: Decorates a function that updates weights; see `configure_compiler`.
        guidance: The feature heads, if the model has them and their backbone is available.
    """

    weights: dict[str, list[Any]]
    statistics: list[Any]
    objective: Objective
    optimizer: OptimizerGroup
    state: TrainingState
    options: TrainingOptions
    plan: BackwardPlan
    compile_update: Callable[[Callable[..., Any]], Callable[..., Any]]
    guidance: FeatureGuidance | None = None

    def augment_inputs(self, examples: Tensor, context: StepContext) -> Tensor:
        """Applies augmentation and instance noise to interleaved real and generated examples."""
        context = context.create_pair_context()
        if augmentation := self.objective.augmentation:
            probability = self.state.augmentation_probability
            probability = probability if augmentation.is_adaptive else augmentation.probability
            examples = augmentation.augment_examples(examples, probability, context)
        if self.options.instance_noise:
            deviation = get_scheduled_value(self.options.instance_noise, context.progress)
            examples = examples + deviation * context.draw_normal(*examples.shape[1:])
        return examples

    def update_networks(
        self, forward: ForwardFunctions, context: StepContext, discriminator_only: bool = False
    ) -> UpdateResult:
        """Runs one simultaneous update. If any gradient is NaN or infinite, nothing changes."""
        penalties = self.objective.penalties
        penalty_variables = [variable for penalty in penalties for variable in penalty.variables]
        restore_unless = create_restore_point(self.statistics + penalty_variables)
        names = ["discriminator"] if discriminator_only else self.weights
        loss_scale = ops.copy(self.state.loss_scale) if context.uses_float16 else ops.ones(())
        result = GradientComputation(
            forward,
            {name: self.weights[name] for name in names},
            self.objective,
            self.plan,
            context,
            loss_scale,
            None if discriminator_only else self.guidance,
        ).compute_gradients()

        logs = metrics.compute_loss_logs(self.objective.loss, result.logits, context)
        if penalties:
            logs["d_penalty"] = backend.sum_replicas(result.penalty)
        logs, is_finite = self.compile_update(self._apply_gradients)(result.gradients, logs)
        if self.options.feature_heads:
            logs["feature_bound_bits"] = self._update_heads(result.guidance, is_finite, context)

        logits = context.logit_layout.select_generator_positions(result.logits)
        for penalty in penalties:
            penalty.update_state(*deinterleave_rows(logits), context)
        restore_unless(is_finite)
        if context.uses_float16:
            self.state.adapt_loss_scale(is_finite)
        if self.objective.augmentation:
            self._adapt_augmentation(result.logits, is_finite, context)
        return UpdateResult(result.logits, logs, is_finite)

    def _apply_gradients(
        self, gradients: dict[str, list[Tensor]], logs: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Adds the gradient norms to `logs`, and applies the gradients if all of it is finite."""
        logs = dict(logs)
        for name, group in gradients.items():
            squared_norm = backend.compute_squared_norm(group)
            # With several replicas, this is the root mean square of their own batches' norms.
            squared_norm = backend.sum_replicas(squared_norm) * backend.get_replica()[1]
            logs[f"{name}_gradient"] = ops.sqrt(squared_norm)
        is_finite = ops.isfinite(sum(logs[name] for name in logs if name in metrics.GUARDED_LOGS))
        schedule = self.options.learning_rate_factor
        factor = get_scheduled_value(schedule, self.state.compute_progress())
        for name, group in gradients.items():
            self.optimizer.update_network(name, group, self.weights[name], is_finite, factor)
        return logs, is_finite

    def _update_heads(
        self, result: GuidanceResult | None, is_finite: Tensor, context: StepContext
    ) -> Tensor:
        """Applies the feature heads' gradients once they are active, and returns their bound."""
        if not (result and self.guidance):
            return ops.zeros(())
        self.optimizer.update_network(
            "feature_heads",
            result.head_gradients,
            self.guidance.heads.trainable_weights,
            ops.logical_and(is_finite, self.guidance.is_active(context)),
            get_scheduled_value(self.options.learning_rate_factor, context.progress),
        )
        return result.bound_bits

    def _adapt_augmentation(self, logits: Tensor, is_finite: Tensor, context: StepContext) -> None:
        augmentation, probability = self.objective.augmentation, self.state.augmentation_probability
        if augmentation and not augmentation.is_adaptive:
            probability.assign(ops.convert_to_tensor(augmentation.probability, "float32"))
            return
        # The last head depends on x alone.
        real_logits = deinterleave_rows(
            metrics.compute_centred_logits(self.objective.loss, logits, -1, context)
        )[0]
        real_sign = context.compute_mean(ops.sign(real_logits))
        example_count = ops.where(is_finite, context.global_batch_size, 0.0)
        probability.assign(adapt_probability(probability, real_sign, example_count))
