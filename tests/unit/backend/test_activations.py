import keras
import numpy as np
import pytest
from keras import ops

from migan_keras.backend import activations, backend

pytestmark = pytest.mark.both_backends


def test_leaky_relu_has_the_first_and_second_derivatives_of_its_definition():
    x, slopes = ops.array([-2.0, 3.0]), np.array([0.2, 1.0])

    def differentiate(function, inputs):
        outputs, _, pull_back = backend.compute_vjp(lambda x: (function(x), None), [], [inputs])
        return pull_back(ops.ones_like(outputs))[1][0]

    def square_activation(inputs):
        return ops.square(activations.apply_in_training(keras.activations.leaky_relu, inputs))

    np.testing.assert_allclose(square_activation(x), [0.16, 9], rtol=1e-6)
    np.testing.assert_allclose(differentiate(square_activation, x), [-0.16, 6], rtol=1e-6)
    second = differentiate(lambda inputs: differentiate(square_activation, inputs), x)
    np.testing.assert_allclose(second, 2 * slopes**2, rtol=1e-6)
