"""Feature extractors: functions from examples to feature vectors, selectable by name."""

from migan_keras.evaluation.extractors.base import Extractor
from migan_keras.evaluation.extractors.pretrained import HUB, resize_images
from migan_keras.evaluation.extractors.random_features import create_random_extractor
from migan_keras.evaluation.extractors.registry import (
    list_extractors,
    register_extractor,
    resolve_extractor,
    resolve_for_classifier,
)
from migan_keras.networks.pretrained import WeightsUnavailableError

__all__ = [
    "HUB",
    "Extractor",
    "WeightsUnavailableError",
    "create_random_extractor",
    "list_extractors",
    "register_extractor",
    "resize_images",
    "resolve_extractor",
    "resolve_for_classifier",
]
