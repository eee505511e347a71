"""Loads trained models."""

from migan_keras.presets.loading import from_preset, list_presets, locate_preset

__all__ = ["from_preset", "list_presets", "locate_preset"]
