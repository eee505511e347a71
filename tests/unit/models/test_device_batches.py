"""The accelerator's training loop, forced on any device, against batches from the host."""

import keras
import numpy as np
import pytest
from keras import ops
from support import create_vectors, get_model_state

import migan_keras as mk
from migan_keras.backend import device
from migan_keras.data.batch_stream import BatchStream
from migan_keras.models import device_batches

pytestmark = pytest.mark.both_backends

EXAMPLES, LABELS = create_vectors(20), np.arange(20) % 2
# Each epoch has two loops of 3 steps and a remainder of 1, and batches span passes over the data.
FIT_OPTIONS = {"batch_size": 8, "steps_per_epoch": 7, "epochs": 2, "verbose": 0}


class BatchLoggingGAN(mk.GAN):
    def train_step(self, data):
        examples, labels = data
        assert tuple(examples.shape) == (8, 3)
        checksum = ops.sum(
            examples[:, 0] * ops.cast(labels + 1, "float32") * np.arange(8, dtype="f")
        )
        return super().train_step(data) | {"checksum": checksum}


def build_conditional_network(input_size, output_size):
    inputs, labels = keras.Input((input_size,)), keras.Input((), dtype="int32")
    outputs = keras.layers.Dense(output_size, use_bias=False)(inputs)
    return keras.Model([inputs, labels], outputs + keras.layers.Embedding(2, output_size)(labels))


def build_model(**options):
    keras.utils.set_random_seed(0)
    generator, discriminator = build_conditional_network(2, 3), build_conditional_network(3, 1)
    model = BatchLoggingGAN(generator, discriminator, classes=2, seed=0)
    model.compile("sgd", "sgd", **{"jit_compile": True, "steps_per_execution": 3} | options)
    return model


def fit_model(model, *callbacks):
    """Returns the checksum of the last batch of each execution that was not skipped."""
    checksums = []
    recorder = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: checksums.append(logs.get("checksum"))
    )
    model.fit(EXAMPLES, LABELS, callbacks=[*callbacks, recorder], **FIT_OPTIONS)
    return [checksum for checksum in checksums if checksum is not None]


def test_device_loop_matches_host_batches_and_resumes(monkeypatch):
    monkeypatch.setattr(device, "prefers_device_data", lambda: False)
    expected_model, model = build_model(steps_per_execution=1), build_model()
    initial_weights = model.get_weights()
    expected_checksums = np.take(fit_model(expected_model), [2, 5, 6, 9, 12, 13])

    monkeypatch.setattr(device, "prefers_device_data", lambda: True)
    with monkeypatch.context() as patch:
        patch.setattr(BatchStream, "iterate_chunks", lambda self: iter(()))
        assert fit_model(model) == pytest.approx(expected_checksums, rel=1e-5)
    assert model.step == 14 and model.device_batches is None
    for actual, expected in zip(*map(get_model_state, (model, expected_model)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)

    def restore_position(logs):
        model.set_weights(initial_weights)
        model.training_state.step.assign(10)
        model.resume_at(epoch=1, step_count=3)

    checksums = fit_model(model, keras.callbacks.LambdaCallback(on_train_begin=restore_position))
    assert checksums == pytest.approx(expected_checksums[4:], rel=1e-5)


def test_only_small_arrays_in_memory_stay_on_the_device(monkeypatch):
    def can_keep(model, examples=EXAMPLES):
        return device_batches.can_keep_on_device(model, BatchStream((examples,), 8, None, True))

    model = build_model()
    assert can_keep(model) == device.has_accelerator()
    monkeypatch.setattr(device, "prefers_device_data", lambda: True)
    assert can_keep(model)
    np.save("examples.npy", EXAMPLES)
    assert not can_keep(model, np.load("examples.npy", mmap_mode="r"))
    assert not can_keep(model, np.broadcast_to(np.float32(0), (2**27, 3)))
    assert not can_keep(build_model(jit_compile=False))
    with mk.distribution.all_devices():
        assert not can_keep(model)
