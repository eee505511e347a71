"""Sequences of shape (steps, channels), and the arrays with 3 axes that remain images."""

import keras
import numpy as np
import pytest
from keras import layers
from support import create_noise_images

import migan_keras as mk
from migan_keras.evaluation import sets

SMALL_FIELDS = {"width": 4, "hidden": 8, "latent_dim": 4}
PHASES = np.random.default_rng(0).uniform(0, 2 * np.pi, (64, 1, 3))
WAVES = np.sin(np.linspace(0, 6, 25)[:, None] + PHASES)
SEQUENCES = WAVES * [1, 10, 1000] + [0, 50, -5000]


@pytest.mark.parametrize(
    ("array", "sequences", "expected"),
    [
        (SEQUENCES, None, (64, 25, 3)),
        (WAVES, None, (1, 64, 25, 3)),
        (WAVES, True, (64, 25, 3)),
        (WAVES, "auto", (64, 25, 3)),
        (WAVES[..., 0], True, (64, 25, 1)),
        (SEQUENCES.repeat(3, axis=2), None, (64, 25, 9, 1)),
        (SEQUENCES.repeat(3, axis=2), True, (64, 25, 9)),
        (create_noise_images(9, (12, 6)), "auto", (9, 12, 6, 1)),
    ],
)
def test_three_axes_are_sequences_only_on_request_or_if_they_cannot_be_pixels(
    array, sequences, expected
):
    assert mk.load_data(array, sequences=sequences).examples.shape == expected


@pytest.mark.both_backends
def test_default_model_standardizes_each_channel_and_is_saved():
    model = mk.for_data(SEQUENCES, **SMALL_FIELDS)
    model.fit(SEQUENCES, verbose=0, callbacks=[mk.callbacks.HeldOutScore()])
    model.save_preset("preset")
    z = np.random.default_rng(0).standard_normal((5, 4), np.float32)
    outputs = np.asarray(model.get_ema_generator()(z))
    expected = outputs * SEQUENCES.std(axis=(0, 1)) + SEQUENCES.mean(axis=(0, 1))
    np.testing.assert_allclose(mk.from_preset("preset").generate(z), expected, atol=0.01)
    assert mk.outputs.show_samples(model).size == (480, 500)


def test_own_networks_take_sequences_unscaled():
    generator = keras.Sequential([keras.Input((4,)), layers.Dense(75), layers.Reshape((25, 3))])
    discriminator = keras.Sequential([keras.Input((25, 3)), layers.Flatten(), layers.Dense(1)])
    model = mk.GAN(generator, discriminator)
    np.testing.assert_allclose(model.logits(WAVES), discriminator(WAVES)[:, 0], atol=1e-5)


def test_metrics_flatten_every_set_if_one_holds_sequences():
    real, generated = sets.validate_sample_sets(
        1, real=mk.load_data(WAVES, sequences=True), generated=iter([WAVES[:5] / 2])
    )
    np.testing.assert_allclose(real, WAVES.reshape(64, 75), atol=1e-6)
    np.testing.assert_allclose(generated, real[:5] / 2, atol=1e-6)
