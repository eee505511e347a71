"""Anomaly detection: the signals that a model measures, and the methods that use them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from migan_keras.data import adapters, subsets
from migan_keras.data.spec import DataSpec
from migan_keras.models import inference, prototypes
from migan_keras.models.anomaly_calibration import (
    DEFAULT_FALSE_POSITIVE_RATE,
    SIGNAL_WEIGHTS,
    AnomalyCalibration,
)
from migan_keras.models.inference_model import InferenceModel
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError
from migan_keras.utils.rows import concatenate_flattened

Tensor = Any

MIN_CALIBRATION_COUNT = 20

_MAX_EXAMPLE_COUNT, _MAX_EXAMPLE_VALUES = 10_000, 2**28
_GENERATED_REFERENCE_COUNT, _GENERATED_NORMAL_COUNT = 2048, 256
_MAX_POOLED_SIDE = 14
_INPUT_NORM_POWER, _FEATURE_NORM_POWER = 0.3, 0.6


def _get_pool_size(spec: DataSpec) -> tuple[int, ...]:
    return tuple(math.ceil(side / _MAX_POOLED_SIDE) for side in spec.shape[:2])


def _count_input_columns(spec: DataSpec) -> int:
    """Returns the number of columns in a result of `_embed_inputs`."""
    if not spec.is_image:
        return math.prod(spec.shape)
    sides = zip(spec.shape, _get_pool_size(spec), strict=False)
    return spec.shape[2] * math.prod(math.ceil(side / size) for side, size in sides)


def _flatten_embeddings(values: Tensor, spec: DataSpec, norm_power: float) -> Tensor:
    """Returns a row for each example. An image's is divided by its norm to `norm_power`.

    At power 0, any sparse image is near a prototype. At 1, a change of brightness is not detected.
    """
    rows = concatenate_flattened([values])
    if not spec.is_image:
        return rows
    return rows / (ops.sum(ops.square(rows), axis=1, keepdims=True) + 1e-6) ** (norm_power / 2)


def _embed_inputs(x: Tensor, spec: DataSpec) -> Tensor:
    """Flattens `x`, in network units. Images become downsampled square roots of their intensity.

    The square root makes distances depend more on an object's outline and less on its brightness.
    """
    if spec.is_image:
        intensities = x - spec.network_range[0]  # Negative below the range of the training data.
        roots = ops.sign(intensities) * ops.sqrt(ops.abs(intensities))
        x = ops.average_pool(roots, _get_pool_size(spec), padding="same")
    return _flatten_embeddings(x, spec, _INPUT_NORM_POWER)


class AnomalyModel(InferenceModel):
    """The anomaly methods of `AdversarialModel`."""

    _calibration: AnomalyCalibration | None = None

    @property
    def anomaly_calibration(self) -> AnomalyCalibration | None:
        """The result of `calibrate_anomalies`; `None` before it, and after further training."""
        calibration = self._calibration
        if calibration and len(calibration.normal_scores) and calibration.step == self.step:
            return calibration
        return None

    @anomaly_calibration.setter
    def anomaly_calibration(self, calibration: AnomalyCalibration | None) -> None:
        self._calibration = calibration

    @property
    def _has_encoder(self) -> bool:
        return "encoder" in self.generator_network_names

    def _compute_embeddings(self, x: Tensor, *labels: Tensor) -> Tensor:
        """Returns the columns of `_embed_inputs`, followed by any encoder features."""
        inputs = _embed_inputs(self.data_spec.normalize_examples(x), self.data_spec)
        if not self._has_encoder:
            return inputs
        try:
            features = self._compute_features(x, *labels)
        except (AttributeError, ValueError):  # A subclassed or nested encoder exposes no layer.
            features = self.compute_latent_mean(x, *labels)
        features = _flatten_embeddings(features, self.data_spec, _FEATURE_NORM_POWER)
        return ops.concatenate([inputs, features], axis=1)

    def _compute_network_signals(self, x: Tensor, *labels: Tensor) -> Tensor:
        """Returns the negated logit and, with an encoder, the RMS reconstruction error."""
        signals = [-self._compute_marginal_logits(x, *labels)]
        if self._has_encoder:
            z = self.compute_latent_mean(x, *labels)
            signals.append(ops.sqrt(self.compute_generation_errors(z, x, *labels)))
        return ops.stack(signals, axis=1)

    def _embed_arrays(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        embeddings = self.run_inference(self._compute_embeddings, list(arrays))
        return np.split(embeddings, [_count_input_columns(self.data_spec)], axis=1)

    def _measure_signals(self, arrays: Sequence[Any], centroids: list[np.ndarray]) -> np.ndarray:
        """Returns a column for each signal, in the order of `SIGNAL_WEIGHTS`."""

        def measure_batch(*batch: np.ndarray) -> np.ndarray:
            outputs = self.run_inference(self._compute_network_signals, list(batch))
            columns = []
            # A GAN has one output, so its empty features are not visited.
            for embeddings, means, output in zip(
                self._embed_arrays(batch), centroids, outputs.T, strict=False
            ):
                columns += [prototypes.compute_nearest_distances(embeddings, means), output]
            return np.stack(columns, axis=1)

        return inference.run_in_batches(measure_batch, list(arrays), self.data_spec.shape)

    def _fit_calibration(
        self, reference: Sequence[Any], normal: Sequence[Any], is_real: bool
    ) -> AnomalyCalibration:
        embeddings = self._embed_arrays(reference)
        if not all(np.isfinite(rows).all() for rows in embeddings):
            raise InputError("The networks' outputs are not finite. Load an earlier checkpoint.")
        centroids = [
            prototypes.fit_prototypes(e) if e.size else np.empty(0, np.float32) for e in embeddings
        ]
        signals = self._measure_signals(normal, centroids)
        return AnomalyCalibration.from_signals(self.step, centroids, signals, is_real)

    def _resolve_calibration(self) -> AnomalyCalibration:
        """Returns the current calibration, or else one that is fitted on generated samples."""
        if self._calibration and self._calibration.step == self.step:
            return self._calibration
        is_stale = self._calibration and len(self._calibration.normal_scores)
        log_message(
            f"The model {'has trained since it was' if is_stale else 'is not'} calibrated, so "
            "anomaly scores are relative to its own samples. For better scores and a threshold, "
            "pass held-out normal examples to calibrate_anomalies, or to migan score --normal."
        )
        count = _GENERATED_REFERENCE_COUNT + _GENERATED_NORMAL_COUNT
        count = min(count, self._get_max_example_count())
        examples, labels = self.sample(count, seed=0, return_labels=True)
        data = adapters.validate_inputs(examples, labels, self.data_spec, check_range=False)
        reference, normal = _split_arrays(data, min(_GENERATED_NORMAL_COUNT, count // 2))
        self._calibration = self._fit_calibration(reference, normal, is_real=False)
        return self._calibration

    def _get_max_example_count(self) -> int:
        count = _MAX_EXAMPLE_VALUES // math.prod(self.data_spec.shape)
        return int(np.clip(count, 2 * MIN_CALIBRATION_COUNT, _MAX_EXAMPLE_COUNT))

    def _sample_arrays(self, x: Any, labels: Any, name: str, min_count: int) -> Sequence[Any]:
        data = adapters.validate_inputs(x, labels, self.data_spec, name)
        arrays = subsets.sample_arrays(data, self.data_spec, self._get_max_example_count())
        if len(arrays[0]) < min_count:
            raise InputError(
                f"{name} must have at least {min_count} examples for calibration. "
                f"Received: {len(arrays[0])} examples"
            )
        return arrays

    def calibrate_anomalies(self, x: Any, labels: Any = None, *, reference: Any = None) -> None:
        """Fits `anomaly_score` and `anomaly_threshold` to normal data.

        The result is saved with the model, and holds cluster means and scores but no example.
        Further training invalidates it. At most 10,000 random examples of each input are used.

        Args:
            x: Normal examples, as for `fit`, that the model was not trained on.
            labels: A conditional model's labels for `x`.
            reference: Other normal examples, usually the training data, that distances are
                measured to; `(examples, labels)` for a conditional model. By default, half of `x`,
                which leaves the other half for the threshold.

        Example:

        >>> model = mk.from_preset("gaussians_ali")
        >>> model.calibrate_anomalies(mk.load_data("gaussians", "test").sample_subset(400))
        >>> len(model.anomaly_calibration.normal_scores)
        200
        """
        normal: Sequence[Any]
        if reference is None:
            arrays = self._sample_arrays(x, labels, "x", 2 * MIN_CALIBRATION_COUNT)
            reference, normal = _split_arrays(arrays, len(arrays[0]) // 2)
        else:
            normal = self._sample_arrays(x, labels, "x", MIN_CALIBRATION_COUNT)
            reference = self._sample_arrays(reference, None, "reference", MIN_CALIBRATION_COUNT)
        self._calibration = self._fit_calibration(reference, normal, is_real=True)

    def _map_signals(self, x: Any, labels: Any) -> tuple[AnomalyCalibration, np.ndarray]:
        def measure_arrays(arrays: list[Any]) -> np.ndarray:
            calibration = self._resolve_calibration()  # After `x` has been validated.
            centroids = [calibration.input_prototypes, calibration.feature_prototypes]
            return self._measure_signals(arrays, centroids)

        signals = inference.map_examples(measure_arrays, x, labels, self.data_spec)
        return self._resolve_calibration(), signals

    def anomaly_score(self, x: Any, labels: Any = None) -> np.ndarray:
        """Combines the `anomaly_signals` of each example into one score.

        Without `calibrate_anomalies`, the model's own samples serve as the normal data.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.

        Returns:
            A positive score for each example, high for anomalous ones.

        Example:

        >>> mk.from_preset("gaussians_ali").anomaly_score(np.zeros((3, 2))).shape
        (3,)
        """
        calibration, signals = self._map_signals(x, labels)
        return calibration.combine_signals(signals)

    def anomaly_signals(self, x: Any, labels: Any = None) -> dict[str, np.ndarray]:
        """Computes the terms of `anomaly_score`, in standard deviations above the normal median.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.

        Returns:
            A value for each example under `"input"` and `"discriminator"` and, for an ALI,
            `"features"` and `"reconstruction"`.

        Example:

        >>> list(mk.from_preset("gaussians_ali").anomaly_signals(np.zeros((3, 2))))
        ['input', 'discriminator', 'features', 'reconstruction']
        """
        calibration, signals = self._map_signals(x, labels)
        return dict(zip(SIGNAL_WEIGHTS, calibration.standardize_signals(signals).T, strict=False))

    def anomaly_threshold(self, false_positive_rate: float = DEFAULT_FALSE_POSITIVE_RATE) -> float:
        """Returns the score that normal examples exceed at the given rate.

        Args:
            false_positive_rate: The expected fraction of normal examples with a higher score. After
                calibration on n examples, it must be at least 1 / (n + 1).

        Example:

        >>> model = mk.from_preset("gaussians_ali")
        >>> model.anomaly_score(np.array([[0, 0], [9, 9.0]])) > model.anomaly_threshold(0.01)
        array([False,  True])
        """
        if self.anomaly_calibration is None:
            raise InputError(
                "The model is not calibrated, or has trained since it was. Pass held-out normal "
                "examples to calibrate_anomalies, or to migan score --normal."
            )
        return self.anomaly_calibration.compute_threshold(false_positive_rate)

    def _compute_error_maps(self, z: Tensor, x: Tensor, *labels: Tensor) -> Tensor:
        (outputs,) = self.generator_adapter([z, *labels], False)
        errors = ops.square(outputs - self.data_spec.normalize_examples(x))
        return ops.mean(errors, axis=-1) if self.data_spec.is_image else errors

    def _run_with_latents(self, method: Any, arrays: list[Any]) -> np.ndarray:
        return self.run_inference(method, [self.infer_latents(arrays), *arrays])

    def anomaly_map(self, x: Any, labels: Any = None) -> Any:
        """Computes the squared reconstruction error of each pixel or value, in network units.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.

        Returns:
            N x H x W errors for images, averaged over the channels. For vectors and sequences, an
            error for each value. For a table, a `DataFrame` of each column's error.

        Example:

        >>> mk.from_preset("gaussians_ali").anomaly_map(np.zeros((3, 2))).shape
        (3, 2)
        """
        run = functools.partial(self._run_with_latents, self._compute_error_maps)
        errors, table = inference.map_examples(run, x, labels, self.data_spec), self.data_spec.table
        return inference.copy_index(table.sum_by_column(errors), x) if table else errors

    def reconstruction_error(self, x: Any, labels: Any = None) -> np.ndarray:
        """Computes each example's mean squared reconstruction error, in network units.

        Args:
            x: Examples, as for `fit`.
            labels: A conditional model's labels.

        Returns:
            An error for each example: the mean of its `anomaly_map`.

        Example:

        >>> mk.from_preset("gaussians_ali").reconstruction_error(np.zeros((3, 2))).shape
        (3,)
        """
        run = functools.partial(self._run_with_latents, self.compute_generation_errors)
        return inference.map_examples(run, x, labels, self.data_spec)


def _split_arrays(arrays: Sequence[Any], last_count: int) -> tuple[list[Any], list[Any]]:
    """Returns all but the last `last_count` rows of `arrays`, and those rows."""
    return [a[:-last_count] for a in arrays], [a[-last_count:] for a in arrays]
