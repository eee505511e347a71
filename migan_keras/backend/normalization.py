"""Batch normalization as one fused TensorFlow kernel, in place of many elementwise operations."""

from typing import Any

from migan_keras.backend import device

Tensor = Any


def supports_fused_kernel(dtype: str) -> bool:
    """Whether oneDNN runs the code that is being traced, and has a kernel for `dtype`."""
    return not (dtype == "float16" or device.prefers_xla_inference() or device.is_tracing_xla())


def apply_fused_batch_norm(
    inputs: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalizes each channel of the last axis with the statistics of the batch.

    Returns:
        The outputs, the batch mean and the biased batch variance.
    """
    import tensorflow as tf

    rows = tf.reshape(inputs, (-1, 1, 1, inputs.shape[-1]))
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(rows, scale, offset, epsilon=epsilon)
    row_count = tf.cast(tf.shape(rows)[0], "float32")
    variance *= (row_count - 1) / row_count  # The kernel's estimate is unbiased; Keras's is not.
    return tf.reshape(outputs, tf.shape(inputs)), mean, variance
