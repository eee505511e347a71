"""An ALI whose discriminator also predicts the class, learnt from a few labels."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from migan_keras.backend import backend
from migan_keras.backend.step_context import StepContext
from migan_keras.data import adapters
from migan_keras.data.summary import DataSummary
from migan_keras.models.ali import ALI
from migan_keras.models.partial_labels import PartialLabelPipeline
from migan_keras.networks.adapters import NetworkAdapter
from migan_keras.training.class_objective import (
    GROUP_SIZE,
    LABELLED_COUNT,
    ClassifierOptions,
    ClassObjective,
    SemiSupervisedOptions,
)
from migan_keras.training.gradients import ForwardFunctions
from migan_keras.training.metrics import RunningMeans
from migan_keras.utils.errors import InputError

Tensor = Any


class _GroupedBatch(NamedTuple):
    """The fields of a `Batch`, and the groups of the classification loss with their labels."""

    examples: Tensor
    labels: list[Tensor]
    groups: Tensor
    class_indices: Tensor


@keras.saving.register_keras_serializable("migan_keras")
class SemiSupervisedALI(ALI):
    """An ALI that learns a classifier from partly labelled data (Dumoulin et al. 2016, 4.3).

    The discriminator has a logit for each of K classes. "Generated" is class K + 1, whose logit is
    fixed, so the log-sum-exp of the K logits is the adversarial logit (Salimans et al. 2016). They
    are also trained on the labels and on confident pseudo-labels. No network takes labels, so
    `sample`, `encode` and the other methods are those of an unconditional `ALI`.

    Args:
        generator: As for `ALI`.
        encoder: As for `ALI`.
        discriminator: [x, z] -> K class logits, without a softmax. Or two outputs: K class logits
            that depend on x alone, and b(x, z), one logit that is added for the pair.
        pi: The prior probability of a generated pair.
        classes: The number of classes, or their names.
        **options: As for `ALI`, and the fields of a recipe's `[classifier]` table.

    Attributes:
        class_names: The name of each column of `classify`.

    Example:

    >>> architecture = mk.networks.Architecture(family="mlp", latent_dim=2, depth=2)
    >>> x, z = keras.Input((3,)), keras.Input((2,))
    >>> hidden = keras.layers.Dense(16, "relu")(keras.layers.Concatenate()([x, z]))
    >>> model = mk.SemiSupervisedALI(
    ...     mk.networks.build_generator((3,), architecture),
    ...     mk.networks.build_encoder((3,), architecture),
    ...     keras.Model([x, z], keras.layers.Dense(2)(hidden)),
    ...     classes=["cat", "dog"],
    ... )
    >>> model.class_names
    ('cat', 'dog')
    """

    pipeline_class = PartialLabelPipeline
    options: SemiSupervisedOptions

    def __init__(
        self,
        generator: keras.Model,
        encoder: keras.Model,
        discriminator: keras.Model,
        pi: float = 0.5,
        *,
        classes: int | Sequence[str] = 0,
        **options: Any,
    ) -> None:
        names = tuple(map(str, classes if isinstance(classes, Iterable) else range(classes)))
        if len(names) < 2 or len(set(names) - {""}) < len(names):
            raise InputError(
                "classes must be a number of at least 2, or as many distinct, non-empty names. "
                f"Received: {classes=}"
            )
        fields = {k: options.pop(k) for k in ClassifierOptions.model_fields if k in options}
        super().__init__(generator, encoder, discriminator, pi, **options)
        if (logit_count := self.discriminator_adapter.output_shapes[0][0]) != len(names):
            raise InputError(
                f"The discriminator must return a logit for each of the {len(names)} classes. End "
                f"it with Dense({len(names)}). Received: {logit_count=}"
            )
        self.class_names = names
        self.options = SemiSupervisedOptions(**dict(self.options), **fields)
        uniform = keras.initializers.Constant(1 / len(names))
        self.label_frequencies, self.predicted_frequencies = (
            self.add_weight((len(names),), uniform, trainable=False, autocast=False, name=name)
            for name in ("label_frequencies", "predicted_frequencies")
        )
        self.class_means = RunningMeans(["class_loss", "pseudo_label_fraction"], "class_means")
        self.class_accuracy = RunningMeans(["class_accuracy"], "class_accuracy")

    def adapt_discriminator(self, input_shapes: list[tuple[int, ...]]) -> list[int]:
        adapter = NetworkAdapter(self.discriminator, "discriminator", input_shapes, 0)
        class_shape, *other_shapes = output_shapes = adapter.output_shapes
        if len(class_shape) != 1 or list(map(math.prod, other_shapes)) not in ([], [1]):
            raise InputError(
                "The discriminator must return a vector of class logits, and may return one "
                f"further logit for the pair as a second output. Received: {output_shapes=}"
            )
        if any(adapter.find_bounded_outputs(0, 1)):
            raise InputError(
                "The discriminator must return logits, since their sum tells real from generated. "
                "Remove its final softmax or sigmoid."
            )
        self.discriminator_adapter = adapter
        return [1] * len(output_shapes)

    def _run_discriminator(self, inputs: Sequence[Tensor], training: bool) -> list[Tensor]:
        class_logits, *pair_logits = super()._run_discriminator(inputs, training)
        # The offset makes the logit 0 where all class logits are 0, as at initialization.
        logits = ops.logsumexp(class_logits, axis=1, keepdims=True)
        return [logits - math.log(class_logits.shape[1]), *pair_logits]

    def _compute_class_logits(self, x: Tensor, training: bool) -> Tensor:
        """Returns the class logits of `x`, which is in network units."""
        if len(self.discriminator_adapter.output_shapes) == 1:
            z = ops.stop_gradient(self._compute_posterior(x, [], training=False)[0])
        else:
            z = ops.zeros((ops.shape(x)[0], self.latent_dim))
        return self.run_network(self.discriminator_adapter, [x, z], training)[0]

    # Training

    def _group_rows(self, data: Any) -> _GroupedBatch:
        x, y = adapters.unpack_batch(data)
        examples = self.data_spec.normalize_examples(x)
        groups = ops.reshape(examples, (-1, GROUP_SIZE, *examples.shape[1:]))
        class_indices = ops.reshape(y, (-1, GROUP_SIZE))
        return _GroupedBatch(groups[:, LABELLED_COUNT], [], groups, class_indices)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        """Updates every network on `(examples, class_indices)`, in groups as `fit` makes them."""
        logs = super().train_step(self._group_rows(data))
        del logs["class_accuracy"]  # Only `test_step` measures it.
        return logs

    def _convert_batch(self, data: Any) -> Any:
        return data if isinstance(data, _GroupedBatch) else super()._convert_batch(data)

    def _create_class_objective(self, context: StepContext) -> ClassObjective:
        return ClassObjective(
            self._compute_class_logits,
            self.options,
            self.label_frequencies,
            self.predicted_frequencies,
            self.data_spec.network_range,
            self._training_step.compile_update,
            context,
        )

    def _create_forward_functions(self, batch: Any, context: StepContext) -> ForwardFunctions:
        objective = self._create_class_objective(context)
        groups, targets, fraction = objective.prepare_batch(batch.groups, batch.class_indices)

        def compute_class_loss() -> Tensor:
            loss = objective.compute_loss(groups, targets)
            total = backend.sum_replicas(ops.stop_gradient(loss))
            self.class_means.update_state(
                {"class_loss": total, "pseudo_label_fraction": fraction},
                ops.cast(ops.isfinite(total), "float32"),
            )
            return self.options.label_weight * loss

        forward = super()._create_forward_functions(batch, context)
        return dataclasses.replace(forward, compute_class_loss=compute_class_loss)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        """Adds `class_accuracy`, over the labelled examples, if `data` has labels."""
        logs, (x, y) = super().test_step(data), adapters.unpack_batch(data)
        if y is None:
            return logs
        probabilities = self._compute_class_probabilities(x)
        targets = ops.one_hot(ops.reshape(y, (-1,)), len(self.class_names), dtype="float32")
        predictions = ops.one_hot(ops.argmax(probabilities, axis=1), len(self.class_names))
        label_count = backend.sum_replicas(ops.sum(targets))
        correct_count = backend.sum_replicas(ops.sum(targets * ops.cast(predictions, "float32")))
        accuracy = {"class_accuracy": correct_count / label_count}
        self.class_accuracy.update_state(accuracy, label_count)
        return logs | self.class_accuracy.result()

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Runs one step on examples and their labels, of which at least one must not be -1."""
        batch = self.pipeline_class(self).create_batch(x, y)
        return super().train_on_batch(*batch, *args, **kwargs)

    def adapt_data_spec(self, summary: DataSummary) -> None:
        summary = copy.copy(summary)
        summary.class_counts = summary.class_counts[:0]  # The spec of the networks has no classes.
        super().adapt_data_spec(summary)

    # Inference

    def _compute_class_probabilities(self, x: Tensor) -> Tensor:
        return ops.softmax(self._compute_class_logits(self.data_spec.normalize_examples(x), False))

    def classify(self, x: Any) -> np.ndarray:
        """Predicts the class of each example, given that it is real.

        Args:
            x: Examples, as for `encode`.

        Returns:
            Probabilities of shape (examples, classes), in the order of `class_names`.

        Example:

        >>> model.classify(images).argmax(axis=1)  # doctest: +SKIP
        """
        return self._map_examples(self._compute_class_probabilities, x, None)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"classes": list(self.class_names)}
