"""Paths between two latents or examples, and between two classes."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from migan_keras.backend import keras_internals
from migan_keras.data import validation
from migan_keras.data.spec import DataSpec
from migan_keras.models import inference
from migan_keras.utils.errors import InputError
from migan_keras.utils.rows import broadcast_rows

if TYPE_CHECKING:
    from migan_keras.models.inference_model import InferenceModel

Tensor = Any


def interpolate_endpoints(
    model: "InferenceModel", a: Any, b: Any, steps: int, labels: Any
) -> np.ndarray:
    """Implements `model.interpolate`."""
    indices = encode_path_labels(labels, steps, model.data_spec)
    first, last = (None, None) if indices is None else (indices[:1], indices[-1:])
    endpoints = np.stack([_convert_to_latent(model, a, first), _convert_to_latent(model, b, last)])
    z = interpolate_latents(validation.validate_examples(endpoints, "An endpoint"), steps)
    if indices is None or len(indices) == steps:
        return model.generate(z, indices)
    examples = _ClassBlender(model).generate_path(z.astype(np.float32), *indices)
    return model.data_spec.decode_examples(examples)


def interpolate_latents(endpoints: np.ndarray, count: int) -> np.ndarray:
    """Interpolates direction and norm separately, since a straight line passes near the origin."""
    weights = np.linspace([1, 0], [0, 1], count)
    path, norms = weights @ endpoints, weights @ np.linalg.norm(endpoints, axis=1, keepdims=True)
    return path * (norms / np.maximum(np.linalg.norm(path, axis=1, keepdims=True), 1e-12))


def encode_path_labels(labels: Any, steps: int, spec: DataSpec) -> np.ndarray | None:
    """Validates `steps`. Returns two class indices to blend, or else an index for each step."""
    if steps < 2:
        raise InputError(f"steps must be at least 2, for the endpoints. Received: {steps=}")
    inference.validate_output_size(steps, spec)
    if not spec.class_names:
        inference.reject_labels(labels)
        return None
    if labels is None:
        raise InputError(
            "This model is conditional: pass a class (--label), or a pair of classes to blend "
            "(--to-label). Received: labels=None"
        )
    if np.ndim(labels) == 0 or len(labels) != 2:
        return spec.encode_labels(labels, steps)
    first, last = (spec.encode_labels([y] if np.ndim(y) else y, 1)[0] for y in labels)
    return np.full(steps, first) if first == last else np.array([first, last])


def is_latent_shape(model: "InferenceModel", shape: tuple[int, ...]) -> bool:
    """Returns whether an endpoint of `shape` is a latent, and not an example."""
    example_shape = model.data_spec.shape
    if math.prod(shape) != model.latent_dim:
        return False
    if model.latent_dim != math.prod(example_shape):
        return True
    if "encoder" in model.generator_network_names:
        return shape == (model.latent_dim,) != example_shape
    return not (model.data_spec.is_image and shape in (example_shape, example_shape[:2]))


def _convert_to_latent(model: "InferenceModel", endpoint: Any, labels: Any) -> np.ndarray:
    spec = model.data_spec
    if spec.table and isinstance(endpoint, pd.Series | pd.DataFrame):
        row = endpoint.to_frame().T if isinstance(endpoint, pd.Series) else endpoint
        endpoint = spec.table.encode_rows(row).squeeze()
    endpoint = np.asarray(endpoint)
    if is_latent_shape(model, endpoint.shape):
        return endpoint.astype(np.float32).ravel()
    if endpoint.size != math.prod(spec.shape):
        raise InputError(
            f"Each endpoint must be a latent of shape ({model.latent_dim},) or an example of shape "
            f"{spec.shape}. Received: shape={endpoint.shape}"
        )
    return inference.map_examples(model.infer_latents, endpoint[None], labels, spec)[0]


@contextlib.contextmanager
def _transform_outputs(
    layers: Sequence[Any], transform: Callable[[Tensor], Tensor]
) -> Iterator[None]:
    """Applies `transform` to the output of each call of `layers`, until the block ends."""

    def wrap_call(call: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *args, **kwargs: transform(call(*args, **kwargs))

    with contextlib.ExitStack() as cleanup:
        for layer in layers:
            vars(layer)["call"] = wrap_call(layer.call)
            cleanup.callback(vars(layer).pop, "call")
        yield


def _blend_rows(first: Tensor, last: Tensor, weights: Tensor) -> Tensor:
    weights = broadcast_rows(ops.cast(weights, first.dtype), first)
    return (1 - weights) * first + weights * last


class _ClassBlender:
    """Runs a generator on blends of two classes' one-hot vectors, or of their embeddings."""

    def __init__(self, model: "InferenceModel") -> None:
        self.model = model
        layers = keras_internals.list_layers(model.generator)
        self.embeddings = [layer for layer in layers if isinstance(layer, keras.layers.Embedding)]

    def generate_path(self, z: np.ndarray, first: int, last: int) -> np.ndarray:
        """Returns an example for each of `z`, whose class changes linearly from first to last."""

        def generate_blends(z: np.ndarray, first: int, weights: Any) -> np.ndarray:
            labels = [np.full(len(z), index, np.int32) for index in (first, last)]
            arrays = [z, *labels, np.asarray(weights, np.float32)]
            return self.model.run_inference(self._compute_blended_examples, arrays)

        if not self.model.generator_adapter.takes_one_hot_labels:
            # At weight 1, the first class has an effect only if it bypasses the embeddings.
            outputs = [generate_blends(z[-1:], index, [1]) for index in (first, last)]
            if not self.embeddings or not np.allclose(outputs[0], outputs[1], atol=1e-5):
                names = self.model.data_spec.class_names
                raise InputError(
                    "Classes can be blended only if the generator takes one-hot labels, or passes "
                    "its integer labels to nothing but keras.layers.Embedding. Pass one class. "
                    f"Received: labels={(names[first], names[last])}"
                )
        return generate_blends(z, first, np.linspace(0, 1, len(z)))

    def _compute_blended_examples(
        self, z: Tensor, first: Tensor, last: Tensor, weights: Tensor
    ) -> Tensor:
        model = self.model
        if model.generator_adapter.takes_one_hot_labels:
            class_count = len(model.data_spec.class_names)
            one_hots = [ops.one_hot(labels, class_count) for labels in (first, last)]
            return model.compute_examples(z, _blend_rows(one_hots[0], one_hots[1], weights))
        last_outputs: list[Tensor] = []

        def record_output(output: Tensor) -> Tensor:
            last_outputs.append(output)
            return output

        def blend_output(output: Tensor) -> Tensor:
            last_output = last_outputs.pop(0)
            # An embedding of positions has no batch axis, and is the same for both classes.
            has_batch_axis = len(output.shape) > 1 and output.shape[0] == z.shape[0]
            return _blend_rows(output, last_output, weights) if has_batch_axis else output

        # The compiler removes the rest of this pass, since its result is unused.
        with _transform_outputs(self.embeddings, record_output):
            model.compute_examples(z, last)
        with _transform_outputs(self.embeddings, blend_output):
            return model.compute_examples(z, first)
