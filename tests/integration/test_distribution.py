import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
from support import (
    ON_JAX,
    ROOT,
    SMALL_MODEL_FIELDS,
    create_noise_images,
    run_migan,
    run_python,
)

import migan_keras as mk

pytestmark = [pytest.mark.both_backends, pytest.mark.slow]

TWO_CPUS = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}


def test_two_replicas_match_one():
    """Each replica must draw its own noise, and reductions must span both."""
    run_python(ROOT / "tests/replicas.py", "out.npz", **TWO_CPUS)
    result = np.load("out.npz")
    assert result["replicas"] == 2
    np.testing.assert_allclose(result["two"], result["one"], atol=1e-5)
    np.testing.assert_allclose(result["two_logs"], result["one_logs"], rtol=1e-3, atol=1e-5)


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_a_distributed_run_matches_a_plain_one_and_only_the_chief_writes():
    """Two machines on TensorFlow, and two devices on JAX."""
    np.save("images.npy", create_noise_images())
    recipe = mk.load_recipe("quickstart").replace(
        **SMALL_MODEL_FIELDS, shape=(8, 8, 1), family="mlp", batch_norm=False, steps=6
    )
    Path("recipe.toml").write_text(recipe.to_toml())
    addresses = [find_free_address(), find_free_address()]

    def run_worker(index):
        cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
        arguments = [
            "train",
            "recipe.toml",
            "--data=images.npy",
            f"--out=run{index}",
            "--distribute",
        ]
        run_migan(*arguments, TF_CONFIG=json.dumps(cluster), **TWO_CPUS)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_worker, (0,) if ON_JAX else (0, 1)))
    assert not Path("run1").exists()
    together, alone = keras.saving.load_model("run0/model.keras"), mk.train(recipe, "images.npy")
    assert together.step == 6
    np.testing.assert_allclose(together.sample(8, 0), alone.sample(8, 0), atol=2)
