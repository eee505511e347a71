"""Adversarially learned inference: a GAN on (example, latent) pairs, with an encoder."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from migan_keras import networks
from migan_keras.backend.step_context import StepContext
from migan_keras.backend.variables import restore_unless
from migan_keras.models import inference
from migan_keras.models.adversarial_model import AdversarialModel, Batch
from migan_keras.models.inference import compute_squared_errors
from migan_keras.networks.adapters import NetworkAdapter
from migan_keras.utils.errors import InputError
from migan_keras.utils.logit_layout import LogitLayout
from migan_keras.utils.rows import concatenate_flattened, interleave_rows

Tensor = Any

# An unbounded exp(log sigma) overflows as soon as one update overshoots.
_LOG_SIGMA_RANGE = (-8.0, 2.0)


@keras.saving.register_keras_serializable("migan_keras")
class ALI(AdversarialModel):
    """Adversarially learned inference (Dumoulin et al. 2016). By default it minimises I[S;{x,z}].

    The logs split the lower bound by the chain rule: `bound_x_bits` concerns the samples, and
    `bound_z_given_x_bits` the encoder.

    Args:
        generator: As for `GAN`.
        encoder: x -> the mean and the log standard deviation of q(z|x), as two outputs or
            concatenated. If it returns only the mean, the model is a BiGAN (Donahue et al. 2016).
        discriminator: [x, z] -> the pair's logit, or patches or several outputs of them. A small
            marginal discriminator of x alone is then trained too, for the logs and `predict`.
            Exactly two logits mean [a(x), b(x, z)]: their sum is the pair's logit, and a(x) is the
            marginal one.
        pi: The prior probability of a generated pair.
        **options: As for `GAN`.

    Example:

    >>> architecture = mk.networks.Architecture(family="mlp", latent_dim=2, depth=2)
    >>> model = mk.ALI(
    ...     mk.networks.build_generator((3,), architecture),
    ...     mk.networks.build_encoder((3,), architecture),
    ...     mk.networks.build_joint_discriminator((3,), architecture),
    ... )
    >>> model.encode(np.zeros((5, 3))).shape
    (5, 2)
    """

    generator_network_names = ("generator", "encoder")

    def __init__(
        self,
        generator: keras.Model,
        encoder: keras.Model,
        discriminator: keras.Model,
        pi: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(generator, discriminator, pi, **options)
        shape, size = self.data_spec.shape, self.latent_dim
        class_count = len(self.data_spec.class_names)
        self.encoder_adapter = NetworkAdapter(encoder, "encoder", [shape], class_count)
        output_shapes = self.encoder_adapter.output_shapes
        if list(map(math.prod, output_shapes)) not in ([size], [2 * size], [size, size]):
            raise InputError(
                f"The generator takes {size} latents, so the encoder must return {size} values, or "
                f"{2 * size} for their means and log standard deviations. "
                f"Received: {output_shapes=}"
            )
        self.encoder = encoder
        self.marginal_discriminator = None
        output_sizes = self.adapt_discriminator([shape, (size,)])
        if sum(output_sizes) == 2:
            is_trained_against = self.options.marginal_to_generator
            layout = LogitLayout([[1], [1]], 1 + is_trained_against, not is_trained_against)
        elif self.options.marginal_to_generator:
            raise InputError(
                "marginal_to_generator needs a discriminator that returns [a(x), b(x, z)]."
            )
        else:
            self.marginal_discriminator = _build_marginal_discriminator(shape, class_count)
            self._marginal_adapter = NetworkAdapter(
                self.marginal_discriminator, "marginal discriminator", [shape], class_count
            )
            layout = LogitLayout([output_sizes, [1]])
        self.create_state(layout)

    def get_discriminators(self) -> list[keras.Model]:
        return [network for network in (self.discriminator, self.marginal_discriminator) if network]

    def _compute_posterior(
        self, x: Tensor, labels: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, Any]:
        """Returns the mean and the standard deviation of q(z|x), for `x` in network units."""
        outputs = self.run_network(self.encoder_adapter, [x, *labels], training)
        parameters = concatenate_flattened(outputs)
        if parameters.shape[1] == self.latent_dim:
            return parameters, 0.0
        mean, log_sigma = ops.split(parameters, 2, axis=1)
        return mean, ops.exp(ops.clip(log_sigma, *_LOG_SIGMA_RANGE))

    def build_discriminator_inputs(
        self, batch: Batch, context: StepContext, training: bool
    ) -> tuple[list[Tensor], Tensor]:
        real, labels = batch.examples, batch.labels
        z = context.draw_normal(self.latent_dim)
        (generated,) = self.run_network(self.generator_adapter, [z, *labels], training)
        mean, sigma = self._compute_posterior(real, labels, training)
        inferred = mean + sigma * context.draw_normal(self.latent_dim)
        loss = ops.zeros(())
        # A pass on the other network's outputs must not update batch norm's moving statistics.
        if training and (weight := self.options.reconstruction_weight):
            with restore_unless(False, self.generator.non_trainable_weights):
                (outputs,) = self.run_network(self.generator_adapter, [inferred, *labels], True)
            loss += weight * context.compute_partial_mean(compute_squared_errors(outputs, real))
        if training and (weight := self.options.latent_weight):
            with restore_unless(False, self.encoder.non_trainable_weights):
                outputs = self._compute_posterior(generated, labels, True)[0]
            loss += weight * context.compute_partial_mean(compute_squared_errors(outputs, z))
        return [interleave_rows(real, generated), interleave_rows(inferred, z)], loss

    def _run_discriminator(self, inputs: Sequence[Tensor], training: bool) -> list[Tensor]:
        """Returns the discriminator's logits, in the sizes that `adapt_discriminator` reports."""
        return self.run_network(self.discriminator_adapter, inputs, training)

    def compute_logits(
        self, inputs: Sequence[Tensor], labels: list[Tensor], training: bool
    ) -> Tensor:
        outputs = self._run_discriminator([*inputs, *labels], training)
        if self.marginal_discriminator:
            x = ops.stop_gradient(inputs[0])
            outputs += self.run_network(self._marginal_adapter, [x, *labels], training)
            return concatenate_flattened(outputs)
        marginal, conditional = ops.unstack(concatenate_flattened(outputs), axis=1)
        return ops.stack([marginal + conditional, marginal], axis=1)

    def compute_latent_mean(self, x: Tensor, *labels: Tensor) -> Tensor:
        """Returns the mean of q(z|x), for `x` in the data's own form."""
        return self._compute_posterior(self.data_spec.normalize_examples(x), labels, False)[0]

    def _compute_latent_parameters(self, x: Tensor, *labels: Tensor) -> Tensor:
        mean, sigma = self._compute_posterior(self.data_spec.normalize_examples(x), labels, False)
        return ops.stack([mean, sigma + ops.zeros_like(mean)], axis=1)

    def _compute_features(self, x: Tensor, *labels: Tensor) -> Tensor:
        last_layer = [layer for layer in self.encoder.layers if layer.weights][-1]
        trunk = keras.Model(self.encoder.inputs, last_layer.input)
        inputs = [self.data_spec.normalize_examples(x), *labels]
        outputs = trunk(self.encoder_adapter.convert_inputs(inputs), training=False)
        return ops.cast(keras.tree.flatten(outputs)[0], "float32")

    def infer_latents(self, arrays: list[Any]) -> np.ndarray:
        return self.run_inference(self.compute_latent_mean, arrays)

    def propose_latents(self, arrays: list[Any], seed: int | None) -> np.ndarray:
        return self.infer_latents(arrays)[:, None]

    def _map_examples(self, method: Callable[..., Tensor], x: Any, labels: Any) -> np.ndarray:
        run = functools.partial(self.run_inference, method)
        return inference.map_examples(run, x, labels, self.data_spec)

    def get_ema_encoder(self) -> keras.Model:
        """Returns the encoder that `encode` uses, as an ordinary, differentiable Keras model.

        Returns:
            An independent copy of `encoder` with the current EMA weights. Its input is in network
            units, which `data_spec.normalize_examples` produces.

        Example:

        >>> mk.from_preset("gaussians_ali").get_ema_encoder().output_shape
        (None, 4)
        """
        return self.copy_with_ema(self.encoder_adapter)

    def encode(
        self, x: Any, labels: Any = None, sample: bool = False, seed: int | None = None
    ) -> np.ndarray:
        """Applies the EMA encoder.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.
            sample: Whether to draw from q(z|x) instead of returning its mean.
            seed: Fixes that draw.

        Returns:
            An array of shape (examples, `latent_dim`).

        Example:

        >>> mk.from_preset("gaussians_ali").encode(np.zeros((3, 2))).shape
        (3, 2)
        """
        if not sample:
            return self._map_examples(self.compute_latent_mean, x, labels)
        mean, sigma = self._map_examples(self._compute_latent_parameters, x, labels).swapaxes(0, 1)
        return mean + sigma * np.random.default_rng(seed).standard_normal(mean.shape, np.float32)

    def features(self, x: Any, labels: Any = None) -> np.ndarray:
        """Computes the input of the encoder's last layer: usually a better embedding than z.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.

        Returns:
            An array of shape (examples, features).

        Example:

        >>> mk.from_preset("gaussians_ali").features(np.zeros((3, 2))).shape
        (3, 64)
        """
        if not hasattr(self.encoder, "inputs"):
            raise InputError("features needs a functional or Sequential encoder. Use encode.")
        features = self._map_examples(self._compute_features, x, labels)
        return features.reshape(len(features), -1)


def _build_marginal_discriminator(shape: tuple[int, ...], class_count: int) -> keras.Model:
    """Stored files hold this network's weights by position, so its layers must not change."""
    fields: dict[str, Any] = {"family": "fast", "width": 16, "max_width": 64, "hidden": 64}
    if len(shape) == 1:
        fields = {"family": "mlp", "width": 64, "depth": 2}
    architecture = networks.Architecture(**fields, spectral_gain=0)
    discriminator = networks.build_discriminator(shape, architecture, class_count)
    discriminator.name = "marginal_discriminator"
    return discriminator
