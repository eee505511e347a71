"""Activations whose gradients let TensorFlow fuse them into the preceding operation."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from migan_keras.backend import device

Tensor = Any

_NEGATIVE_SLOPE = 0.2  # The default of `keras.activations.leaky_relu`.


@ops.custom_gradient
def _apply_leaky_relu(inputs: Tensor) -> Tensor:
    import tensorflow as tf

    outputs = tf.nn.leaky_relu(inputs, _NEGATIVE_SLOPE)

    def compute_gradient(*args: Tensor) -> Tensor:
        return tf.raw_ops.LeakyReluGrad(gradients=args[0], features=outputs, alpha=_NEGATIVE_SLOPE)

    return outputs, compute_gradient


def apply_in_training(activation: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Returns `activation(inputs)`. A leaky ReLU's gradient reads the sign of its output.

    TensorFlow's own gradient reads the input, which fusion removes. Its graph optimizer then logs
    "remapper failed", and fuses nothing in the whole step.
    """
    if device.ON_TENSORFLOW and activation is keras.activations.leaky_relu:
        return _apply_leaky_relu(inputs)
    return activation(inputs)
