"""Fits the new layers of a resized generator to the samples of the one that it was copied from."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from migan_keras.backend import keras_internals
from migan_keras.data import images
from migan_keras.models.adversarial_model import AdversarialModel

_BATCH_SIZE = 8
_LEARNING_RATE = 1e-2


def _draw_batch(
    source: AdversarialModel,
    target: AdversarialModel,
    class_indices: np.ndarray,
    count: int,
    seed: int,
) -> tuple[Any, np.ndarray]:
    """Returns inputs of the target's generator, and the source's images for them at its shape."""
    random = np.random.default_rng(seed)
    latents = random.standard_normal((count, target.latent_dim), np.float32)
    inputs: Any = latents
    source_labels = np.zeros(count, int)
    if len(class_indices):
        common_classes = np.flatnonzero(class_indices >= 0)
        labels = random.choice(common_classes if len(common_classes) else len(class_indices), count)
        inputs = [latents, labels.astype(np.int32)]
        source_labels = np.maximum(class_indices[labels], 0)
    samples = source.generate(latents, source_labels if source.data_spec.class_names else None)
    *size, channels = target.data_spec.shape
    pixels = images.conform_images(
        source.data_spec.quantize(samples)[..., : source.data_spec.shape[2]],
        images.ResizeOptions(channels=channels),
    )
    pixels = keras.ops.image.resize(pixels, size, antialias=True)
    return inputs, np.asarray(target.data_spec.normalize_examples(pixels))


def distill_generator(
    source: AdversarialModel,
    target: AdversarialModel,
    layers: Sequence[Any],
    class_indices: np.ndarray,
    step_count: int,
) -> None:
    """Trains `layers` of the target's generator to output the source's images, resized.

    Args:
        source: The model whose samples are the regression targets.
        target: A model with the same `latent_dim`. Its other layers are not modified.
        layers: The layers to train.
        class_indices: For each class of `target`, its index in `source`, or -1.
        step_count: The number of Adam steps.
    """
    generator = keras_internals.clone_network(target.generator)
    generator.set_weights(target.generator.get_weights())
    layer_names = {layer.name for layer in layers}
    for layer in generator.layers:
        layer.trainable = layer.trainable and layer.name in layer_names
    device_count = (
        len(keras.distribution.list_devices()) if keras.distribution.distribution() else 1
    )
    batch_size = math.ceil(_BATCH_SIZE / device_count) * device_count
    schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, step_count)
    generator.compile(keras.optimizers.Adam(schedule), "mean_squared_error")
    for step in range(step_count):
        generator.train_on_batch(*_draw_batch(source, target, class_indices, batch_size, step))
    for layer in layers:
        layer.set_weights(generator.get_layer(layer.name).get_weights())
