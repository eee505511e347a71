import keras
import numpy as np
import pytest
from keras import layers
from support import (
    ON_JAX,
    assert_same_state,
    build_joint_discriminator,
    build_mlp,
    build_small_gan,
    build_small_model,
    create_noise_images,
    create_vectors,
    run_python,
)

import migan_keras as mk
from migan_keras.data.batch_stream import BatchStream


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return create_vectors(20)[8 * index : 8 * index + 8], np.zeros(min(8, 20 - 8 * index))


def create_tf_dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(create_vectors(20).astype("float64")).batch(8)


@pytest.mark.parametrize("data", [lambda: create_vectors(20), Batches, create_tf_dataset])
@pytest.mark.both_backends
def test_every_kind_of_data_with_a_short_last_batch(data):
    model = build_small_gan(batch_size=8)
    history = model.fit(data(), epochs=2, validation_data=data(), verbose=0).history
    assert model.step == 6
    assert np.isfinite(history["bound_bits"] + history["val_bound_bits"]).all()
    assert "nonfinite_step_count" not in history and "loss" not in history
    assert model.evaluate(data(), verbose=0) == pytest.approx(history["val_bound_bits"][-1])
    logits = np.asarray(model.discriminator(create_vectors(20)))[:, 0]
    np.testing.assert_allclose(model.predict(data()), 1 / (1 + np.exp(logits)), atol=1e-6)


@pytest.mark.both_backends
def test_a_python_generator_loses_no_batch_to_the_checks():
    model = build_small_gan()
    model.fit((create_vectors(8, seed=seed) for seed in range(5)), verbose=0)
    assert model.step == 5


@pytest.mark.both_backends
def test_epoch_logs_are_means_whatever_the_steps_per_execution():
    one_by_one, together = build_small_gan(), build_small_gan()
    together.set_weights(one_by_one.get_weights())
    together.compile(steps_per_execution=4)
    steps = [
        one_by_one.train_on_batch(x, return_dict=True) for x in create_vectors(48).reshape(6, 8, 3)
    ]
    history = together.fit(create_vectors(48), batch_size=8, shuffle=False, verbose=0).history
    assert together.step == 6
    assert history["bound_bits"][0] == pytest.approx(
        np.mean([s["bound_bits"] for s in steps]), abs=1e-5
    )


def test_stream_yields_each_example_once_per_pass():
    stream = BatchStream((np.arange(10),), 4, steps=5, shuffle=True)
    rows = np.concatenate([stream[index][0] for index in range(5)])
    assert sorted(rows[:10]) == sorted(rows[10:]) == list(range(10))
    assert list(rows[:10]) != list(rows[10:])
    np.testing.assert_array_equal(
        np.concatenate([c[0].ravel() for c in stream.iterate_chunks()]), rows
    )


@pytest.mark.both_backends
def test_keras_callbacks(capsys):
    model, batches = build_small_gan(), []
    model.compile(keras.optimizers.Adam(1e-3), keras.optimizers.Adam(4e-3))
    callbacks = [
        keras.callbacks.ModelCheckpoint(
            "best.keras", "held_out_distance", save_best_only=True, mode="min"
        ),
        keras.callbacks.EarlyStopping("held_out_distance", min_delta=1e9, patience=1, mode="min"),
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
        keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: batches.append(batch)
        ),
        keras.callbacks.CSVLogger("log.csv"),
        keras.callbacks.TerminateOnNaN(),
        keras.callbacks.TensorBoard("logs"),
        mk.callbacks.HeldOutScore(),
    ]
    model.fit(create_vectors(), epochs=9, validation_split=1 / 3, callbacks=callbacks)
    assert batches == [0, 1, 0, 1]
    assert float(model.optimizer.discriminator.learning_rate) == pytest.approx(1e-3)
    assert keras.saving.load_model("best.keras").step in (2, 4)
    model.summary()
    assert "Total params" in capsys.readouterr().out


@pytest.mark.both_backends
def test_several_discriminator_steps():
    model = build_small_gan(discriminator_steps=3)
    model.fit(create_vectors(64), verbose=0)
    optimizer = model.optimizer
    assert (
        int(optimizer.generator.iterations.numpy()),
        int(optimizer.discriminator.iterations.numpy()),
    ) == (2, 6)


