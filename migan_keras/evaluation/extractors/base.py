"""The `Extractor` type, and adapters from networks to it."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from migan_keras.backend import backend
from migan_keras.models.inference import run_in_batches

ExtractFunction = Callable[[np.ndarray], np.ndarray]


class Extractor(NamedTuple):
    """A function from examples to features, with the metadata for reports and caching.

    Args:
        name: Identifies the feature space in results.
        extract: Maps N examples (uint8 N x H x W x C images, or float32 N x D vectors) to an
            array with one row of features per example.
        digest: A key that changes whenever the output of `extract` does. If it is set, the real
            set's features are cached on disk.
        max_count: The maximum number of examples per set whose features the classifier of
            `estimate_information` extracts. `None` means no limit.
        architecture: `"resnet18"`, `"dinov2"` or `"inception"` for the pretrained extractors.
        compute_logits: Maps an Inception network's features to its class logits. If it is set,
            the feature metrics include FID, KID and Inception Score.

    Example:

    >>> extractor = mk.evaluation.Extractor("channel means", lambda x: x.mean(axis=(1, 2)))
    >>> extractor.extract(np.zeros((5, 8, 8, 3), "uint8")).shape
    (5, 3)
    """

    name: str
    extract: ExtractFunction
    digest: str | None = None
    max_count: int | None = None
    architecture: str | None = None
    compute_logits: ExtractFunction | None = None


def compile_network(
    network: Callable[[Any], Any], example_shape: tuple[int, ...]
) -> ExtractFunction:
    """Compiles a function of tensors into one that runs on arrays in batches, without TF32."""
    compiled_network = backend.compile_inference(network, [])

    def extract_features(examples: np.ndarray) -> np.ndarray:
        with backend.disable_tf32():
            return run_in_batches(compiled_network, [examples], example_shape)

    return extract_features


def wrap_keras_model(model: keras.Model, reference: np.ndarray) -> Extractor:
    """Returns an extractor whose features are the flattened output of `model`."""

    def extract_features(examples: np.ndarray) -> np.ndarray:
        with backend.disable_tf32():
            outputs = model.predict(examples.astype("float32"), 256, verbose=0)
        return outputs.reshape(len(examples), -1)

    # An earlier call of `predict` may have compiled the model with TF32 enabled.
    model.predict_function = None
    # The layers may not be serializable, so the digest covers a few outputs instead of a config.
    digest = hashlib.sha256(extract_features(reference[:8]).tobytes())
    for weight in model.get_weights():
        digest.update(weight.tobytes())
    return Extractor(f"Keras model {model.name}", extract_features, digest.hexdigest())
