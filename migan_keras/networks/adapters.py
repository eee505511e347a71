"""Gives users' networks one calling convention, without modifying them."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from migan_keras.backend import keras_internals
from migan_keras.networks import inspection
from migan_keras.utils.errors import InputError

Tensor = Any


def validate_network(network: Any, role: str) -> None:
    if not isinstance(network, keras.Model):
        raise InputError(f"The {role} must be a keras.Model. Received: {type(network).__name__}")


def infer_latent_dim(generator: keras.Model) -> int:
    """Returns the number of values in the generator's first input."""
    shapes = [x.shape[1:] for x in getattr(generator, "inputs", ())]
    if not shapes or None in shapes[0]:
        raise InputError(
            "The generator does not declare the size of its input. Start it with "
            "keras.Input((latent_dim,)), or pass latent_dim=."
        )
    return math.prod(shapes[0])


class NetworkAdapter:
    """Calls a network on flat latents and integer labels, and returns a list of float32 outputs.

    The network's `keras.Input` shapes decide the conversion: latents are reshaped, and labels
    become one-hot if their input's last axis has `class_count` entries.

    Args:
        network: The user's network. It is built if necessary.
        role: Its name in error messages.
        input_shapes: One example's shape in each input, except the labels.
        class_count: The number of classes; 0 for an unconditional model.

    Attributes:
        output_shapes: One example's shape in each output.
    """

    def __init__(
        self, network: Any, role: str, input_shapes: Sequence[tuple[int, ...]], class_count: int
    ) -> None:
        validate_network(network, role)
        keras_internals.build_sequential(network)
        self.network, self._class_count = network, class_count
        self.dummy_inputs = inspection.create_dummy_inputs(input_shapes, class_count)
        self._declared_shapes = [tuple(x.shape[1:]) for x in getattr(network, "inputs", ())]
        self._sigmoid_layers: list[Any] = []
        self._probability_outputs: list[int] = []
        symbols = [keras.KerasTensor((None, *x.shape[1:]), x.dtype) for x in self.dummy_inputs]
        try:
            self.output_shapes = [tuple(y.shape[1:]) for y in self(symbols, False)]
        except (ValueError, TypeError, RuntimeError) as error:
            declared = f" It takes {self._declared_shapes}." if self._declared_shapes else ""
            raise InputError(
                f"The {role} cannot take inputs of shapes {[x.shape[1:] for x in symbols]}, which "
                f"the other networks produce.{declared} Make the shapes agree. A conditional model "
                "needs classes=, and its networks take labels last: integers, or one-hot in a "
                "keras.Input((classes,))."
            ) from error

    @property
    def takes_one_hot_labels(self) -> bool:
        """Whether the labels become one-hot. Rows of class weights can then replace them."""
        shapes = self._declared_shapes if self._class_count else []
        return bool(shapes) and None not in shapes[-1] and math.prod(shapes[-1]) > 1

    def _convert_labels(self, labels: Tensor, shape: tuple[Any, ...]) -> Tensor:
        if None in shape or math.prod(shape) == 1:
            return labels
        if shape[-1] != self._class_count:
            raise ValueError(f"A label input of shape {shape} has no axis of the classes.")
        has_class_axis = tuple(labels.shape[1:]) == (self._class_count,)
        one_hot = labels if has_class_axis else ops.one_hot(labels, self._class_count)
        one_hot = ops.reshape(one_hot, (-1, *[1] * (len(shape) - 1), self._class_count))
        return one_hot if len(shape) == 1 else ops.tile(one_hot, (1, *shape[:-1], 1))

    def convert_inputs(self, inputs: Sequence[Tensor]) -> Any:
        """Returns `inputs` in the shapes and the structure that the network declares."""
        inputs = list(inputs)
        for index, shape in enumerate(self._declared_shapes[: len(inputs)]):
            x, is_static = inputs[index], None not in shape
            if self._class_count and index == len(inputs) - 1:
                inputs[index] = self._convert_labels(x, shape)
            elif is_static and len(shape) > 1 and tuple(x.shape[1:]) == (math.prod(shape),):
                inputs[index] = ops.reshape(x, (-1, *shape))
        return inputs if len(inputs) > 1 else inputs[0]

    def __call__(self, inputs: Sequence[Tensor], training: bool) -> list[Tensor]:
        with inspection.disable_activations(self._sigmoid_layers):
            outputs = self.network(self.convert_inputs(inputs), training=training)
        outputs = [ops.cast(output, "float32") for output in keras.tree.flatten(outputs)]
        for index in self._probability_outputs:
            probabilities = ops.clip(outputs[index], 1e-30, 1 - 1e-7)
            outputs[index] = ops.log(probabilities) - ops.log1p(-probabilities)
        return outputs

    def find_bounded_outputs(self, low: float, high: float) -> list[bool]:
        """Returns, for each output, whether it stays in low..high for any weights."""
        return inspection.find_bounded_outputs(self, self.network, self.dummy_inputs, low, high)

    def is_batch_independent(self) -> bool:
        return inspection.is_batch_independent(self, self.network, self.dummy_inputs)

    def convert_outputs_to_logits(self) -> None:
        """Makes later calls return logits where the network returns probabilities.

        A layer's sigmoid activation is bypassed, which is exact. Any other sigmoid is inverted.
        """
        if not any(self.find_bounded_outputs(0, 1)):
            return
        layers = inspection.find_output_sigmoids(self, self.network, self.dummy_inputs)
        self._sigmoid_layers = layers
        indices = [i for i, is_bounded in enumerate(self.find_bounded_outputs(0, 1)) if is_bounded]
        outputs = inspection.run_stateless(self, self.dummy_inputs)
        for output in (outputs[index] for index in indices):
            if output.ndim > 1 and abs(output.sum(axis=-1) - 1).max() < 1e-4:
                raise InputError(
                    "The discriminator ends in a softmax, but it must return logits or sigmoid "
                    "probabilities that are high for real. End it with Dense(1)."
                )
        self._probability_outputs = indices
