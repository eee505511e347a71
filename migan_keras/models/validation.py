"""Checks that a model's networks, options and data fit together."""

import math

import keras

from migan_keras.data.spec import DataSpec, is_multispectral
from migan_keras.data.summary import DataSummary
from migan_keras.networks.adapters import NetworkAdapter
from migan_keras.training.options import TrainingOptions
from migan_keras.utils.errors import InputError


def validate_generator_output(generator: NetworkAdapter) -> None:
    shape, *other_shapes = generator.output_shapes
    if other_shapes or len(shape) not in (1, 2, 3):
        raise InputError(
            "The generator must have one output: vectors, steps x channels sequences or H x W x C "
            f"images (end it with a Reshape). Received: output_shapes={generator.output_shapes}"
        )


def infer_data_spec(generator: NetworkAdapter, class_names: tuple[str, ...]) -> DataSpec:
    """Images are in 0..1 for a generator whose output is never negative, and otherwise in -1..1."""
    shape = generator.output_shapes[0]
    spec = DataSpec(shape=shape, scale_channels=is_multispectral(shape), class_names=class_names)
    is_non_negative = spec.is_image and generator.find_bounded_outputs(0, math.inf)[0]
    return spec.replace(network_range=(0, 1)) if is_non_negative else spec


def validate_image_options(options: TrainingOptions, spec: DataSpec) -> None:
    for name in ("augment", "mirror", "feature_heads"):
        if getattr(options, name) is True and not spec.is_image:
            raise InputError(f"{name}=True is for images. For other data, use instance_noise.")
    if options.feature_heads and is_multispectral(spec.shape):
        raise InputError(
            f"feature_heads=True is for images with 1 to 4 channels. Received: shape={spec.shape}"
        )


def validate_vector_range(generator: NetworkAdapter, spec: DataSpec, summary: DataSummary) -> None:
    """Rejects unstandardised vectors or sequences outside the generator's output range."""
    if spec.is_image or spec.mean:
        return
    minimum, maximum = summary.extremes.min(), summary.extremes.max()
    for low, high in ((-1, 1), (0, 1)):
        is_outside = minimum < low - 0.01 or maximum > high + 0.01
        if is_outside and generator.find_bounded_outputs(low, high)[0]:
            raise InputError(
                f"The generator's output is confined to {low}..{high}, but the data spans "
                f"{minimum:.3g}..{maximum:.3g}. Scale the data, or remove the generator's last "
                "activation."
            )


def validate_trainable(model: keras.Model, has_optimizer_for_all: bool) -> None:
    if model.discriminator.weights and not model.discriminator.trainable_weights:
        raise InputError(
            "The discriminator has trainable=False, so it would stay at its initial weights. "
            "Set trainable=True and compile again: each network's optimizer updates only its "
            "own weights. To keep it fixed, pass discriminator_optimizer=SGD(0.0)."
        )
    if not has_optimizer_for_all:
        raise InputError("A layer became trainable after compile(). Compile again.")
