import keras
import numpy as np
import pytest
from autodiff import compute_weight_gradients
from keras import ops

from migan_keras.networks.layers import BatchNormalization, Dense


@pytest.mark.both_backends
def test_spectral_norm_gradient_includes_singular_value_term():
    layer, inputs = Dense(3, spectral_gain=1.3, use_bias=False), np.eye(5, dtype="float32")
    for _ in range(60):
        normalized_kernel = layer(inputs, training=True)
    assert np.linalg.svd(normalized_kernel, compute_uv=False)[0] == pytest.approx(1.3, rel=1e-4)
    kernel = layer.kernel.numpy()
    target = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")
    u, s, vt = np.linalg.svd(kernel)
    # Equation 12 of Miyato et al.
    expected = 1.3 / s[0] * (target - np.sum(target * kernel) / s[0] * np.outer(u[:, 0], vt[0]))
    (actual,) = compute_weight_gradients(lambda: ops.sum(layer(inputs) * target), [layer.kernel])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.both_backends
@pytest.mark.parametrize("shape", [(5, 3), (2, 4, 6, 3)])
def test_batch_norm_matches_keras_in_training(shape):
    inputs = keras.Variable(np.random.default_rng(0).normal(1, 2, shape), dtype="float32")

    def run_layer(layer):
        def compute_loss():
            return ops.sum(ops.sin(layer(ops.array(inputs), training=True) + 1))

        layer.build(shape)
        loss = compute_loss()
        statistics = [weight.numpy() for weight in layer.non_trainable_weights]
        gradients = compute_weight_gradients(compute_loss, [inputs, *layer.trainable_weights])
        return [loss, *statistics, *gradients]

    expected_values = run_layer(keras.layers.BatchNormalization(momentum=0.9))
    for actual, expected in zip(run_layer(BatchNormalization()), expected_values, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
