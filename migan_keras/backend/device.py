"""What the hardware is good at, so that defaults can take its fastest path."""

import functools
import os
import platform
import re
from pathlib import Path

import keras

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


@functools.cache
def has_accelerator() -> bool:
    if ON_TENSORFLOW:
        import tensorflow as tf

        return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())
    import jax

    return jax.default_backend() != "cpu"


@functools.cache
def has_onednn() -> bool:
    """Whether TensorFlow's CPU convolutions and matrix products go through oneDNN."""
    if not ON_TENSORFLOW:
        return False
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


def prefers_xla_inference() -> bool:
    """Whether XLA beats the framework's own kernels at a forward pass, or is the only choice."""
    return has_accelerator() or not has_onednn()


def prefers_device_data() -> bool:
    """Whether a compiled loop should gather the batches. On a CPU, XLA's loops halve the speed."""
    return has_accelerator()


def is_tracing_xla() -> bool:
    """Whether XLA will compile the code that is being traced."""
    if not ON_TENSORFLOW:
        return True
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


@functools.cache
def has_fast_bfloat16() -> bool:
    """Whether bfloat16 is native: NVIDIA GPUs from Ampere on, or a CPU with AVX-512 BF16."""
    if not has_accelerator():
        cpu = Path("/proc/cpuinfo")
        return has_onednn() and cpu.exists() and "avx512_bf16" in cpu.read_text()
    if ON_TENSORFLOW:
        import tensorflow as tf

        details = map(
            tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")
        )
        return all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in details)
    import jax

    return float(getattr(jax.devices()[0], "compute_capability", 8)) >= 8


def get_hardware_name() -> str:
    """The hardware in words, for records and benchmarks."""
    if not has_accelerator():
        cpu = Path("/proc/cpuinfo")
        models = re.findall(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else []
        cores = len(os.sched_getaffinity(0)) if models else os.cpu_count()
        return f"{cores}-core CPU ({models[0] if models else platform.machine()})"
    if ON_TENSORFLOW:
        import tensorflow as tf

        gpus = tf.config.get_visible_devices("GPU")
        kinds = [tf.config.experimental.get_device_details(gpu).get("device_name") for gpu in gpus]
    else:
        import jax

        kinds = [each.device_kind for each in jax.local_devices()]
    return f"{len(kinds)} x {kinds[0]}" if kinds else "an accelerator"
