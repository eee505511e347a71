"""Differentiable augmentation of the discriminator's inputs, real and generated alike."""

import inspect
import numbers
from typing import Any

import keras
from keras import ops

from migan_keras.backend import keras_internals
from migan_keras.backend.step_context import StepContext
from migan_keras.utils.components import Component
from migan_keras.utils.errors import InputError
from migan_keras.utils.rows import broadcast_rows

Tensor = Any

# Below probability 1, the augmented distribution determines the original one, so the generator
# gains nothing by imitating the transforms (Karras et al. 2020).
MAX_ADAPTIVE_PROBABILITY = 0.7
UNIFORMS_PER_IMAGE = 10

# The probability rises while over 55% of real examples are classified as real. Karras et al. take
# 80%, but under spectral norm a discriminator overfits long before it reaches that.
_REAL_SIGN_TARGET = 0.1
_EXAMPLES_PER_UNIT_PROBABILITY = 50_000


def _create_resampling_matrices(side: int, shift: Tensor, zoom: Tensor) -> Tensor:
    """Returns a side x side matrix for each image: linear interpolation, reflected at the edges."""
    pixels, centre = ops.arange(side, dtype="float32"), (side - 1) / 2
    source = (pixels - centre) * ops.exp(-zoom / 4) + centre - ops.round(shift * (side / 8))
    source = side - 1 - ops.abs(side - 1 - ops.abs(source))
    return ops.relu(1 - ops.abs(ops.swapaxes(source, 1, 2) - pixels))


def _create_colour_matrices(channels: int, saturation: Tensor, contrast: Tensor) -> Tensor:
    identity = ops.eye(channels)
    return (identity + saturation * (identity - 1 / channels)) * (1 + contrast / 2)


def transform_images(images: Tensor, uniforms: Tensor, probability: Tensor) -> Tensor:
    """Translates by up to an eighth, scales each axis by up to 28%, and changes the colours.

    Each transform acts along one axis, so together they are three matrix products.

    Args:
        images: N x H x W x C, in -1..1.
        uniforms: N x `UNIFORMS_PER_IMAGE` values in 0..1, the only source of randomness. Three
            select the transforms, and the others set their magnitudes.
        probability: The probability of each of the three transforms.
    """
    _, height, width, channels = images.shape
    selected = ops.cast(uniforms[:, :3] < probability, "float32")
    magnitudes = ops.take(selected, [0, 0, 1, 1, 2, 2, 2], axis=1) * (2 * uniforms[:, 3:] - 1)
    shift_y, shift_x, zoom_y, zoom_x, saturation, contrast, brightness = ops.unstack(
        magnitudes[:, :, None, None], axis=1
    )
    # Each product moves its axis to the end, so the third restores the order with no transpose.
    for size, matrices in (
        (height, _create_resampling_matrices(height, shift_y, zoom_y)),
        (width, _create_resampling_matrices(width, shift_x, zoom_x)),
        (channels, _create_colour_matrices(channels, saturation, contrast)),
    ):
        images = ops.reshape(images, (-1, size, height * width * channels // size))
        images = ops.einsum("nab,nva->nbv", images, matrices)
    return ops.reshape(images + brightness / 2, (-1, height, width, channels))


def mirror_images(images: Tensor, context: StepContext) -> Tensor:
    """Flips each image horizontally with probability 1/2."""
    return ops.where(context.draw_uniform(1, 1, 1) < 0.5, ops.flip(images, axis=2), images)


def adapt_probability(probability: Tensor, real_sign: Tensor, example_count: Tensor) -> Tensor:
    """Returns the next adaptive probability, given the mean sign of the centred real logits."""
    direction = ops.where(real_sign > _REAL_SIGN_TARGET, 1.0, -1.0)
    probability = probability + direction * example_count / _EXAMPLES_PER_UNIT_PROBABILITY
    return ops.clip(probability, 0.0, MAX_ADAPTIVE_PROBABILITY)


@keras.saving.register_keras_serializable("migan_keras")
class Augmentation(Component):
    """Applies a differentiable transform to the examples that the discriminator receives.

    Args:
        transform: A Keras layer, or a function of `examples` that may also take `context` for
            random numbers. It keeps the shape of its input, which is in network units. By
            default, random translation, scaling and colour changes of images.
        probability: The probability of transforming an example. `"adaptive"` starts at 0, and
            rises up to 0.7 while the discriminator overfits.

    Example:

    >>> augmentation = mk.Augmentation(keras.layers.GaussianNoise(0.1), probability=0.5)
    >>> mk.from_recipe("gaussians_gan").compile(augmentation=augmentation)
    """

    def __init__(self, transform: Any = None, probability: float | str = "adaptive") -> None:
        is_layer = isinstance(transform, keras.layers.Layer)
        if not (transform is None or is_layer or inspect.isfunction(transform)):
            raise InputError(
                "An augmentation must be a Keras layer or a plain function, so that it can be "
                f"saved. Received: transform={transform!r}"
            )
        is_fixed = isinstance(probability, numbers.Real) and 0 <= float(probability) <= 1
        if not is_fixed and probability != "adaptive":
            raise InputError(
                f'probability must be "adaptive" or from 0 to 1. Received: {probability=}'
            )
        self.transform, self.probability = transform, probability
        self.is_adaptive = not is_fixed
        self.layers = keras_internals.list_layers(transform) if is_layer else []

    def build(self, shape: tuple[int, ...], value_range: tuple[float, float]) -> None:
        """Validates the transform for examples of `shape` whose pixels span `value_range`."""
        self._value_range = value_range
        if self.transform is None and len(shape) != 3:
            raise InputError("augment=True is for images. For other data, use instance_noise.")
        for layer in self.layers:
            if tuple(getattr(layer, "value_range", None) or value_range) != value_range:
                raise InputError(
                    f"The networks work on values in {value_range[0]:g}..{value_range[1]:g}, so "
                    f"give {type(layer).__name__} value_range={value_range}. "
                    f"Received: value_range={layer.value_range}"
                )
        if self.layers:
            self.transform(keras.KerasTensor((None, *shape)), training=True)
            self.variables = list(self.transform.variables)

    def augment_examples(
        self, examples: Tensor, probability: Tensor, context: StepContext
    ) -> Tensor:
        """Transforms each row of `examples` with `probability`."""
        if self.transform is None:
            uniforms = context.draw_uniform(UNIFORMS_PER_IMAGE)
            if self._value_range == (-1, 1):
                return transform_images(examples, uniforms, probability)
            return (transform_images(2 * examples - 1, uniforms, probability) + 1) / 2
        if self.layers:
            outputs = self.transform(examples, training=True)
        elif "context" in inspect.signature(self.transform).parameters:
            outputs = self.transform(examples, context=context)
        else:
            outputs = self.transform(examples)
        shape = tuple(examples.shape[1:])
        sizes = tuple(outputs.shape[1:])
        if len(sizes) != len(shape) or any(a not in (b, None) for a, b in zip(sizes, shape)):  # noqa: B905
            raise InputError(
                f"An augmentation must keep the examples' shape {shape}. Received: shape={sizes}"
            )
        outputs = ops.reshape(ops.cast(outputs, "float32"), (-1, *shape))
        if self.probability == 1:
            return outputs
        is_selected = broadcast_rows(context.draw_uniform() < probability, examples)
        return ops.where(is_selected, outputs, examples)
