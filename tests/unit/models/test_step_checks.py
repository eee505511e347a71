"""Every requested step runs, or `fit` reports why it did not."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import (
    ON_JAX,
    build_mlp,
    build_small_gan,
    build_small_model,
    create_noise_images,
    create_vectors,
)

import migan_keras as mk


@pytest.mark.skipif(ON_JAX, reason="ImageDataGenerator is TensorFlow's")
def test_an_iterator_that_is_a_pydataset_restarts_every_epoch():
    import tensorflow as tf

    batches = tf.keras.preprocessing.image.ImageDataGenerator(rescale=1 / 255).flow(
        create_noise_images(320), batch_size=16
    )
    model = build_small_model(family="mlp", optimizer="adam")
    model.fit(batches, epochs=5, verbose=0)
    assert model.step == 100


@pytest.mark.both_backends
def test_an_exhausted_generator_is_reported(capsys):
    model, batches = build_small_gan(), (create_vectors(8, seed=seed) for seed in range(5))
    with pytest.raises(mk.InputError, match="cannot restart"):
        model.fit(batches, epochs=2)
    with pytest.warns(UserWarning, match="ran out of data"):
        model.fit(batches, epochs=4, steps_per_epoch=3, verbose=0)
    assert model.step == 5 and "stopped in epoch 2, after 2" in capsys.readouterr().err


@pytest.mark.both_backends
def test_skipped_steps_are_counted_and_leave_the_optimizers_unchanged(capsys):
    def generate_batches():
        for index in range(1000):
            yield (
                np.full((8, 3), np.nan, "float32")
                if index in (130, 131, 250)
                else create_vectors(8)
            )

    model = build_small_gan()
    model.train_on_batch(create_vectors(8))
    before = [variable.numpy() for variable in model.optimizer.variables]
    model.train_on_batch(np.full((8, 3), np.nan, "float32"))
    for expected, variable in zip(before, model.optimizer.variables, strict=True):
        np.testing.assert_array_equal(variable.numpy(), expected)
    history = model.fit(generate_batches(), epochs=3, steps_per_epoch=101, verbose=0).history
    assert history["skipped_steps"] == [0, 2, 1]
    assert "Skipped 3 step(s)" in capsys.readouterr().err


def test_a_frozen_network_is_rejected_or_reported(capsys):
    model = build_small_gan()
    model.discriminator.trainable = False
    for train in (model.fit, model.train_on_batch):
        with pytest.raises(mk.InputError, match="discriminator has trainable=False"):
            train(create_vectors())
    model.discriminator.trainable = True
    model.fit(create_vectors(), verbose=0)
    model.generator.trainable, kernel = False, model.generator.get_weights()[0]
    model.fit(create_vectors(), verbose=0)
    np.testing.assert_array_equal(model.generator.get_weights()[0], kernel)
    assert "generator was not trained" in capsys.readouterr().err
    model.compile()
    model.generator.trainable = True
    with pytest.raises(mk.InputError, match="Compile again"):
        model.fit(create_vectors())


@pytest.mark.skipif(ON_JAX, reason="JAX keeps int32 variables on the device")
def test_no_variable_of_the_step_is_int32():
    import tensorflow as tf

    model = mk.GAN(build_mlp(2, 3, layers.Dropout(0.5)), build_mlp(3, 1), instance_noise=(1, 0))
    model.compile(mk.Muon(), "rmsprop")
    model.make_train_function()
    variables = tf.function(model.train_step).get_concrete_function(create_vectors(8)).variables
    assert {variable.dtype.name for variable in variables} == {"float32", "int64"}


class RowCounter(layers.Layer):
    def __init__(self):
        super().__init__()
        self.total = keras.metrics.Sum(name="rows")

    def call(self, inputs):
        self.total.update_state(ops.ones_like(inputs[:, 0]))
        return inputs


@pytest.mark.both_backends
def test_layer_metrics_are_logged_and_validation_steps_are_exact():
    model = mk.GAN(build_mlp(2, 3, RowCounter()), build_mlp(3, 1, RowCounter()), r1=1.0)
    model.compile()
    options = {"validation_data": create_vectors(4096), "validation_steps": 2, "verbose": 0}
    history = model.fit(create_vectors(96), epochs=2, **options).history
    assert (history["rows"], history["rows_1"]) == ([96, 96], [192, 192])
    assert history["val_rows"] == [256, 256]


@pytest.mark.skipif(ON_JAX, reason="TensorFlow reads the event files")
def test_the_keras_tensorboard_callback_writes_batch_scalars(tmp_path):
    import tensorflow as tf

    callback = keras.callbacks.TensorBoard("logs", update_freq=10)
    build_small_gan().fit(create_vectors(240), batch_size=8, callbacks=[callback], verbose=0)
    paths = tmp_path.glob("logs/train/events.*")
    events = [event for path in paths for event in tf.compat.v1.train.summary_iterator(str(path))]
    steps = [e.step for e in events for value in e.summary.value if value.tag == "batch_bound_bits"]
    assert steps == [10, 20, 30]
