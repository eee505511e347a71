"""TensorFlow and JAX behind one protocol. `backend` is the module for Keras's current backend."""

import keras

from migan_keras.backend.protocol import Backend

backend: Backend
if keras.backend.backend() == "tensorflow":
    from migan_keras.backend import tensorflow_backend

    backend = tensorflow_backend
elif keras.backend.backend() == "jax":
    from migan_keras.backend import jax_backend

    backend = jax_backend
else:
    raise ImportError(
        "migan-keras runs on TensorFlow or JAX. Set KERAS_BACKEND=tensorflow or "
        f"KERAS_BACKEND=jax. Received: backend={keras.backend.backend()!r}"
    )
