"""Writes samples, encodings, scores and exported networks, and renders samples."""

from migan_keras.outputs.display import show_samples
from migan_keras.outputs.interpolations import save_interpolation
from migan_keras.outputs.predictions import save_predictions
from migan_keras.outputs.results import (
    save_encodings,
    save_projections,
    save_reconstructions,
    save_samples,
)
from migan_keras.outputs.scores import save_scores

__all__ = [
    "save_encodings",
    "save_interpolation",
    "save_predictions",
    "save_projections",
    "save_reconstructions",
    "save_samples",
    "save_scores",
    "show_samples",
]
