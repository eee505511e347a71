"""The base class of GAN and ALI: construction, training and saving. It defines `train_step`."""

import dataclasses
import functools
import inspect
import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from migan_keras.augmentation import mirror_images
from migan_keras.backend import backend, keras_internals
from migan_keras.backend.step_context import StepContext
from migan_keras.data import adapters
from migan_keras.data.spec import DataSpec
from migan_keras.data.summary import DataSummary
from migan_keras.losses import mutual_information
from migan_keras.models import (
    device_batches,
    fitting,
    preset_format,
    serialization,
)
from migan_keras.models import validation as model_validation
from migan_keras.models.anomaly_model import AnomalyModel
from migan_keras.networks.adapters import NetworkAdapter, infer_latent_dim, validate_network
from migan_keras.networks.feature_heads import FeatureHeads, select_input_size
from migan_keras.training import metrics as step_metrics
from migan_keras.training.feature_guidance import create_guidance
from migan_keras.training.gradients import BackwardPlan, ForwardFunctions
from migan_keras.training.moving_average import MovingAverage
from migan_keras.training.objective import create_objective, resolve_overrides
from migan_keras.training.optimizer_group import OptimizerGroup
from migan_keras.training.optimizers import resolve_optimizers
from migan_keras.training.options import TrainingOptions
from migan_keras.training.precision import override_dtype_policy, resolve_policy
from migan_keras.training.state import TrainingState
from migan_keras.training.step import TrainingStep
from migan_keras.utils.errors import InputError, create_unknown_name_error
from migan_keras.utils.logit_layout import LogitLayout

Tensor = Any


class Batch(NamedTuple):
    """Real examples in network units, and `[labels]` if the model is conditional."""

    examples: Tensor
    labels: list[Tensor]


