"""Finds the properties of a user's networks by running them, so that errors precede training.

Every run is in a stateless scope: it changes no weight, statistic or random state.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from migan_keras.backend.keras_internals import list_layers

Forward = Callable[[Sequence[Any], bool], list[Any]]

_DUMMY_ROW_COUNT = 4


def create_dummy_inputs(shapes: Sequence[tuple[int, ...]], class_count: int) -> list[np.ndarray]:
    """Returns a few random rows of each shape, followed by labels if there are classes."""
    random = np.random.default_rng(0)
    inputs: list[Any] = [
        random.uniform(-1, 1, (_DUMMY_ROW_COUNT, *shape)).astype(np.float32) for shape in shapes
    ]
    labels = [np.arange(_DUMMY_ROW_COUNT, dtype=np.int32) % class_count] if class_count else []
    return inputs + labels


def run_stateless(
    forward: Forward, inputs: Sequence[Any], training: bool = False, values: Sequence[Any] = ()
) -> list[np.ndarray]:
    """Returns the outputs of `forward`, where each (variable, value) of `values` is substituted."""
    with keras.StatelessScope(values):
        outputs = forward([keras.ops.convert_to_tensor(x) for x in inputs], training)
    return [np.asarray(output) for output in outputs]


def find_bounded_outputs(
    forward: Forward, network: keras.Model, inputs: Sequence[Any], low: float, high: float
) -> list[bool]:
    """Returns, for each output, whether it stays in low..high for any weights."""
    weights = [w for w in network.weights if "float" in w.dtype and "moving" not in w.name]

    def perturb_weights() -> Iterator[list[Any]]:
        yield []
        for shift in (50.0, -50.0):
            yield [(w, w.numpy() + shift) for w in weights if len(w.shape) == 1]
        for factor in (1e3, -1e3):
            yield [(w, w.numpy() * factor + 1.0) for w in weights[-1:]]
        random = np.random.default_rng(0)
        for _ in range(4):
            yield [(w, random.standard_normal(w.shape)) for w in weights]

    is_bounded: Any = bool(weights)
    for values in perturb_weights():
        outputs = run_stateless(forward, inputs, values=values)
        is_bounded &= np.array([not ((y < low) | (y > high)).any() for y in outputs])
        if not is_bounded.any():
            break
    return is_bounded.tolist()


@contextlib.contextmanager
def disable_activations(layers: Sequence[Any]) -> Iterator[None]:
    """Makes the activation of each of `layers` linear, until the block ends."""
    with contextlib.ExitStack() as cleanup:
        for layer in layers:
            cleanup.callback(vars(layer).__setitem__, "activation", layer.activation)
            vars(layer)["activation"] = keras.activations.linear
        yield


def find_output_sigmoids(
    forward: Forward, network: keras.Model, inputs: Sequence[Any]
) -> list[Any]:
    """Returns the layers whose sigmoid activation is the last operation on an output's values."""
    probabilities = run_stateless(forward, inputs)

    def is_output_sigmoid(layer: Any) -> bool:
        with disable_activations([layer]):
            outputs = run_stateless(forward, inputs)
        pairs = zip(outputs, probabilities, strict=True)
        changed = [(y, p) for y, p in pairs if not np.array_equal(y, p)]
        return bool(changed) and all(
            np.allclose((1 + np.tanh(y / 2)) / 2, p, atol=1e-2) for y, p in changed
        )

    return [
        layer
        for layer in list_layers(network)
        if vars(layer).get("activation") is keras.activations.sigmoid and is_output_sigmoid(layer)
    ]


def is_batch_independent(forward: Forward, network: keras.Model, inputs: Sequence[Any]) -> bool:
    """Returns whether, in training, a row's outputs are independent of the other rows."""
    if any(isinstance(layer, keras.layers.BatchNormalization) for layer in list_layers(network)):
        return False
    other_inputs = [np.concatenate([x[:1], x[1:2].repeat(len(x) - 1, 0)]) for x in inputs]
    first, second = (run_stateless(forward, x, training=True) for x in (inputs, other_inputs))
    pairs = zip(first, second, strict=True)
    return all(np.allclose(a[0], b[0], rtol=1e-5, atol=1e-7) for a, b in pairs)