@pytest.mark.both_backends
def test_sampling_uses_the_ema_and_schedules_scale_the_update():
    generator = build_mlp(2, 3, layers.BatchNormalization())
    model = mk.GAN(
        generator, build_mlp(3, 1), ema_momentum=0.15, learning_rate_factor=(1, 0), schedule_steps=3
    )
    model.compile(keras.optimizers.SGD(0.5))
    snapshots = []
    for _ in range(4):
        model.train_on_batch(create_vectors(8))
        snapshots.append(generator.get_weights())
    np.testing.assert_array_equal(snapshots[2][0], snapshots[3][0])
    average = snapshots[0]
    for momentum, weights in zip((0.1, 0.15, 0.15), snapshots[1:], strict=True):
        average = [momentum * a + (1 - momentum) * w for a, w in zip(average, weights, strict=True)]
    z = create_vectors(5, 2)
    generated = model.generate(z)
    assert np.abs(generated - generator(z)).max() > 1e-4
    generator.set_weights(average)
    np.testing.assert_allclose(generated, generator(z), atol=1e-5)


def test_auxiliary_passes_of_ali_preserve_moving_statistics():
    def compute_statistics(**terms):
        keras.utils.set_random_seed(0)
        generator, encoder = (build_mlp(*s, layers.BatchNormalization()) for s in ((2, 3), (3, 4)))
        model = mk.ALI(generator, encoder, build_joint_discriminator(3, 2), seed=0, **terms)
        model.compile(run_eagerly=True)
        model.train_on_batch(create_vectors(8))
        return [w.numpy() for w in generator.non_trainable_weights + encoder.non_trainable_weights]

    plain = compute_statistics()
    assert np.abs(plain[0]).max() > 0
    np.testing.assert_allclose(
        compute_statistics(reconstruction_weight=1, latent_weight=1), plain, 1e-5
    )


@pytest.mark.both_backends
def test_a_non_finite_step_changes_no_weight_and_many_stop_the_run():
    model = build_small_gan(layers.BatchNormalization())
    model.compile("adam", "adam")
    model.fit(create_vectors(), verbose=0)
    before = model.generator.get_weights() + model.discriminator.get_weights()

    def generate_nan_batches():
        yield from [create_vectors(1024)]
        while True:
            yield np.full((8, 3), np.nan, "float32")

    model.train_on_batch(np.full((8, 3), np.inf, "float32"))
    for old, new in zip(before, model.generator.weights + model.discriminator.weights, strict=True):
        np.testing.assert_array_equal(old, new.numpy())
    with pytest.raises(mk.DivergenceError, match="lower the learning rates"):
        model.fit(generate_nan_batches(), steps_per_epoch=101, verbose=0)
    assert all(np.isfinite(v.numpy()).all() for v in model.weights + model.optimizer.variables)


@pytest.mark.slow
def test_resuming_in_a_new_process_matches_uninterrupted_training():
    def build_model():
        keras.utils.set_random_seed(1)
        generator = build_mlp(2, 3, layers.BatchNormalization(), layers.Dropout(0.3))
        options = {"instance_noise": (0.3, 0.1), "schedule_steps": 20}
        model = mk.ALI(generator, build_mlp(3, 4), build_joint_discriminator(3, 2), 0.4, **options)
        decay = keras.optimizers.schedules.CosineDecay(1e-2, 20)
        model.compile(keras.optimizers.Adam(decay), keras.optimizers.RMSprop())
        return model

    uninterrupted, first_half = build_model(), build_model()
    uninterrupted.fit(create_vectors(100), epochs=4, verbose=0)
    first_half.fit(create_vectors(100), epochs=2, verbose=0)
    first_half.save("half.keras")
    script = (
        "import keras, support; model = keras.saving.load_model('half.keras');"
        "model.fit(support.create_vectors(100), epochs=2, verbose=0); model.save('complete.keras')"
    )
    run_python("-W", "error::UserWarning", "-c", script)
    assert_same_state(keras.saving.load_model("complete.keras"), uninterrupted)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255)])
