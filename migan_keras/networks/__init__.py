"""Layers, network families, and builders that return functional Keras models."""

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.builders import (
    build_discriminator,
    build_encoder,
    build_generator,
    build_joint_discriminator,
)
from migan_keras.networks.families import LayerConfig, list_families, register_family
from migan_keras.networks.layers import Conv2D, Conv2DTranspose, Dense, UpsampleConv2D

__all__ = [
    "Architecture",
    "Conv2D",
    "Conv2DTranspose",
    "Dense",
    "LayerConfig",
    "UpsampleConv2D",
    "build_discriminator",
    "build_encoder",
    "build_generator",
    "build_joint_discriminator",
    "list_families",
    "register_family",
]
