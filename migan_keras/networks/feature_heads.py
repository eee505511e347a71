"""Discriminator heads on frozen pretrained features (Sauer et al. 2021; Kumari et al. 2022)."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers, ops

from migan_keras.networks.backbone import CHANNEL_COUNTS
from migan_keras.networks.layers import Conv2D
from migan_keras.utils.rows import concatenate_flattened

Tensor = Any

_HEAD_CHANNELS = 64
# The kernel size and stride of each head's hidden layers. Every head ends at stride 16.
_HIDDEN_LAYERS = ([(4, 2), (4, 2)], [(4, 2)], [(3, 1)])
_STATISTICS_MOMENTUM = 0.99


def select_input_size(shape: Sequence[int], side: int) -> tuple[int, int]:
    """Returns the backbone's input size for images of `shape`: multiples of 16, up to `side`."""
    height, width = (16 * max(1, round(size / max(shape[:2]) * side / 16)) for size in shape[:2])
    return height, width


def _build_head(shape: tuple[int, ...], stage: int, class_count: int) -> keras.Model:
    inputs = [x := keras.Input(shape)]
    for kernel_size, strides in _HIDDEN_LAYERS[stage]:
        x = Conv2D(
            _HEAD_CHANNELS, kernel_size, strides, activation="leaky_relu", spectral_gain=1.0
        )(x)
    logits = Conv2D(1, 3, spectral_gain=1.0)(x)
    if class_count:
        inputs.append(keras.Input((), dtype="int32"))
        constraint = keras.constraints.MaxNorm(1.0, axis=1)
        embedding = layers.Embedding(class_count, x.shape[3], embeddings_constraint=constraint)
        logits += ops.sum(x * embedding(inputs[1])[:, None, None], axis=3, keepdims=True)
    return keras.Model(inputs, logits)


class FeatureHeads(keras.layers.Layer):
    """A small patch discriminator for each feature map of the backbone.

    Args:
        input_size: The backbone's input height and width.
        class_count: The number of classes; 0 for an unconditional model.
    """

    def __init__(self, input_size: tuple[int, int], class_count: int) -> None:
        super().__init__(name="feature_heads", dtype="float32")
        self.input_size = input_size
        self.heads = [
            _build_head(
                (*(side // 2 ** (stage + 2) for side in input_size), channels),
                stage,
                class_count,
            )
            for stage, channels in enumerate(CHANNEL_COUNTS)
        ]
        # For each stage, the moving mean and mean square of each channel on real images.
        self.moments = [
            self.add_weight((2, channels), "zeros", trainable=False) for channels in CHANNEL_COUNTS
        ]
        self.update_count = self.add_weight((), "zeros", trainable=False)
        self.built = True

    def list_output_sizes(self) -> list[int]:
        """Returns the number of logits of each head."""
        return [head.output_shape[1] * head.output_shape[2] for head in self.heads]

    def update_moments(
        self, real_features: Sequence[Tensor], compute_mean: Callable[..., Tensor]
    ) -> None:
        """Updates the statistics that standardize the features. They start as a plain mean."""
        momentum = ops.minimum(_STATISTICS_MOMENTUM, self.update_count / (self.update_count + 1))
        self.update_count.assign(self.update_count + 1)
        for moments, x in zip(self.moments, real_features, strict=True):
            rows = ops.reshape(x, (-1, x.shape[3]))
            values = ops.stack([compute_mean(rows, 0), compute_mean(ops.square(rows), 0)])
            moments.assign(values + momentum * (moments - values))

    def compute_logits(self, features: Sequence[Tensor], labels: list[Tensor]) -> Tensor:
        """Returns the logits of all heads in training mode, of shape (rows, positions)."""
        outputs = []
        for head, moments, x in zip(self.heads, self.moments, features, strict=True):
            mean, mean_square = ops.unstack(ops.convert_to_tensor(moments))
            variance = ops.relu(mean_square - mean * mean)
            # The floor keeps rarely active channels from dominating.
            scale = ops.rsqrt(variance + 0.01 * ops.mean(variance) + 1e-12)
            outputs.append(head([(x - mean) * scale, *labels], training=True))
        return concatenate_flattened(outputs)
