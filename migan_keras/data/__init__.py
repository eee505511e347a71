"""Data loading, validation, specs and batching."""

from migan_keras.data.dataset import Dataset
from migan_keras.data.sources.loading import EMBEDDED_SOURCE, load_data, load_for_spec

__all__ = ["EMBEDDED_SOURCE", "Dataset", "load_data", "load_for_spec"]
