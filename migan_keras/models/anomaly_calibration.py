"""The statistics of normal data that convert anomaly signals to a score and a threshold."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from migan_keras.utils.config import validate_format_version
from migan_keras.utils.errors import InputError

FORMAT_VERSION = 1
DEFAULT_FALSE_POSITIVE_RATE = 0.01
# Stored calibrations depend on this order and these weights. A GAN has the first two signals.
SIGNAL_WEIGHTS = {"input": 0.6, "discriminator": 0.15, "features": 0.2, "reconstruction": 0.05}

_KEY_PREFIX = "anomaly_"
_NORMAL_INTERQUARTILE_RANGE = 1.349
_MIN_SCALE = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class AnomalyCalibration:
    """What a model stores about normal data. It contains no example.

    Attributes:
        step: The training step of the weights that this calibration is valid for.
        input_prototypes: The result of `fit_prototypes` for the reference examples.
        feature_prototypes: The same for their encoder features; empty for a GAN.
        centers: The median of each signal on normal data.
        scales: The robust standard deviation of each signal.
        normal_scores: The sorted scores of held-out normal examples. It is empty if the statistics
            are those of generated samples.
    """

    step: int
    input_prototypes: np.ndarray
    feature_prototypes: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    normal_scores: np.ndarray

    @classmethod
    def from_signals(
        cls, step: int, prototypes: list[np.ndarray], signals: np.ndarray, is_real: bool
    ) -> Self:
        """Measures `signals`, which has a row for each normal example and a column per signal."""
        low, centers, high = np.quantile(signals, [0.25, 0.5, 0.75], axis=0).astype(np.float32)
        scales = (high - low) / _NORMAL_INTERQUARTILE_RANGE
        # If most rows are equal, the interquartile range is 0.
        scales = np.where(scales > _MIN_SCALE, scales, signals.std(axis=0) + _MIN_SCALE)
        calibration = cls(
            step, prototypes[0], prototypes[1], centers, scales, np.empty(0, np.float32)
        )
        if not is_real:
            return calibration
        scores = np.sort(calibration.combine_signals(signals))
        return dataclasses.replace(calibration, normal_scores=scores)

    def standardize_signals(self, signals: np.ndarray) -> np.ndarray:
        return (signals - self.centers) / self.scales

    def combine_signals(self, signals: np.ndarray) -> np.ndarray:
        """Returns the weighted mean of the softplus of each row's standardised signals.

        An anomaly that is simpler than normal data reconstructs unusually well. The softplus keeps
        such a low signal from cancelling a high one.
        """
        weights = np.array(list(SIGNAL_WEIGHTS.values())[: signals.shape[1]], np.float32)
        terms = np.logaddexp(0, self.standardize_signals(signals))
        return np.sum(terms * (weights / weights.sum()), axis=1)

    def compute_threshold(self, false_positive_rate: float) -> float:
        """Returns the split-conformal quantile of `normal_scores`.

        A new normal score exceeds the k-th highest of n with probability at most k / (n + 1).
        """
        if not isinstance(false_positive_rate, numbers.Real) or not 0 < false_positive_rate < 1:
            raise InputError(
                "false_positive_rate must be between 0 and 1, such as 0.01 for 1%. "
                f"Received: {false_positive_rate=}"
            )
        count = len(self.normal_scores)
        rank = min(count, math.floor(false_positive_rate * (count + 1) + 1e-9))
        if rank < 1:
            raise InputError(
                f"The model was calibrated on {count:,} examples, so false_positive_rate must be "
                f"at least 1/{count + 1}. Raise it, or pass more examples to calibrate_anomalies "
                f"or to migan score --normal. Received: {false_positive_rate=}"
            )
        return float(self.normal_scores[count - rank])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the entries that a weights file stores."""
        fields = {"format_version": FORMAT_VERSION, **vars(self)}
        return {_KEY_PREFIX + name: np.asarray(value) for name, value in fields.items()}

    @classmethod
    def from_arrays(cls, store: Mapping[str, Any]) -> Self | None:
        """Reads the entries of `to_arrays` from `store`. Returns `None` if it has none."""
        version_key = f"{_KEY_PREFIX}format_version"
        if version_key not in store.keys():  # noqa: SIM118  (Keras's stores lack `in`.)
            return None
        validate_format_version(store[version_key][()], FORMAT_VERSION, "The anomaly calibration")
        step, *arrays = (store[_KEY_PREFIX + field.name][()] for field in dataclasses.fields(cls))
        return cls(int(step), *(np.asarray(array, np.float32) for array in arrays))
