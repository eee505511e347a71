"""The 4x4 stride-2 convolution and its transpose, optimized for the CPU.

The convolution, its transpose and its kernel gradient derive from one bilinear map, and the
gradients of each are the other two. Each is dispatched to the fastest kernel:

- XLA's CPU convolutions are slow and its matrix products fast, so under XLA all three are products.
- oneDNN is slow in two cases. A transposed convolution with few output channels leaves most vector
  lanes idle, and its bfloat16 kernel gradient is several times slower than a matrix product.

A kernel has shape (4, 4, high-resolution channels, low-resolution channels).
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from migan_keras.backend import device

Tensor = Any

_MAX_NARROW_CHANNELS = 4
_PADDING = ((0, 0), (1, 1), (1, 1), (0, 0))


def convolve_stride2(high_resolution: Tensor, kernel: Tensor) -> Tensor:
    """`ops.conv` with stride 2 and "same" padding, for images with even sides."""
    if not device.is_tracing_xla():
        return ops.conv(high_resolution, kernel, strides=2, padding="same")
    _, height, width, _ = high_resolution.shape
    low_resolution = ops.matmul(_extract_patches(high_resolution), _flatten_to_rows(kernel))
    return ops.reshape(low_resolution, (-1, height // 2, width // 2, kernel.shape[3]))


def convolve_transpose_stride2(low_resolution: Tensor, kernel: Tensor) -> Tensor:
    """`ops.conv_transpose` with stride 2 and "same" padding."""
    _, height, width, _ = low_resolution.shape
    channels = kernel.shape[2]
    if not device.is_tracing_xla() and channels > _MAX_NARROW_CHANNELS:
        return ops.conv_transpose(low_resolution, kernel, strides=2, padding="same")
    if device.is_tracing_xla():
        blocks = _compute_blocks_by_matmul(low_resolution, kernel)
    else:
        blocks = _compute_blocks_by_convolution(low_resolution, kernel)
    return ops.reshape(blocks, (-1, 2 * height + 2, 2 * width + 2, channels))[:, 1:-1, 1:-1]


@ops.custom_gradient
def convolve_stride2_in_training(high_resolution: Tensor, kernel: Tensor) -> Tensor:
    """`convolve_stride2`, with gradients that also use the optimized kernels."""

    def compute_gradients(*args: Tensor) -> tuple[Tensor, Tensor]:
        input_gradient = convolve_transpose_stride2_in_training(args[0], kernel)
        return input_gradient, _compute_kernel_gradient(high_resolution, args[0])

    return convolve_stride2(high_resolution, kernel), compute_gradients


@ops.custom_gradient
def convolve_transpose_stride2_in_training(low_resolution: Tensor, kernel: Tensor) -> Tensor:
    """`convolve_transpose_stride2`, with gradients that also use the optimized kernels."""

    def compute_gradients(*args: Tensor) -> tuple[Tensor, Tensor]:
        input_gradient = convolve_stride2_in_training(args[0], kernel)
        return input_gradient, _compute_kernel_gradient(args[0], low_resolution)

    return convolve_transpose_stride2(low_resolution, kernel), compute_gradients


def _compute_kernel_gradient(high_resolution: Tensor, low_resolution: Tensor) -> Tensor:
    shape = (4, 4, high_resolution.shape[3], low_resolution.shape[3])
    if device.is_tracing_xla():
        # Without the barrier, XLA folds the transpose into a product that has no fast kernel.
        product = ops.matmul(
            _apply_optimization_barrier(ops.transpose(_flatten_to_rows(low_resolution))),
            _extract_patches(high_resolution),
        )
        return ops.reshape(ops.transpose(product), shape)
    import tensorflow as tf

    if high_resolution.dtype == tf.float32 or high_resolution.shape[3] <= _MAX_NARROW_CHANNELS:
        return tf.compat.v1.nn.conv2d_backprop_filter(
            high_resolution, shape, low_resolution, (1, 2, 2, 1), "SAME"
        )
    return tf.reshape(
        tf.matmul(
            _extract_patches(high_resolution), _flatten_to_rows(low_resolution), transpose_a=True
        ),
        shape,
    )


def _apply_optimization_barrier(x: Tensor) -> Tensor:
    if device.ON_TENSORFLOW:
        from tensorflow.compiler.tf2xla.python.xla import optimization_barrier
    else:
        from jax.lax import optimization_barrier
    return keras.tree.flatten(optimization_barrier(x))[0]


def _flatten_to_rows(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[-1]))


def _extract_patches(high_resolution: Tensor) -> Tensor:
    """Returns one row per window, with its 4 x 4 x C values in the kernel's order."""
    _, height, width, channels = high_resolution.shape
    if device.is_tracing_xla():
        h, w = height // 2, width // 2
        pairs = ops.reshape(ops.pad(high_resolution, _PADDING), (-1, h + 1, 2, w + 1, 2 * channels))
        parts = [pairs[:, a : a + h, r, b : b + w] for a, r, b in np.ndindex(2, 2, 2)]
        return _flatten_to_rows(ops.concatenate(parts, axis=3))
    rows, columns = np.arange(0, height, 2)[:, None] + np.arange(4), np.arange(width // 2)
    windows = rows[:, None, :, None] * (width // 2 + 1) + columns[:, None, None] + np.arange(2)
    pairs = ops.reshape(
        ops.pad(high_resolution, _PADDING), (-1, (height + 2) * (width // 2 + 1), 2 * channels)
    )
    return ops.reshape(ops.take(pairs, windows.ravel(), axis=1), (-1, 16 * channels))


def _compute_blocks_by_matmul(low_resolution: Tensor, kernel: Tensor) -> Tensor:
    """Returns the padded output as N x (h + 1) x 2 x (w + 1) x 2C, by summing the windows."""
    _, height, width, _ = low_resolution.shape
    windows = ops.matmul(_flatten_to_rows(low_resolution), ops.transpose(_flatten_to_rows(kernel)))
    windows = ops.reshape(windows, (-1, height, width, 2, 2, 2, 2 * kernel.shape[2]))

    def shift_window(a: int, row: int, b: int) -> Tensor:
        return ops.pad(windows[:, :, :, a, row, b], ((0, 0), (a, 1 - a), (b, 1 - b), (0, 0)))

    return ops.stack(
        [sum(shift_window(a, row, b) for a, b in np.ndindex(2, 2)) for row in (0, 1)], 2
    )


def _compute_blocks_by_convolution(low_resolution: Tensor, kernel: Tensor) -> Tensor:
    """Returns the same blocks, by computing the four pixels of each 2x2 block as channels."""
    width, (channels, input_channels) = low_resolution.shape[2], kernel.shape[2:]
    taps = ops.flip(ops.reshape(kernel, (2, 2, 2, 2, channels, input_channels)), axis=(0, 2))
    taps = ops.reshape(
        ops.transpose(taps, (0, 2, 5, 1, 3, 4)), (2, 2, input_channels, 4 * channels)
    )
    blocks = ops.conv(ops.pad(low_resolution, _PADDING), taps, padding="valid")
    blocks = ops.reshape(blocks, (-1, width + 1, 2, 2 * channels))
    return ops.transpose(blocks, (0, 2, 1, 3))
