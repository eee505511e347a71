import gc
import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The networks here are so small that compiling them takes longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# `make test` runs two processes, and their thread pools would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from migan_keras.backend import device  # isort: skip
import keras

# Tracing allocates many objects, and each full collection would visit all imported modules.
gc.freeze()
gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    """Every test is seeded, and has a working directory and a cache of its own."""
    keras.utils.set_random_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIGAN_CACHE", str(tmp_path / ".cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("jax_only") and keras.backend.backend() != "jax":
        pytest.skip("needs KERAS_BACKEND=jax")
    if item.get_closest_marker("gpu") and not device.has_accelerator():
        pytest.skip("needs a GPU")
