"""Each backend's own automatic differentiation, as a reference for the library's gradients."""

import keras
from support import ON_JAX


def compute_weight_gradients(compute_loss, weights):
    """Returns the gradients of `compute_loss()` with respect to the Keras variables `weights`."""
    if ON_JAX:
        import jax

        def compute_stateless(values):
            with keras.StatelessScope(list(zip(weights, values, strict=True))):
                return compute_loss()

        return jax.grad(compute_stateless)([weight.value for weight in weights])
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = compute_loss()
    return tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero")


def compute_input_gradients(function, inputs):
    """Returns the gradients of the sum of `function(*inputs)` with respect to `inputs`."""
    inputs = [keras.ops.convert_to_tensor(x) for x in inputs]
    if ON_JAX:
        import jax

        return jax.grad(lambda inputs: function(*inputs).sum())(inputs)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    return tape.gradient(outputs, inputs, unconnected_gradients="zero")
