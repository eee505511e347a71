import functools

import keras
import numpy as np
import pytest
from autodiff import compute_weight_gradients
from keras import ops
from support import ON_JAX

from migan_keras.backend import convolution


@pytest.mark.both_backends
@pytest.mark.parametrize("use_xla", [True] if ON_JAX else [False, True])
@pytest.mark.parametrize(("channels", "dtype"), [(3, "float32"), (6, "float32"), (6, "bfloat16")])
def test_gradients_match_keras_convolutions(channels, dtype, use_xla):
    random = np.random.default_rng(0)
    shapes = (2, 8, 6, channels), (2, 4, 3, 5), (4, 4, channels, 5)
    variables = [keras.Variable(random.normal(size=shape) / 4, dtype="float32") for shape in shapes]

    def compute_gradients(convolve, convolve_transpose, dtype):
        def compute_loss():
            high_resolution, low_resolution, kernel = (ops.cast(x, dtype) for x in variables)
            outputs = convolve(high_resolution, kernel), convolve_transpose(low_resolution, kernel)
            return sum(ops.sum(ops.sin(ops.cast(output, "float32"))) for output in outputs)

        return compute_weight_gradients(compute_loss, variables)

    expected_gradients = compute_gradients(
        functools.partial(ops.conv, strides=2, padding="same"),
        functools.partial(ops.conv_transpose, strides=2, padding="same"),
        "float32",
    )

    def compute_actual_gradients():
        return compute_gradients(
            convolution.convolve_stride2_in_training,
            convolution.convolve_transpose_stride2_in_training,
            dtype,
        )

    if use_xla and not ON_JAX:
        import tensorflow as tf

        compute_actual_gradients = tf.function(
            compute_actual_gradients, autograph=False, jit_compile=True
        )
    for actual, expected in zip(compute_actual_gradients(), expected_gradients, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 if dtype == "float32" else 0.06)
