"""Checks of the accelerator's code paths. Without a GPU, each test is skipped."""

import keras
import numpy as np
import pytest
from support import build_small_model, create_noise_images

from migan_keras.models import device_batches

pytestmark = [pytest.mark.gpu, pytest.mark.both_backends, pytest.mark.slow]


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_compiled_multi_step_training_updates_the_generator(precision):
    fields = {"augment": True, "r1": 0.1, "penalty_interval": 4, "precision": precision}
    fields |= {"feature_heads": True, "feature_start": 0, "upsampling": "nearest"}
    model = build_small_model("mnist_ali", **fields)
    initial_samples = model.sample(8, seed=0)
    history = model.fit(create_noise_images(), steps_per_epoch=64, verbose=0).history
    assert model.jit_compile and model.step == 64
    assert np.isfinite(history["d_loss"]).all() and history["skipped_steps"][0] < 16
    assert (model.sample(8, seed=0) != initial_samples).any()


def test_device_batches_log_the_same_losses_as_host_batches(monkeypatch):
    def compute_losses():
        keras.utils.set_random_seed(0)
        model = build_small_model(seed=0, optimizer="adam", precision="float32")
        return model.fit(create_noise_images(), steps_per_epoch=35, verbose=0).history["d_loss"]

    losses = compute_losses()
    monkeypatch.setattr(device_batches, "MAX_DEVICE_BYTES", 0)
    assert losses == pytest.approx(compute_losses(), rel=1e-2)
