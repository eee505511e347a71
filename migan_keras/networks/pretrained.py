"""Published weights that both training and evaluation use."""

from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from migan_keras.utils.errors import InputError

Tensor = Any
Weights = dict[str, np.ndarray]

REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "dinov2": "facebook/dinov2-small",
    "inception": "timm/inception_v3.tv_in1k",
    "mobilenet": "timm/mobilenetv4_conv_small.e2400_r224_in1k",
}
WEIGHTS_FILE_NAME = "model.safetensors"

# Per RGB channel, for pixels in 0..255.
IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)


class WeightsUnavailableError(InputError):
    """Published weights are not cached and could not be downloaded."""


def locate_weights(name: str, allow_download: bool = True) -> Path:
    """Returns the weights file for `name`: a key of `REPOSITORIES`, a directory or a file."""
    if name not in REPOSITORIES:
        path = Path(name).expanduser()
        return path / WEIGHTS_FILE_NAME if path.is_dir() else path
    import huggingface_hub

    repository = REPOSITORIES[name]
    cached_path = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE_NAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    if not allow_download:
        raise WeightsUnavailableError(f"The {name} weights are not cached.")
    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE_NAME))
    except Exception as error:  # The client raises the exceptions of several HTTP libraries.
        raise WeightsUnavailableError(
            f"The {name} weights are not cached and could not be downloaded "
            f"({type(error).__name__}). Put {WEIGHTS_FILE_NAME} from huggingface.co/{repository} "
            "in a directory and pass that as the extractor, or use 'random', which needs no "
            f"weights. Received: extractor={name!r}"
        ) from error


def read_weights(path: Path) -> Weights:
    """Returns the tensors of a safetensors file as float32 arrays."""
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"No extractor weights could be read from {path}: {error}") from None
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def pad_spatially(x: Tensor, padding: int) -> Tensor:
    return ops.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))


def convolve_normalized(
    x: Tensor, weights: Weights, name: str, norm: str, stride: int = 1
) -> Tensor:
    """Applies the PyTorch convolution `name`, with the batch norm `norm` folded into it."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    is_depthwise = kernel.shape[2] == 1
    kernel = ops.cast(kernel.swapaxes(2, 3) if is_depthwise else kernel, x.dtype)
    if stride > 1:  # "same" would pad only the end of each axis.
        x = pad_spatially(x, kernel.shape[0] // 2)
    convolve = ops.depthwise_conv if is_depthwise else ops.conv
    return ops.add(
        convolve(x, kernel, stride, "valid" if stride > 1 else "same"), ops.cast(bias, x.dtype)
    )
