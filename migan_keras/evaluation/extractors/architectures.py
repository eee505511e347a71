"""ResNet-18 and DINOv2, as functions of their publishers' safetensors weights.

Each network takes N x S x S x 3 images, normalized by ImageNet's mean and standard deviation, and
returns the same features as the reference implementation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from migan_keras.networks.pretrained import Weights, convolve_normalized, pad_spatially

Tensor = Any
Network = Callable[[Tensor], Tensor]

PATCH_SIZE = 14
_HEAD_SIZE = 64


def build_resnet18(weights: Weights) -> Network:
    """Returns a function that computes the 512 pooled features of timm's ResNet-18."""

    def convolve(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        return convolve_normalized(x, weights, name, norm, stride)

    def compute_features(x: Tensor) -> Tensor:
        x = ops.max_pool(pad_spatially(ops.relu(convolve(x, "conv1", "bn1", 2)), 1), 3, 2)
        for name in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
            is_downsampling = f"{name}.downsample.0.weight" in weights
            y = ops.relu(convolve(x, f"{name}.conv1", f"{name}.bn1", 1 + is_downsampling))
            if is_downsampling:
                x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
            x = ops.relu(convolve(y, f"{name}.conv2", f"{name}.bn2") + x)
        return ops.mean(x, axis=(1, 2))

    return compute_features


def _compute_bicubic_matrix(source_size: int, target_size: int) -> np.ndarray:
    """Returns the `target_size` x `source_size` matrix of PyTorch's bicubic resize (a = -0.75)."""
    centers = (np.arange(target_size) + 0.5) * source_size / target_size - 0.5
    taps = np.floor(centers)[:, None] + np.arange(-1, 3)
    t = np.abs(centers[:, None] - taps)
    spline = np.where(t <= 1, 1.25 * t**3 - 2.25 * t**2 + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    return np.einsum(
        "ij,ijk->ik", spline, np.eye(source_size)[taps.clip(0, source_size - 1).astype(int)]
    )


def build_dinov2(weights: Weights, size: int, intermediate: bool = False) -> Network:
    """Returns a function that computes the normalized class token of DINOv2, small to large.

    With `intermediate`, it computes the normalized class token and mean patch token at three
    depths from a third to a half of the blocks. Those separate generated images from real ones
    better than the last block's, and the remaining blocks are not run.
    """
    positions = weights["embeddings.position_embeddings"][0]
    width, grid_size = positions.shape[1], size // PATCH_SIZE
    stored_grid_size = round((len(positions) - 1) ** 0.5)
    resize_matrix = _compute_bicubic_matrix(stored_grid_size, grid_size)
    patch_positions = positions[1:].reshape(stored_grid_size, stored_grid_size, width)
    patch_positions = np.einsum(
        "ia,jb,abc->ijc", resize_matrix, resize_matrix, patch_positions, optimize=True
    ).astype(np.float32)
    class_token = weights["embeddings.cls_token"] + positions[:1]
    depth = sum(name.endswith("norm1.weight") for name in weights)
    output_depths = (depth // 3, 5 * depth // 12, depth // 2) if intermediate else (depth,)

    def apply_dense(x: Tensor, name: str) -> Tensor:
        return ops.add(ops.matmul(x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def apply_layer_norm(x: Tensor, name: str) -> Tensor:
        x = x - ops.mean(x, axis=-1, keepdims=True)
        x = x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def apply_attention(x: Tensor, name: str) -> Tensor:
        head_shape = (-1, grid_size * grid_size + 1, width // _HEAD_SIZE, _HEAD_SIZE)
        projections = (
            apply_dense(x, f"{name}.attention.{projection}")
            for projection in ("query", "key", "value")
        )
        attended = ops.dot_product_attention(
            *(ops.reshape(projection, head_shape) for projection in projections)
        )
        return apply_dense(ops.reshape(attended, (*head_shape[:2], width)), f"{name}.output.dense")

    def compute_features(x: Tensor) -> Tensor:
        name = "embeddings.patch_embeddings.projection"
        x = ops.conv(x, weights[f"{name}.weight"].transpose(2, 3, 1, 0), PATCH_SIZE)
        x = ops.reshape(
            x + weights[f"{name}.bias"] + patch_positions, (-1, grid_size * grid_size, width)
        )
        x = ops.concatenate([ops.zeros_like(x[:, :1]) + class_token, x], axis=1)
        outputs = []
        for index in range(output_depths[-1]):
            name = f"encoder.layer.{index}"
            y = apply_attention(apply_layer_norm(x, f"{name}.norm1"), f"{name}.attention")
            x = x + y * weights[f"{name}.layer_scale1.lambda1"]
            y = ops.gelu(
                apply_dense(apply_layer_norm(x, f"{name}.norm2"), f"{name}.mlp.fc1"),
                approximate=False,
            )
            x = x + apply_dense(y, f"{name}.mlp.fc2") * weights[f"{name}.layer_scale2.lambda1"]
            if index + 1 in output_depths:
                tokens = apply_layer_norm(x, "layernorm")
                outputs += [tokens[:, 0], ops.mean(tokens[:, 1:], axis=1)]
        return ops.concatenate(outputs, axis=1) if intermediate else outputs[0]

    return compute_features