class AdversarialModel(AnomalyModel):
    """A generator and a discriminator. See `GAN` for the arguments.

    A subclass implements `build_discriminator_inputs` and `compute_logits`, and calls
    `create_state` at the end of its constructor.
    """

    train_function: Any
    device_batches: Any = None
    steps_to_skip = 0
    lacks_statistics = False
    training_policy: str | None = None

    def __init__(
        self,
        generator: keras.Model,
        discriminator: keras.Model,
        pi: float = 0.5,
        *,
        classes: int | Sequence[str] = 0,
        latent_dim: int | None = None,
        schedule_steps: int = 10_000,
        batch_size: int = 32,
        seed: int | None = None,
        data_spec: DataSpec | None = None,
        recipe_text: str | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.pi, self.options = mutual_information.validate_pi(pi), TrainingOptions(**options)
        if schedule_steps < 1:
            raise InputError(f"schedule_steps must be at least 1. Received: {schedule_steps=}")
        validate_network(generator, "generator")
        self.latent_dim = latent_dim or infer_latent_dim(generator)
        self.generator, self.discriminator = generator, discriminator
        class_names = tuple(map(str, range(classes) if isinstance(classes, int) else classes))
        class_names = data_spec.class_names if data_spec else class_names
        self.generator_adapter = NetworkAdapter(
            generator, "generator", [(self.latent_dim,)], len(class_names)
        )
        model_validation.validate_generator_output(self.generator_adapter)
        self.data_spec = data_spec or model_validation.infer_data_spec(
            self.generator_adapter, class_names
        )
        model_validation.validate_image_options(self.options, self.data_spec)
        seed = random.getrandbits(30) if seed is None else seed % 2**30
        # Keras names a layer's weights after its first attribute, and stored files use "clock".
        self.clock = self.training_state = TrainingState(seed, schedule_steps)
        self.batch_size, self.recipe_text = batch_size, recipe_text

    def create_state(self, logit_layout: LogitLayout) -> None:
        """Creates the weights that depend on all of the networks."""
        self.logit_layout = logit_layout
        networks = [getattr(self, name) for name in self.generator_network_names]
        self.moving_average = MovingAverage(networks, self.options.ema_momentum, self.add_weight)
        # This is a weight so that every way of saving or copying weights keeps the data's scale.
        statistics = self.data_spec.encode_statistics()
        self.data_statistics = self.add_weight(
            statistics.shape, "zeros", trainable=False, autocast=False, name="data_statistics"
        )
        self.data_statistics.assign(statistics)
        self.feature_heads = None
        if self.options.feature_heads:
            size = select_input_size(self.data_spec.shape, self.options.feature_image_size)
            self.feature_heads = FeatureHeads(size, len(self.data_spec.class_names))
        self.compile_settings = serialization.CompileSettings()
        self.compiled_function_cache: dict[str, Any] = {}
        keras_internals.disable_automatic_build(self)

    def adapt_discriminator(self, input_shapes: list[tuple[int, ...]]) -> list[int]:
        """Validates the discriminator, and returns the number of logits in each of its outputs."""
        class_count = len(self.data_spec.class_names)
        adapter = NetworkAdapter(self.discriminator, "discriminator", input_shapes, class_count)
        adapter.convert_outputs_to_logits()
        self.discriminator_adapter = adapter
        return [math.prod(shape) for shape in adapter.output_shapes]

    # Training

    def build_discriminator_inputs(
        self, batch: Batch, context: StepContext, training: bool
    ) -> tuple[list[Tensor], Tensor]:
        """Returns the discriminator's interleaved inputs, x first, and any auxiliary loss."""
        raise NotImplementedError

    def train_step(self, data: Any) -> dict[str, Tensor]:
        """Updates every network on one batch. The signature is the same on both backends.

        Args:
            data: A batch: `x`, `(x,)` or `(x, labels)`.

        Returns:
            The logs, by name.
        """
        batch = self._convert_batch(data)
        context = self._create_context(ops.shape(batch.examples)[0], training=True)
        if self.options.mirror:
            batch = batch._replace(examples=mirror_images(batch.examples, context))
        step, forward = self._training_step, self._create_forward_functions(batch, context)

        updates = [
            step.update_networks(forward, context, discriminator_only=True)
            for _ in range(self.options.discriminator_steps - 1)
        ]
        update = step.update_networks(forward, context)
        step.compile_update(self.moving_average.update_averages)(context.step)
        self.training_state.increment_step(update.is_finite)

        metrics = self.step_metrics
        weight = context.global_batch_size * ops.cast(update.is_finite, "float32")
        metrics.train_means.update_state(update.logs, weight)
        are_finite = ops.stack([each.is_finite for each in (*updates, update)])
        metrics.skipped_steps.update_state(ops.all(are_finite))
        metrics.update_compiled(update.logits, context)
        logs = step_metrics.collect_results(
            [metrics.train_means, metrics.skipped_steps, *metrics.compiled, *self._list_metrics()]
        )
        count = ops.cast(self.training_state.nonfinite_step_count, "float32")
        return logs | {"nonfinite_step_count": count}

    def test_step(self, data: Any) -> dict[str, Tensor]:
        """Computes the losses on one batch, without noise or augmentation; see `train_step`."""
        batch, metrics = self._convert_batch(data), self.step_metrics
        step = -1 - ops.cast(metrics.test_means.count, "int32")
        context = self._create_context(ops.shape(batch.examples)[0], training=False, step=step)
        inputs = self.build_discriminator_inputs(batch, context, training=False)[0]
        logits = self.compute_logits(inputs, [ops.repeat(y, 2) for y in batch.labels], False)
        logs = step_metrics.compute_loss_logs(self.objective.loss, logits, context)
        metrics.test_means.update_state(logs, context.global_batch_size)
        metrics.update_compiled(logits, context)
        layer_metrics = self._list_metrics(include_own=False)
        return step_metrics.collect_results([metrics.test_means, *metrics.compiled, *layer_metrics])

    def _convert_batch(self, data: Any) -> Batch:
        x, y = adapters.unpack_batch(data)
        labels = []
        if self.data_spec.class_names:
            y = ops.argmax(y, axis=1) if len(y.shape) == 2 and y.shape[1] != 1 else y
            labels = [ops.cast(ops.reshape(y, (-1,)), "int32")]
        return Batch(self.data_spec.normalize_examples(x), labels)

    def _create_context(self, batch_size: Tensor, training: bool, step: Any = None) -> StepContext:
        state = self.training_state
        return StepContext(
            batch_size,
            seed=state.seed,
            step=ops.copy(state.step) if step is None else step,
            progress=state.compute_progress(),
            pi=self.pi,
            has_encoder="encoder" in self.generator_network_names,
            training=training,
            uses_float16=self.uses_float16,
            logit_layout=self.logit_layout,
        )

    def _create_forward_functions(self, batch: Batch, context: StepContext) -> ForwardFunctions:
        def sum_layer_losses(*names: str) -> Tensor:
            losses = (loss for name in names for loss in getattr(self, name).losses)
            total = sum((ops.sum(ops.cast(loss, "float32")) for loss in losses), ops.zeros(()))
            return total / backend.get_replica()[1]

        def build_inputs() -> tuple[list[Tensor], Tensor]:
            (x, *others), loss = self.build_discriminator_inputs(batch, context, training=True)
            inputs = [self._training_step.augment_inputs(x, context), *others]
            return inputs, loss + sum_layer_losses(*self.generator_network_names)

        pair_labels = [ops.repeat(labels, 2) for labels in batch.labels]
        return ForwardFunctions(
            build_inputs,
            functools.partial(self.compute_logits, labels=pair_labels, training=True),
            functools.partial(self.compute_logits, labels=batch.labels, training=True),
            functools.partial(sum_layer_losses, "discriminator"),
            pair_labels,
        )

    def run_network(
        self, adapter: NetworkAdapter, inputs: Sequence[Tensor], training: bool
    ) -> list[Tensor]:
        """Returns a network's outputs. In training, it computes in the compiled precision."""
        layers = keras_internals.list_layers(adapter.network)
        with override_dtype_policy(self.training_policy if training else None, layers):
            return adapter(inputs, training)

    def _group_trainable_weights(self) -> dict[str, list[Any]]:
        weights = {n: getattr(self, n).trainable_weights for n in self.generator_network_names}
        networks = self.get_discriminators()
        return weights | {"discriminator": [w for n in networks for w in n.trainable_weights]}

    def _list_metrics(self, include_own: bool = True) -> list[Any]:
        """Returns the metrics of the networks' layers and, optionally, a subclass's own."""
        layers = keras_internals.list_layers(*self.get_networks()) + [self] * include_own
        metrics = (m for layer in layers for m in keras_internals.list_own_metrics(layer))
        return list({id(metric): metric for metric in metrics}.values())

    @property
    def metrics(self) -> list[Any]:
        return (self.step_metrics.list_metrics() if self.compiled else []) + self._list_metrics()

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns, apart from the layers' own metrics."""
        return self.step_metrics.list_evaluation_names() if self.compiled else []

    # Compiling

    def compile(
        self,
        generator_optimizer: Any = None,
        discriminator_optimizer: Any = None,
        encoder_optimizer: Any = None,
        *,
        loss: Any = None,
        penalties: Any = None,
        augmentation: Any = None,
        metrics: Any = None,
        precision: str | None = None,
        jit_compile: bool | str = "auto",
        steps_per_execution: int | str = "auto",
        run_eagerly: bool = False,
        **kwargs: Any,
    ) -> None:
        """Sets the optimizers, the objective, and how the step is run.

        Where `loss`, `penalties` or `augmentation` is `None`, the model keeps its current one.

        Args:
            generator_optimizer: A Keras optimizer or its name. By default, Adam at 2e-4.
            discriminator_optimizer: The same for the discriminator.
            encoder_optimizer: ALI only. By default, a copy of the generator's.
            loss: `"mutual_information"`, `"hinge"`, `"wasserstein"`, `"least_squares"`,
                `"relativistic"`, or an `mk.losses.AdversarialLoss`.
            penalties: A list of `mk.penalties.Penalty` objects. It replaces all current ones,
                including those from options such as `r1`.
            augmentation: An `mk.Augmentation`; a layer or function to apply to every example;
                `True` for the built-in one; or `False` for none.
            metrics: Keras metrics of the discriminator as a binary classifier. `y_true` is 1 for
                real and 0 for generated, and `y_pred` is the probability of real.
            precision: Trains float32 layers in `"mixed_bfloat16"` or `"mixed_float16"`. `"auto"`
                selects bfloat16 where it is faster. `None` keeps each layer's own policy.
            jit_compile: Whether XLA compiles the whole step. `"auto"` does on a GPU and on JAX.
                On TensorFlow's CPU, it compiles the updates and leaves the networks to oneDNN.
            steps_per_execution: Steps between callbacks. `"auto"` selects many, unless one of your
                callbacks acts on batches.
            run_eagerly: Whether to skip tracing, for debugging.
            **kwargs: Raises `InputError`, with the closest valid name.

        Example:

        >>> model = mk.from_recipe("gaussians_gan")
        >>> model.compile("adam", "adam", loss="hinge", metrics=["accuracy"])
        """
        for name in kwargs:
            valid_names = list(inspect.signature(AdversarialModel.compile).parameters)[1:-1]
            raise create_unknown_name_error("argument of compile", name, valid_names)
        overrides = resolve_overrides(self.options, loss, penalties, augmentation)
        overrides = self.compile_settings.overrides | overrides
        objective = create_objective(self.options, **overrides)
        spec, position_count = self.data_spec, self.logit_layout.generator_position_count
        objective.build(self.pi, spec.shape, spec.network_range, position_count)
        optimizers = resolve_optimizers(
            generator_optimizer,
            discriminator_optimizer,
            encoder_optimizer,
            has_encoder="encoder" in self.generator_network_names,
            has_feature_heads=self.feature_heads is not None,
        )
        weights, heads = self._group_trainable_weights(), self.feature_heads
        head_weights = {"feature_heads": heads.trainable_weights} if heads else {}
        optimizer = OptimizerGroup(optimizers, weights | head_weights, lambda: objective.variables)
        layers = keras_internals.list_layers(*self.get_networks())
        self.training_policy = resolve_policy(precision, self.generator, self.batch_size)
        dtypes = {layer.compute_dtype for layer in layers}
        self.uses_float16 = self.training_policy == "mixed_float16" or "float16" in dtypes
        log_names = ["d_penalty"] * bool(objective.penalties) + [f"{n}_gradient" for n in weights]
        log_names += ["feature_bound_bits"] * bool(heads)
        compiled_metrics = step_metrics.create_compiled_metrics(metrics)
        self.step_metrics = step_metrics.StepMetrics(
            objective.loss, self._create_context, log_names, compiled_metrics
        )
        layers += objective.augmentation.layers if objective.augmentation else []
        supports_jit = all(layer.supports_jit for layer in layers)
        super().compile(
            optimizer,
            jit_compile=jit_compile if supports_jit or jit_compile != "auto" else False,
            steps_per_execution=1 if steps_per_execution == "auto" else steps_per_execution,
            run_eagerly=run_eagerly,
        )
        self.objective, self.loss = objective, objective.loss
        self.compile_settings = serialization.CompileSettings(
            overrides, precision, jit_compile, steps_per_execution, run_eagerly
        )
        self._training_step = TrainingStep(
            weights,
            [w for n in (*self.get_networks(), heads) if n for w in n.non_trainable_weights],
            objective,
            optimizer,
            self.training_state,
            self.options,
            BackwardPlan(),
            backend.configure_compiler(self, layers if jit_compile == "auto" else []),
        )
        self._compiled_weight_ids = frozenset(map(id, self.trainable_weights))
        self._traced_weight_ids = self._compiled_weight_ids
        self.compiled_function_cache = {}

    def override_objective(self, **components: Any) -> None:
        """Stores the `loss`, `penalties` or `augmentation` that every later `compile` uses."""
        overrides = self.compile_settings.overrides | resolve_overrides(self.options, **components)
        self.compile_settings = dataclasses.replace(self.compile_settings, overrides=overrides)

    def _validate_trainable(self) -> None:
        """Validates the `trainable` flags, and discards a step that was traced with other flags."""
        weight_ids = frozenset(map(id, self.trainable_weights))
        model_validation.validate_trainable(self, weight_ids <= self._compiled_weight_ids)
        if weight_ids != self._traced_weight_ids:
            self._traced_weight_ids, self.compiled_function_cache = weight_ids, {}
            self.train_function = None

    def _plan_backward(self) -> BackwardPlan:
        is_independent = self.discriminator_adapter.is_batch_independent()
        is_regularized = any(penalty.interval == 1 for penalty in self.objective.penalties)
        is_shared = (
            is_independent
            and not (is_regularized or self.discriminator.losses)
            and not self.logit_layout.has_shared_trunk
            and self.loss.supports_shared_backward(self.logit_layout.generator_position_count)
        )
        return BackwardPlan(is_independent, is_shared)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:
            return
        if "state" in inspect.signature(self.train_step).parameters:
            raise InputError("Define train_step(self, data), on JAX too, and assign to variables.")
        self._validate_trainable()
        guidance = self._training_step.guidance
        if self.feature_heads and not guidance:
            value_range, policy = self.data_spec.network_range, self.training_policy
            guidance = create_guidance(self.feature_heads, self.options, value_range, policy)
        self._training_step = dataclasses.replace(
            self._training_step,
            guidance=guidance,
            weights=self._group_trainable_weights(),
            plan=self._plan_backward(),
        )
        backend.make_step_function(self, "train", super().make_train_function)
        self.train_function = device_batches.create_train_function(self)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            backend.make_step_function(self, "test", super().make_test_function)

    # Fitting

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Validates the data, and trains. Other arguments are those of `keras.Model.fit`.

        Args:
            x: An array of examples, or a batched `tf.data.Dataset`, `PyDataset` or generator.
            y: A conditional model's labels. An unconditional model ignores them.
            validation_split: The fraction to hold out: by content or, unless `shuffle`, the last.

        Returns:
            A `keras.callbacks.History`.

        Example:

        >>> model = mk.from_recipe("gaussians_gan")
        >>> history = model.fit(mk.load_data("gaussians"), epochs=10)  # doctest: +SKIP
        """
        keras_internals.validate_compiled(self, "fit")
        adapters.reject_sample_weights(class_weight, sample_weight)
        self._validate_trainable()
        return fitting.run_fit(
            self,
            super().fit,
            x,
            y,
            batch_size=batch_size,
            epochs=epochs,
            verbose=verbose,
            callbacks=callbacks,
            validation_split=validation_split,
            validation_data=validation_data,
            shuffle=shuffle,
            initial_epoch=initial_epoch,
            steps_per_epoch=steps_per_epoch,
            **kwargs,
        )

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Computes the logs on `x`, without noise or augmentation.

        Args:
            x: The examples, as for `fit`.
            y: A conditional model's labels.
            **kwargs: As for `keras.Model.evaluate`. `return_dict=True` returns every log.

        Returns:
            The lower bound in bits (three values for ALI) or, under a loss that has no metrics of
            its own, `d_loss` and `g_loss`. Any compiled metrics follow.

        Example:

        >>> bits = mk.from_preset("mnist_gan").evaluate(images)  # doctest: +SKIP
        """
        keras_internals.validate_compiled(self, "evaluate")
        adapters.reject_sample_weights(sample_weight)
        keras_evaluate = functools.partial(super().evaluate, verbose=verbose)
        return fitting.run_evaluate(self, keras_evaluate, x, y, batch_size, **kwargs)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        logs = super().test_on_batch(x, y, sample_weight, return_dict=True)
        return logs if return_dict else fitting.flatten_logs(self, logs)

    def resume_at(self, epoch: int, step_count: int) -> None:
        """Makes the starting `fit` resume `step_count` steps into `epoch`; for callbacks."""
        fitting.skip_to_position(self, epoch, step_count)

    def set_data_spec(self, spec: DataSpec) -> None:
        """Replaces the spec, and discards the compiled functions that hold it as constants."""
        self.data_statistics.assign(spec.encode_statistics())
        if spec == self.data_spec:
            return
        self.data_spec, self.compiled_function_cache = spec, {}
        self.test_function = self.predict_function = self.anomaly_calibration = None
        if self.train_function is not None:  # A callback may load weights after `fit` has begun.
            self.make_train_function(force=True)

    def adapt_data_spec(self, summary: DataSummary) -> None:
        """Takes the data's range, scale and class frequencies from the first `fit`."""
        spec = self.data_spec.adapt_to(summary)
        model_validation.validate_vector_range(self.generator_adapter, spec, summary)
        self.set_data_spec(spec)
        self.lacks_statistics = False

    # Saving

    def save_preset(
        self, folder: Any, half_precision: bool = False, overwrite: bool = False
    ) -> None:
        """Writes the two files from which `from_preset` loads this model, on any machine.

        Args:
            folder: The directory for `preset.json` and `weights.npz`.
            half_precision: Whether to store kernels as float16, at half the size.
            overwrite: Whether an existing preset may be replaced.

        Example:

        >>> mk.from_preset("gaussians_ali").save_preset("my_preset")  # doctest: +SKIP
        """
        preset_format.save_preset(self, folder, half_precision, overwrite)

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """Writes a `.keras` file, as `keras.Model.save` does."""
        serialization.validate_model_path(filepath)
        super().save(filepath, *args, **kwargs)

    def load_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """Loads weights, as `keras.Model.load_weights` does, including the data's scale."""
        serialization.load_configured_statistics(self, filepath)
        super().load_weights(filepath, *args, **kwargs)

    def set_weights(self, weights: list[np.ndarray]) -> None:
        super().set_weights(weights)
        self.anomaly_calibration = None
        serialization.restore_data_spec(self, self.data_statistics.numpy())

    def save_own_variables(self, store: Any) -> None:
        serialization.save_variables(self, store)

    def load_own_variables(self, store: Any) -> None:
        serialization.load_variables(self, store)

    def get_objective_identity(self) -> dict[str, Any]:
        """Returns JSON data that identifies the components that `compile` was given."""
        return serialization.describe_components(self.compile_settings.overrides)

    def get_config(self) -> dict[str, Any]:
        return serialization.create_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        names = (*cls.generator_network_names, "discriminator")
        return cls(**serialization.parse_config(config, names, custom_objects))

    def get_compile_config(self) -> dict[str, Any]:
        return serialization.create_compile_config(self) if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
