from pathlib import Path

import numpy as np
import pytest
from support import SMALL_MODEL_FIELDS, build_small_gan, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.callbacks.events import read_curves


@pytest.mark.slow
def test_tensorboard_writes_every_summary():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model = mk.from_recipe("mnist_ali", **SMALL_MODEL_FIELDS, shape=(8, 8, 1), pi=0.1)
    callback = mk.callbacks.TensorBoard("logs", create_noise_images(seed=1))
    history = model.fit(create_noise_images(), epochs=2, callbacks=[callback], verbose=0).history
    events = EventAccumulator("logs").Reload()
    tags, curves = events.Tags(), read_curves(Path("logs"))
    assert set(tags["images"]) == {"samples", "reconstructions"}
    assert set(tags["histograms"]) == {"logits/train", "logits/held_out", "logits/generated"}
    assert b"pi = 0.1" in events.Tensors("recipe")[0].tensor_proto.string_val[0]
    assert curves["bits/ceiling"][0][1] == pytest.approx(0.469, abs=1e-3)
    for tag, name in (
        ("bits/bound_x", "bound_x_bits"),
        ("quality/held_out_distance", "held_out_distance"),
    ):
        assert dict(curves[tag])[12] == pytest.approx(history[name][-1], rel=1e-5)
    assert {"rates/encoder", "gradients/effective_samples", "speed/examples_per_second"} < set(
        curves
    )


def test_logs_without_a_lower_bound_have_no_bits_curves():
    model, callback = build_small_gan(), mk.callbacks.TensorBoard("logs", create_vectors(seed=1))
    callback.set_model(model)
    callback.set_params({"epochs": 1})
    callback.set_data((create_vectors(),), None, 32)
    logs = {"d_loss": 1.5, "g_loss": -2.0, "accuracy": 0.25, "matrix": np.eye(2), "note": "text"}
    with callback:
        callback.on_epoch_begin(0)
        model.training_state.step.assign(1000)  # The diagnostics run from step 500.
        callback.on_epoch_end(0, logs)
    curves = read_curves(Path("logs"))
    assert curves["losses/discriminator"] == [(1000, 1.5)]
    assert curves["losses/generator"] == [(1000, -2.0)]
    assert [tag for tag in curves if tag.startswith("metrics/")] == ["metrics/accuracy"]
    assert not [tag for tag in curves if "bits" in tag]
    assert "held_out_distance" in logs
