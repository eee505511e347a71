"""The methods that apply the networks of a GAN or an ALI outside training."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from migan_keras.backend import backend, keras_internals
from migan_keras.data import validation
from migan_keras.data.spec import DataSpec
from migan_keras.losses import mutual_information
from migan_keras.models import inference, interpolation, projection
from migan_keras.networks.adapters import NetworkAdapter
from migan_keras.training.moving_average import MovingAverage
from migan_keras.training.state import TrainingState
from migan_keras.utils.errors import InputError
from migan_keras.utils.logit_layout import LogitLayout

Tensor = Any


class InferenceModel(keras.Model):
    """A base class of `AdversarialModel`, whose constructor sets the attributes below."""

    generator_network_names: tuple[str, ...] = ("generator",)
    pi: float
    latent_dim: int
    data_spec: DataSpec
    discriminator: keras.Model
    generator_adapter: NetworkAdapter
    logit_layout: LogitLayout
    moving_average: MovingAverage
    training_state: TrainingState
    compiled_function_cache: dict[str, Any]

    @property
    def step(self) -> int:
        """The number of batches that the model has trained on."""
        return int(self.training_state.step.numpy())

    def get_discriminators(self) -> list[keras.Model]:
        """Returns the networks that the discriminator's optimizer trains."""
        return [self.discriminator]

    def get_networks(self) -> list[keras.Model]:
        """Returns the generator, any encoder, and the discriminators."""
        return [getattr(self, n) for n in self.generator_network_names] + self.get_discriminators()

    def compute_logits(
        self, inputs: Sequence[Tensor], labels: list[Tensor], training: bool
    ) -> Tensor:
        """Returns logits of shape (rows, positions), arranged as `logit_layout` describes."""
        raise NotImplementedError

    def get_variable_mapping(self, use_ema: bool) -> list[tuple[Any, Any]]:
        """Returns each network variable, paired with the variable that inference reads for it."""
        variables = [variable for network in self.get_networks() for variable in network.variables]
        sources = self._select_ema(variables) if use_ema else variables
        return list(zip(variables, sources, strict=True))

    def _select_ema(self, variables: list[Any]) -> list[Any]:
        return self.moving_average.substitute_averages(variables) if self.step > 0 else variables

    def get_ema_weights(self) -> list[np.ndarray]:
        """Returns the EMA values of the generator's `weights`, followed by the encoder's."""
        weights = [w for n in self.generator_network_names for w in getattr(self, n).weights]
        return [weight.numpy() for weight in self._select_ema(weights)]

    def copy_with_ema(self, adapter: NetworkAdapter) -> keras.Model:
        """Returns a copy of the adapter's network that holds its EMA weights."""
        network = keras_internals.clone_network(adapter.network)
        if not hasattr(network, "inputs"):  # A subclassed model creates its weights when called.
            network(adapter.convert_inputs(adapter.dummy_inputs))
        network.set_weights([w.numpy() for w in self._select_ema(adapter.network.weights)])
        return network

    def get_ema_generator(self) -> keras.Model:
        """Returns the generator that `sample` uses, as an ordinary, differentiable Keras model.

        Returns:
            An independent copy of `generator` with the current EMA weights. Its output is in
            network units, which `data_spec.denormalize_examples` converts.

        Example:

        >>> mk.from_preset("gaussians_ali").get_ema_generator().output_shape
        (None, 2)
        """
        return self.copy_with_ema(self.generator_adapter)

    def run_inference(
        self, method: Callable[..., Tensor], arrays: list[Any], use_ema: bool = True
    ) -> np.ndarray:
        """Compiles one of the model's tensor methods once, and applies it to `arrays`."""
        key = f"{method.__name__} {use_ema and self.step > 0}"
        if key not in self.compiled_function_cache:
            layers = keras_internals.list_layers(*self.get_networks())
            self.compiled_function_cache[key] = backend.compile_inference(
                method, self.get_variable_mapping(use_ema), all(x.supports_jit for x in layers)
            )
        function = self.compiled_function_cache[key]
        return inference.run_in_batches(function, arrays, self.data_spec.shape)

    def compute_examples(self, z: Tensor, *labels: Tensor) -> Tensor:
        """Returns the generator's output for flat latents, in the data's own form."""
        return self.data_spec.denormalize_examples(self.generator_adapter([z, *labels], False)[0])

    def _generate_examples(self, z: Any, labels: list[np.ndarray]) -> Any:
        examples = self.run_inference(self.compute_examples, [z, *labels])
        return self.data_spec.decode_examples(examples, *labels)

    def _compute_marginal_logits(self, x: Tensor, *labels: Tensor) -> Tensor:
        inputs = [self.data_spec.normalize_examples(x)]
        if "encoder" in self.generator_network_names:
            inputs.append(ops.zeros((ops.shape(inputs[0])[0], self.latent_dim)))
        logits = self.compute_logits(inputs, list(labels), training=False)
        return self.logit_layout.average_heads(logits)[:, -1]

    def sample(
        self,
        count: int = 64,
        seed: int | None = None,
        labels: Any = None,
        *,
        truncation: float = 1.0,
        return_labels: bool = False,
    ) -> Any:
        """Draws examples from the EMA generator.

        Args:
            count: The number of examples.
            seed: The same seed gives the same examples, on either backend.
            labels: For a conditional model: a class index or name, or one for each example. By
                default, classes are drawn with their frequencies in the training data.
            truncation: Multiplies the latents; from 0 to 2. Below 1, examples are less varied.
            return_labels: Whether to return the class of each example too.

        Returns:
            An array of `count` examples, in the data's own form. With `return_labels`, a pair of
            that and the indices into `data_spec.class_names`, or `None` if there are no classes.

        Example:

        >>> mk.from_preset("gaussians_ali").sample(4, seed=0, truncation=0.7).shape
        (4, 2)
        """
        z, *labels = inference.draw_generator_inputs(
            count, seed, labels, truncation, self.latent_dim, self.data_spec
        )
        examples = self._generate_examples(z, labels)
        return (examples, labels[0] if labels else None) if return_labels else examples

    def generate(self, z: Any, labels: Any = None) -> Any:
        """Applies the EMA generator to given latents.

        Args:
            z: An array of `latent_dim` values for each example.
            labels: A conditional model's labels.

        Returns:
            An example for each latent, in the data's own form.

        Example:

        >>> mk.from_preset("gaussians_ali").generate(np.zeros((3, 2))).shape
        (3, 2)
        """
        if np.ndim(z) < 2 or math.prod(np.shape(z)[1:]) != self.latent_dim:
            raise InputError(f"z must be N x {self.latent_dim}. Received: shape={np.shape(z)}")
        z = validation.validate_examples(np.reshape(z, (len(z), self.latent_dim)), "z")
        if self.data_spec.class_names and labels is None:
            raise InputError("This model is conditional: pass labels, one for each latent.")
        labels = inference.select_labels(labels, len(z), self.data_spec, np.random.default_rng())
        return self._generate_examples(z, labels)

    def logits(self, x: Any, labels: Any = None, steps: int | None = None) -> np.ndarray:
        """Applies the discriminator. The mutual information loss makes this log p0(x) / p(x).

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.
            steps: The maximum number of batches to read from a dataset.

        Returns:
            A logit for each example, high for real. It is the mean of any patches and outputs.

        Example:

        >>> mk.from_preset("gaussians_ali").logits(np.zeros((3, 2))).shape
        (3,)
        """
        run = functools.partial(self.run_inference, self._compute_marginal_logits, use_ema=False)
        return inference.map_examples(run, x, labels, self.data_spec, steps)

    def call(self, inputs: Any) -> Tensor:
        """Returns P(generated | x) as a tensor. A conditional model takes `(x, labels)`."""
        inputs = inputs if isinstance(inputs, tuple | list) else [inputs]
        logits = self._compute_marginal_logits(*map(ops.convert_to_tensor, inputs))
        return mutual_information.compute_generated_probability(logits, self.pi)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        labels: Any = None,
    ) -> np.ndarray:
        """Estimates P(generated | x). It is calibrated only under the mutual information loss.

        Args:
            x: Examples, as for `fit`.
            batch_size: Ignored, like `verbose`: the method sizes its own batches.
            steps: The maximum number of batches to read from a dataset.
            callbacks: Keras callbacks.
            labels: A conditional model's labels.

        Returns:
            A probability for each example.

        Example:

        >>> mk.from_preset("gaussians_ali").predict(np.zeros((3, 2))).shape
        (3,)
        """
        callback_list = keras.callbacks.CallbackList(callbacks, model=self)
        callback_list.on_predict_begin()
        logits = self.logits(x, labels, steps)
        result = np.asarray(mutual_information.compute_generated_probability(logits, self.pi))
        callback_list.on_predict_end()
        return result

    def compute_generation_errors(self, z: Tensor, x: Tensor, *labels: Tensor) -> Tensor:
        """Returns each mean squared error between G(z) and `x`, in network units."""
        (outputs,) = self.generator_adapter([z, *labels], False)
        return inference.compute_squared_errors(outputs, self.data_spec.normalize_examples(x))

    def propose_latents(self, arrays: list[Any], seed: int | None) -> np.ndarray:
        """Returns the initial latents that `project` selects from: N x candidates x latent_dim."""
        return projection.draw_candidates(len(arrays[0]), self.latent_dim, seed)

    def infer_latents(self, arrays: list[Any]) -> np.ndarray:
        """Returns the latents of validated examples and labels: by projection, or by an encoder."""
        return projection.Projector(self).project_arrays(arrays)

    def project(
        self, x: Any, labels: Any = None, steps: int = projection.DEFAULT_STEPS, seed: int = 0
    ) -> np.ndarray:
        """Finds latents from which `generate` reproduces `x`, by gradient descent under the prior.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.
            steps: The number of gradient steps.
            seed: Fixes a GAN's random initial latents. An ALI starts from its encoder's.

        Returns:
            An array of shape (examples, `latent_dim`).

        Example:

        >>> mk.from_preset("gaussians_ali").project(np.zeros((3, 2)), steps=10).shape
        (3, 2)
        """
        projector = projection.Projector(self, steps, seed)
        return inference.map_examples(projector.project_arrays, x, labels, self.data_spec)

    def reconstruct(self, x: Any, labels: Any = None) -> Any:
        """Generates from each example's latent: that of `encode` for ALI, or else of `project`.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.

        Returns:
            The reconstructions, in the data's own form.

        Example:

        >>> mk.from_preset("gaussians_ali").reconstruct(np.zeros((3, 2))).shape
        (3, 2)
        """

        def reconstruct_arrays(arrays: list[Any]) -> np.ndarray:
            return self._generate_examples(self.infer_latents(arrays), arrays[1:])

        outputs = inference.map_examples(reconstruct_arrays, x, labels, self.data_spec)
        return inference.copy_index(outputs, x)

    def interpolate(self, a: Any, b: Any, steps: int = 8, labels: Any = None) -> Any:
        """Generates examples along a path in latent space.

        Args:
            a: The first endpoint: a latent or an example. A vector whose size fits both is a
                latent for a GAN, and an example for an ALI.
            b: The last endpoint.
            steps: The number of examples, including both endpoints.
            labels: A conditional model's class, or a pair: the classes of `a` and `b`, which are
                blended along the path.

        Returns:
            An array of `steps` examples.

        Example:

        >>> mk.from_preset("gaussians_ali").interpolate([0, 0], [4, 2], steps=5).shape
        (5, 2)
        """
        return interpolation.interpolate_endpoints(self, a, b, steps, labels)
