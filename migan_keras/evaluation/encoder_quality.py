"""Metrics of an ALI encoder, with an untrained encoder and the raw data as baselines."""

import math
import random
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from migan_keras.data import Dataset
from migan_keras.data.sources.loading import load_with_any_labels
from migan_keras.data.spec import DataSpec
from migan_keras.evaluation import neighbours
from migan_keras.models.ali import ALI
from migan_keras.utils.errors import InputError

_MAX_PROBE_EXAMPLE_COUNT = 10_000
_LATENT_SAMPLE_COUNT = 2000
_MAX_BATCH_ELEMENTS = 2**22


def _predict_with_linear_probe(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray
) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    indices = np.random.default_rng(0).permutation(len(train))[:_MAX_PROBE_EXAMPLE_COUNT]
    train, test = (x.reshape(len(x), -1).astype(np.float32) for x in (train[indices], test))
    # One scale for all columns, so that a rarely active pixel or unit is not amplified.
    mean, scale = train.mean(axis=0), np.sqrt(train.var(axis=0).mean()) + 1e-12
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        probe = LogisticRegression(C=0.05, max_iter=200).fit(
            (train - mean) / scale, labels[indices]
        )
    return probe.predict((test - mean) / scale)


def _build_untrained_baseline(model: ALI) -> ALI:
    """Returns a copy of `model` with its EMA generator and a seeded, untrained encoder."""
    # Unseeded Keras initializers draw their seeds from Python's global generator.
    previous_state = random.getstate()
    random.seed(0)
    try:
        baseline = type(model).from_config(model.get_config())
    finally:
        random.setstate(previous_state)
    for weight, value in zip(baseline.generator.weights, model.get_ema_weights(), strict=False):
        weight.assign(value)
    return baseline


def _iterate_normalized_batches(examples: np.ndarray, spec: DataSpec) -> Iterator[np.ndarray]:
    batch_size = max(1, _MAX_BATCH_ELEMENTS // math.prod(spec.shape))
    for start in range(0, len(examples), batch_size):
        batch = spec.normalize_examples(examples[start : start + batch_size])
        yield keras.ops.convert_to_numpy(batch)


def _compute_mean_example_error(train: np.ndarray, test: np.ndarray, spec: DataSpec) -> float:
    """Returns the normalized mean squared error on `test` of predicting the mean of `train`."""
    train_batches, test_batches = (_iterate_normalized_batches(x, spec) for x in (train, test))
    mean = sum(batch.sum(axis=0, dtype=np.float64) for batch in train_batches) / len(train)
    return float(sum(np.sum((batch - mean) ** 2) for batch in test_batches) / test.size)


def _load_examples(source: Any, spec: DataSpec) -> Dataset:
    """Returns `source` in the model's own form, with its labels if it has any."""
    data = load_with_any_labels(source, spec)
    return Dataset(spec.validate_examples(data.examples), data.labels, data.class_names)


def evaluate_encoder(model: ALI, train: Any, test: Any) -> dict[str, dict[str, float]]:
    """Measures the encoder of an ALI against an untrained encoder and the raw data.

    Args:
        model: An ALI.
        train: The examples that the classifiers are fitted on: any source of `load_data`.
        test: The examples that the metrics are computed on.

    Returns:
        Metrics by representation: `"latent"`, `"features"`, their `"untrained "` variants, and
        `"raw data"`.

        - `reconstruction_error`: the mean squared error of x -> z -> x, on examples normalized as
          for the networks. For the raw data it is the error of the mean training example.
        - `latent_recovery_error`: that of z -> x -> z. A constant prediction of 0 scores 1.
        - `nearest_neighbour_accuracy`, `linear_probe_accuracy`: of a 1-NN classifier fitted on
          `train`, and of a logistic regression on up to 10,000 examples of it. They need labels,
          and are omitted for a conditional model, whose encoder receives the label.

    Example:

    >>> train, test = (mk.load_data("gaussians", x).sample_subset(100) for x in ("train", "test"))
    >>> results = mk.evaluation.evaluate_encoder(mk.from_preset("gaussians_ali"), train, test)
    >>> results["latent"]["reconstruction_error"] < results["raw data"]["reconstruction_error"]
    True
    """
    if not isinstance(model, ALI):
        raise InputError("A GAN has no encoder to evaluate. Train with --encoder, or use mk.ALI.")
    spec, rng = model.data_spec, np.random.default_rng(0)
    train, test = _load_examples(train, spec), _load_examples(test, spec)
    z = rng.standard_normal((_LATENT_SAMPLE_COUNT, model.latent_dim), np.float32)
    labels = rng.integers(len(spec.class_names), size=len(z)) if spec.class_names else None
    generated = model.generate(z, labels)

    results: dict[str, dict[str, float]] = {}
    encode_functions: dict[str, Any] = {}
    for prefix, variant in (("", model), ("untrained ", _build_untrained_baseline(model))):
        results[f"{prefix}latent"] = {
            "reconstruction_error": float(variant.reconstruction_error(test).mean()),
            "latent_recovery_error": float(np.mean((variant.encode(generated, labels) - z) ** 2)),
        }
        encode_functions[f"{prefix}latent"] = variant.encode
        if hasattr(variant.encoder, "inputs"):
            encode_functions[f"{prefix}features"] = variant.features
    raw_train, raw_test = np.asarray(train.examples), np.asarray(test.examples)
    results["raw data"] = {
        "reconstruction_error": _compute_mean_example_error(raw_train, raw_test, spec)
    }
    if (
        train.labels is None
        or test.labels is None
        or min(train.labels.min(), test.labels.min()) < 0  # Some examples are unlabelled.
        or spec.class_names
        or len(set(train.labels)) < 2
    ):
        return results

    # Both classifiers are invariant to the normalization of pixels, which therefore stay uint8.
    if not spec.is_image or spec.has_physical_units:
        raw_train, raw_test = (
            np.concatenate(list(_iterate_normalized_batches(x, spec)))
            for x in (raw_train, raw_test)
        )
    train_labels, test_labels = np.asarray(train.get_label_names()), test.get_label_names()
    for name, encode in (encode_functions | {"raw data": None}).items():
        train_x, test_x = (encode(train), encode(test)) if encode else (raw_train, raw_test)
        nearest_labels = train_labels[neighbours.find_nearest(test_x, train_x)[1]]
        probe_labels = _predict_with_linear_probe(train_x, train_labels, test_x)
        results[name] = results.get(name, {}) | {
            "nearest_neighbour_accuracy": float(np.mean(nearest_labels == test_labels)),
            "linear_probe_accuracy": float(np.mean(probe_labels == test_labels)),
        }
    return {name: results[name] for name in (*encode_functions, "raw data")}