def test_float_images_train_as_uint8_ones_do(low, high):
    images = create_noise_images(8)
    floats = (images[..., 0] / 255 * (high - low) + low).astype("float64")
    model = build_small_model()
    model.fit(floats, epochs=0)
    np.testing.assert_allclose(model.predict(floats), model.predict(images), atol=1e-5)
    samples = model.sample(4, seed=0)
    np.testing.assert_allclose(
        (samples - low) / (high - low) * 255, build_small_model().sample(4, seed=0), atol=0.51
    )
    others = create_noise_images()
    other_floats = others / (1.0 if high == 1 else 255.0)
    np.testing.assert_allclose(model.predict(other_floats), model.predict(others), atol=1e-5)
    with pytest.raises(mk.InputError, match="uint8"):
        model.predict(others * 40.0)


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.slow
@pytest.mark.both_backends
def test_mixed_precision_learns(precision):
    model = mk.GAN(
        build_mlp(2, 3), build_mlp(3, 1), seed=0, learning_rate_factor=(1, 0), schedule_steps=800
    )
    model.compile(
        keras.optimizers.Adam(1e-2, 0.0), keras.optimizers.Adam(1e-2, 0.0), precision=precision
    )
    model.training_state.loss_scale.assign(2.0**24)
    model.fit(create_vectors(4096) + 2, batch_size=64, steps_per_epoch=800, verbose=0)
    np.testing.assert_allclose(model.sample(2000, seed=0).mean(axis=0), 3, atol=0.8)
    assert model.generator.layers[0].compute_dtype == "float32"
    assert (model.training_state.loss_scale.numpy() < 2.0**23) == (precision == "mixed_float16")


@pytest.mark.slow
def test_conditional_model_learns_its_classes_by_name():
    labels = np.array(["left", "right"] * 500)
    data = create_vectors(1000, 1) / 4 + np.where(labels == "left", -3, 3)[:, None]
    model = mk.for_data(data, labels=labels, steps=600, width=16)
    model.fit(data, labels, steps_per_epoch=600, verbose=0)
    assert model.sample(200, 0, labels="left").mean() == pytest.approx(-2.75, abs=0.5)
    np.testing.assert_array_equal(model.sample(5, 0, labels=1), model.sample(5, 0, labels="right"))
    with pytest.raises(mk.InputError, match="Did you mean 'right'"):
        model.sample(2, labels="rihgt")
    with pytest.raises(mk.InputError, match="pass labels"):
        model.fit(data)


@pytest.mark.parametrize("stochastic", [True, False])
@pytest.mark.both_backends
def test_encoding(stochastic):
    model, images = (
        build_small_model("mnist_ali", stochastic_encoder=stochastic),
        create_noise_images(11),
    )
    means = model.encode(images)
    np.testing.assert_allclose(means, model.encoder(images / 127.5 - 1)[:, :4], atol=1e-5)
    assert np.allclose(model.encode(images, sample=True, seed=0), means) != stochastic
    reconstructed = model.reconstruct(images)
    np.testing.assert_allclose(reconstructed, model.generate(means), atol=1)
    error = np.mean((reconstructed / 127.5 - images / 127.5) ** 2, axis=(1, 2, 3))
    np.testing.assert_allclose(model.reconstruction_error(images), error, rtol=0.01)
    np.testing.assert_allclose(
        model.interpolate(images[0], images[1], 5)[[0, -1]], reconstructed[:2], atol=1
    )
    assert model.features(images).shape == (11, 8)


@pytest.mark.skipif(ON_JAX, reason="XLA compiles once for each padded size")
def test_sampling_traces_once(monkeypatch):
    model, traces = build_small_model(), []
    call = model.generator.call
    monkeypatch.setattr(model.generator, "call", lambda *a, **k: traces.append(1) or call(*a, **k))
    many = model.sample(9000, seed=3)
    for count in (1, 7, 100):
        np.testing.assert_allclose(model.sample(count, seed=3), many[:count], atol=1)
    assert len(traces) == 1


@pytest.mark.skipif(ON_JAX, reason="oneDNN is TensorFlow's")
@pytest.mark.slow
def test_keras_imported_first_without_onednn_trains_and_samples_with_xla():
    script = """
import keras, support
networks = support.build_small_model().generator, keras.Sequential(
    [keras.layers.Conv2D(2, 3), keras.layers.Flatten(), keras.layers.Dense(1)]
)
model = support.mk.GAN(*networks)
model.compile()
model.fit(support.create_noise_images(), verbose=0)
print(model.jit_compile, model.step, len(model.sample(3)))
"""
    assert run_python("-c", script, TF_ENABLE_ONEDNN_OPTS="0").stdout.split() == ["True", "2", "3"]
