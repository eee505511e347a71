"""Extracts each example's features once, however many metrics use them."""

import hashlib
import math
import time
from typing import Any

import numpy as np

from migan_keras.evaluation import extractors
from migan_keras.evaluation.extractors import Extractor
from migan_keras.utils import files
from migan_keras.utils.console import console, create_progress_bar, log_message
from migan_keras.utils.errors import InputError
from migan_keras.utils.hashing import hash_examples

_EXAMPLES_PER_CALL = 256
_EXAMPLES_PER_PRETRAINED_CALL = 64  # Progress is updated once per call.
_PROGRESS_INTERVAL_SECONDS = 60


class FeatureStore:
    """An extractor and the features that it has computed, keyed by each example's content."""

    def __init__(self, extractor: Extractor) -> None:
        self.extractor = extractor
        self._features: dict[int, np.ndarray] = {}

    def get_features(self, examples: np.ndarray, use_disk_cache: bool = False) -> np.ndarray:
        """Returns the N x D features of `examples`.

        With `use_disk_cache`, they are also cached on disk, keyed by the examples and by
        `extractor.digest`, unless that is `None`.
        """
        ids = hash_examples(examples).tolist()
        missing_indices = {key: index for index, key in enumerate(ids) if key not in self._features}
        path = None
        if missing_indices and use_disk_cache and self.extractor.digest is not None:
            digest = hashlib.sha256(
                f"{self.extractor.digest} {examples.shape} {examples.dtype}".encode()
            )
            digest.update(np.ascontiguousarray(examples).data)
            path = files.get_cache_directory("features") / f"{digest.hexdigest()[:32]}.npy"
            if path.exists():
                features = np.load(path)
                self._features.update(zip(ids, features, strict=True))
                return features
        self._extract_missing(examples, missing_indices)
        features = np.stack([self._features[key] for key in ids])
        if path is not None:
            with files.write_atomically(path) as temporary_path:
                np.save(temporary_path, features)
        return features

    def _extract_missing(self, examples: np.ndarray, indices_by_id: dict[int, int]) -> None:
        ids, indices = list(indices_by_id), list(indices_by_id.values())
        is_pretrained = self.extractor.architecture is not None
        batch_size = _EXAMPLES_PER_PRETRAINED_CALL if is_pretrained else _EXAMPLES_PER_CALL
        start_time = last_log_time = time.monotonic()
        with create_progress_bar() as bar:
            starts = range(0, len(indices), batch_size)
            for start in bar.track(starts, description=f"Extracting features ({len(ids):,})"):
                batch = slice(start, start + batch_size)
                features = self._extract_batch(examples[indices[batch]])
                self._features.update(zip(ids[batch], features, strict=True))
                is_log_due = time.monotonic() - last_log_time >= _PROGRESS_INTERVAL_SECONDS
                if is_log_due and not console.is_terminal and batch.stop < len(ids):
                    last_log_time = time.monotonic()
                    self._log_progress(batch.stop, len(ids), last_log_time - start_time)

    def _log_progress(self, done_count: int, total_count: int, elapsed_seconds: float) -> None:
        """Replaces the progress bar when standard error is not a terminal."""
        remaining_minutes = math.ceil(elapsed_seconds * (total_count / done_count - 1) / 60)
        log_message(
            f"Extracted the features of {done_count:,} of {total_count:,} examples with "
            f"{self.extractor.name}; about {remaining_minutes} min left."
        )

    def _extract_batch(self, examples: np.ndarray) -> np.ndarray:
        features = np.asarray(self.extractor.extract(examples), np.float32)
        if features.ndim != 2 or len(features) != len(examples):
            raise InputError(
                f"The extractor {self.extractor.name!r} must return an array of shape "
                f"({len(examples)}, feature_count) for {len(examples)} examples. "
                f"Received: shape={features.shape}"
            )
        if not np.isfinite(features).all():
            raise InputError(
                f"The extractor {self.extractor.name!r} returned NaN or infinite features. Check "
                "its weights and its input range: images are passed in 0..255."
            )
        return features


def create_metric_store(
    extractor: Any, reference: np.ndarray, avoid_imagenet: bool = False
) -> FeatureStore:
    """Returns the store for the feature metrics. `extractor` may already be a store."""
    if isinstance(extractor, FeatureStore):
        return extractor
    return FeatureStore(extractors.resolve_extractor(extractor, reference, avoid_imagenet))


def create_classifier_store(
    extractor: Any,
    reference: np.ndarray,
    metric_store: FeatureStore | None = None,
    avoid_imagenet: bool = False,
) -> FeatureStore | None:
    """Returns the store for the classifier: `metric_store` if it has the same features.

    It is `None` for vectors without an `extractor`: the classifier uses their columns directly.
    If `metric_store` is for Inception, which is selected for FID, the classifier keeps its default.
    """
    if isinstance(extractor, FeatureStore):
        return extractor
    if extractor is None and reference.ndim == 2:
        return None
    if metric_store is not None and metric_store.extractor.architecture == "inception":
        extractor = None
    resolved = extractors.resolve_for_classifier(extractor, reference, avoid_imagenet)
    if metric_store is not None and metric_store.extractor.name == resolved.name:
        return metric_store
    return FeatureStore(resolved)
