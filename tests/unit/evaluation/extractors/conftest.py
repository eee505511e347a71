import keras
import pytest
from support import ON_JAX


def is_tf32_disabled():
    if ON_JAX:
        import jax

        return jax.config.jax_default_matmul_precision in ("highest", "float32")
    import tensorflow as tf

    return not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.fixture
def tf32_disabled_flags(monkeypatch):
    """Records whether TF32 is disabled in each convolution, and checks that it is restored."""
    flags, convolve = [], keras.ops.conv

    def record_convolution(*args, **kwargs):
        flags.append(is_tf32_disabled())
        return convolve(*args, **kwargs)

    monkeypatch.setattr(keras.ops, "conv", record_convolution)
    yield flags
    assert not is_tf32_disabled()
