"""Extractors with published weights: locates the weights, and preprocesses images for them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from keras import ops
from PIL import Image

from migan_keras.data import images
from migan_keras.evaluation.extractors import architectures, base, inception
from migan_keras.evaluation.extractors.base import ExtractFunction, Extractor
from migan_keras.models.preset_format import compute_file_digest
from migan_keras.networks.pretrained import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    REPOSITORIES,
    locate_weights,
    read_weights,
)
from migan_keras.utils import plotting
from migan_keras.utils.errors import InputError


class HubModel(NamedTuple):
    """A repository on the Hugging Face Hub, and the default and valid image sizes for it."""

    repository: str
    image_size: int
    valid_sizes: range


_PATCH_SIZE = architectures.PATCH_SIZE
HUB = {
    "resnet18": HubModel(REPOSITORIES["resnet18"], 64, range(32, 513)),
    "dinov2": HubModel(REPOSITORIES["dinov2"], 224, range(2 * _PATCH_SIZE, 519, _PATCH_SIZE)),
    "inception": HubModel(REPOSITORIES["inception"], 299, range(299, 300)),
}

# The classifier runs DINOv2 at this size: 37 tokens, where 224 px has 257.
_CLASSIFIER_DINOV2_SIZE = 84
_MAX_RESNET18_TENSOR_COUNT = 130


def convert_to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Returns uint8 images with three channels. More than 4 channels are tiled in grayscale."""
    return images.conform_images(plotting.tile_channels(pixels), images.ResizeOptions(channels=3))


def resize_images(pixels: np.ndarray, size: int) -> np.ndarray:
    """Returns N x `size` x `size` x 3 uint8 images, resized bicubically without cropping."""
    rgb_images = map(Image.fromarray, convert_to_rgb(pixels))
    resized = (image.resize((size, size), Image.Resampling.BICUBIC) for image in rgb_images)
    return np.stack([np.asarray(image) for image in resized])


def _detect_architecture(weights: architectures.Weights, path: Path) -> str:
    if "encoder.layer.0.mlp.fc1.weight" in weights:
        return "dinov2"
    if "layer4.1.conv2.weight" in weights and len(weights) <= _MAX_RESNET18_TENSOR_COUNT:
        return "resnet18"
    if "Mixed_7c.branch_pool.conv.weight" in weights and "fc.weight" in weights:
        return "inception"
    raise InputError(
        f"{path} is not timm's ResNet-18 or Inception v3, or DINOv2 in the transformers layout. "
        "Pass any other network as a Keras model."
    )


def _validate_size(size: int, architecture: str, name: str) -> None:
    sizes = HUB[architecture].valid_sizes
    if size not in sizes:
        multiple = f"a multiple of {sizes.step} " if sizes.step > 1 else ""
        expected = f"{multiple}from {sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
        raise InputError(
            f"The image size for {architecture} must be {expected}. "
            f"Received: extractor={f'{name}@{size}'!r}"
        )


def _compile_imagenet_network(network: architectures.Network, size: int) -> ExtractFunction:
    extract_features = base.compile_network(
        lambda x: network((ops.cast(x, "float32") - IMAGENET_MEAN) / IMAGENET_STD), (size, size)
    )
    return lambda x: extract_features(resize_images(x, size))


def _create_inception_extractor(
    weights: architectures.Weights, source: str, digest: str
) -> Extractor:
    """Resizes as pytorch-fid does: bilinearly, in floating point, and without antialiasing."""
    network, size = inception.build_inception_v3(weights), HUB["inception"].image_size
    extract_features = base.compile_network(
        lambda x: network(ops.image.resize(ops.cast(x, "float32") / 127.5 - 1, (size, size))),
        (size, size),
    )
    return Extractor(
        f"{source} at {size} px",
        lambda x: extract_features(convert_to_rgb(x)),
        f"{digest} {size} bilinear uncropped",
        max_count=2000,
        architecture="inception",
        compute_logits=lambda features: features @ weights["fc.weight"].T + weights["fc.bias"],
    )


def load_pretrained_extractor(
    name: str, size: int | None = None, for_classifier: bool = False, allow_download: bool = True
) -> Extractor:
    """Loads ResNet-18, DINOv2 or Inception v3.

    Args:
        name: A key of `HUB`, or the path of a weights file or of its directory.
        size: The size that images are resized to. The default is the architecture's.
        for_classifier: Whether DINOv2 returns its intermediate features, at a fixed small size.
        allow_download: Whether weights that are not cached may be downloaded.
    """
    if size is not None and name in HUB:  # Before any download.
        _validate_size(size, name, name)
    path = locate_weights(name, allow_download)
    weights, digest = read_weights(path), compute_file_digest(path)
    architecture = _detect_architecture(weights, path)
    size, variant, max_count = HUB[architecture].image_size if size is None else size, "", 10_000
    _validate_size(size, architecture, name)
    source = HUB[name].repository if name in HUB else f"{architecture} {digest[:8]}"
    if architecture == "inception":
        return _create_inception_extractor(weights, source, digest)
    if architecture == "resnet18":
        network = architectures.build_resnet18(weights)
    else:
        if for_classifier:
            size, variant, max_count = _CLASSIFIER_DINOV2_SIZE, " (intermediate blocks)", 2000
        network = architectures.build_dinov2(weights, size, intermediate=for_classifier)
    return Extractor(
        f"{source}{variant} at {size} px",
        _compile_imagenet_network(network, size),
        # The digest includes the preprocessing, so that a change to it invalidates the cache.
        f"{digest}{variant} {size} bicubic uncropped",
        max_count,
        architecture,
    )
