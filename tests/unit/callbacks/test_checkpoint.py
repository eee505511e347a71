import errno
import os
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
from support import (
    assert_same_state,
    build_small_gan,
    create_vectors,
)

import migan_keras as mk
from migan_keras.models import checkpoint_files

tf = pytest.importorskip("tensorflow")


def list_checkpoints():
    return checkpoint_files.list_checkpoints(Path("run/checkpoints"))


def edit_row(rows, index):
    rows = rows.copy()
    rows[index, 0] += 1e-3
    return rows


class SignalSender(keras.callbacks.Callback):
    def __init__(self, step, signal_number):
        super().__init__()
        self.step, self.signal_number = step, signal_number

    def on_train_batch_end(self, batch, logs=None):
        if logs and self.model.step == self.step:
            os.kill(os.getpid(), self.signal_number)


@pytest.mark.slow
@pytest.mark.both_backends
def test_signals_save_and_fit_resumes_within_an_epoch():
    def fit(*callbacks, seed=1):
        keras.utils.set_random_seed(seed)
        model = build_small_gan(
            keras.layers.Dropout(0.2), instance_noise=(0.5, 0), schedule_steps=20
        )
        model.compile(steps_per_execution=2)
        model.fit(
            create_vectors(100), batch_size=16, epochs=3, verbose=0, callbacks=list(callbacks)
        )
        return model

    for step, signal_number, exception_type in (
        (4, signal.SIGINT, KeyboardInterrupt),
        (11, signal.SIGTERM, SystemExit),
    ):
        handler = signal.getsignal(signal_number)
        with pytest.raises(exception_type):
            fit(SignalSender(step, signal_number), mk.callbacks.Checkpoint("run/checkpoints"))
        assert list_checkpoints()[-1].name == f"step-{step:010}.keras"
        assert signal.getsignal(signal_number) is handler
    assert_same_state(fit(mk.callbacks.Checkpoint("run/checkpoints"), seed=2), fit())
    with pytest.raises(mk.InputError, match="differs in its pi"):
        build_small_gan(pi=0.3).fit(
            create_vectors(100), callbacks=[mk.callbacks.Checkpoint("run/checkpoints")]
        )


def test_full_disk_leaves_last_checkpoint_intact(monkeypatch):
    model = build_small_gan()
    model.fit(create_vectors(), verbose=0, callbacks=[mk.callbacks.Checkpoint("run/checkpoints")])

    def save_partially(path):
        Path(path).write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(model, "save", save_partially)
    with pytest.raises(OSError, match="No space"):
        model.fit(
            create_vectors(),
            epochs=2,
            verbose=0,
            callbacks=[mk.callbacks.Checkpoint("run/checkpoints")],
        )
    (checkpoint_path,) = Path("run/checkpoints").glob("*.keras")
    assert keras.saving.load_model(checkpoint_path).step == 3


@pytest.fixture(scope="module")
def shared_model():
    model = build_small_gan()
    model.compile(steps_per_execution=1)
    return model


def create_shuffled_dataset(rows):
    return tf.data.Dataset.from_tensor_slices(rows).shuffle(500).batch(50)


def create_infinite_dataset(rows):
    return tf.data.Dataset.from_tensor_slices(rows).batch(50).repeat()


def create_augmented_dataset(rows):
    return create_shuffled_dataset(rows).map(lambda x: x + tf.random.normal(tf.shape(x), 0, 0.1))


def create_generator(rows):
    return (rows[np.random.choice(len(rows), 50)] for _ in range(1000))


@pytest.mark.parametrize(
    ("create_input", "is_exact"),
    [
        (np.asarray, True),
        (create_shuffled_dataset, True),
        (create_infinite_dataset, True),
        (create_augmented_dataset, False),
        (create_generator, False),
    ],
)
def test_checkpoint_resumes_only_on_the_same_data(create_input, is_exact, shared_model):
    model, rows, first_step = shared_model, create_vectors(2000), shared_model.step

    def fit(rows, epochs):
        callbacks = [mk.callbacks.Checkpoint("checkpoints")]
        model.fit(create_input(rows), None, None, epochs, 0, callbacks, steps_per_epoch=40)

    fit(rows, epochs=1)
    with pytest.raises(mk.InputError, match="differs in its data"):
        fit(edit_row(rows, 1501) if is_exact else rows + 2, epochs=2)
    fit(rows, epochs=2)
    assert model.step == first_step + 80
