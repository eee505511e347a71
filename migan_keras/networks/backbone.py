"""The frozen ImageNet network that feature heads read: timm's MobileNetV4-Conv-Small.

Its first three stages cost a tenth of the multiplications of ResNet-18's.
"""

from collections.abc import Callable
from typing import Any

from keras import ops

from migan_keras.networks import pretrained
from migan_keras.networks.pretrained import Weights, convolve_normalized

Tensor = Any
Backbone = Callable[[Tensor], list[Tensor]]

WEIGHTS_NAME = "mobilenet"
# Of the feature maps at strides 4, 8 and 16.
CHANNEL_COUNTS = (32, 64, 96)

_BOTTLENECK_COUNT = 6


def compute_feature_maps(x: Tensor, weights: Weights) -> list[Tensor]:
    """Returns the three feature maps of images that are normalized as for ImageNet."""

    def convolve(x: Tensor, name: str, stride: int = 1, norm: str = "bn") -> Tensor:
        return convolve_normalized(x, weights, f"{name}.conv", f"{name}.{norm}", stride)

    def apply_bottleneck(x: Tensor, name: str, stride: int) -> Tensor:
        y = convolve(x, f"{name}.dw_start") if f"{name}.dw_start.conv.weight" in weights else x
        y = ops.relu(convolve(y, f"{name}.pw_exp"))
        if f"{name}.dw_mid.conv.weight" in weights:
            y = ops.relu(convolve(y, f"{name}.dw_mid", stride))
        y = convolve(y, f"{name}.pw_proj")
        return y + x if stride == 1 else y

    feature_maps = []
    x = ops.relu(convolve_normalized(x, weights, "conv_stem", "bn1", 2))
    for stage in (0, 1):
        x = ops.relu(convolve(x, f"blocks.{stage}.0", 2, "bn1"))
        x = ops.relu(convolve(x, f"blocks.{stage}.1", 1, "bn1"))
        feature_maps.append(x)
    for index in range(_BOTTLENECK_COUNT):
        x = apply_bottleneck(x, f"blocks.2.{index}", 1 if index else 2)
    return [*feature_maps, x]


def load_backbone(size: tuple[int, int], value_range: tuple[float, float], dtype: str) -> Backbone:
    """Returns a differentiable function from images to float32 feature maps.

    The weights are constants of the function, so no saved model contains them.

    Args:
        size: The height and width that the images are resized to.
        value_range: The range of their pixels.
        dtype: The type that the network computes in.
    """
    weights = pretrained.read_weights(pretrained.locate_weights(WEIGHTS_NAME))
    low, high = value_range
    scale = 255 / (high - low) / pretrained.IMAGENET_STD
    offset = -low * scale - pretrained.IMAGENET_MEAN / pretrained.IMAGENET_STD

    def compute_features(images: Tensor) -> list[Tensor]:
        if images.shape[3] in (2, 4):
            images = images[..., :-1]  # Without alpha. One channel broadcasts to three below.
        if tuple(images.shape[1:3]) != size:
            images = _resize_images(images, size)
        feature_maps = compute_feature_maps(ops.cast(images * scale + offset, dtype), weights)
        return [ops.cast(x, "float32") for x in feature_maps]

    return compute_features


def _resize_images(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Averages whole blocks first: TensorFlow's antialiased resize does not compile under XLA."""
    factor = min(old // new for old, new in zip(images.shape[1:3], size, strict=True))
    images = ops.average_pool(images, factor, factor) if factor > 1 else images
    return images if tuple(images.shape[1:3]) == size else ops.image.resize(images, size)
