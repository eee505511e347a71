"""Images in physical units or with many channels keep their values, and pixels are converted."""

import keras
import numpy as np
import pytest
from support import build_small_model, create_noise_images

import migan_keras as mk
from migan_keras.data.spec import DataSpec
from migan_keras.evaluation import sets
from migan_keras.utils import plotting

SMALL_FIELDS = {"width": 4, "hidden": 8, "latent_dim": 4, "augment": False}
UNIFORMS = np.random.default_rng(0).random((24, 8, 8, 6)).astype("float32")
HOUNSFIELD = (UNIFORMS[..., 0] * 3000 - 1000).astype("int16")
BANDS = UNIFORMS * np.float32([1e-3, 1, 80, 30, 5e3, 0]) + np.float32([0, 0, -80, 270, 1e5, 7])


@pytest.mark.parametrize(
    "images",
    [HOUNSFIELD, BANDS, BANDS[..., :1], BANDS[..., 2:4], UNIFORMS[..., :3], 10 + 30 * UNIFORMS],
)
def test_load_data_keeps_values_that_are_not_8_bit(images):
    examples = mk.load_data(images).examples
    assert examples.dtype == np.float32
    np.testing.assert_array_equal(examples.reshape(images.shape), images)


def test_each_channel_spans_the_network_range_and_is_restored_from_weights():
    model = mk.for_data(BANDS.transpose(0, 3, 1, 2), **SMALL_FIELDS)
    model.fit([BANDS[:10], BANDS[10:]], epochs=0)
    normalized = np.asarray(model.data_spec.normalize_examples(BANDS))
    np.testing.assert_allclose(normalized.min(axis=(0, 1, 2)), [-1] * 5 + [0], atol=1e-4)
    np.testing.assert_allclose(normalized.max(axis=(0, 1, 2)), [1] * 5 + [0], atol=1e-4)
    restored = model.data_spec.denormalize_examples(normalized)
    np.testing.assert_allclose(restored, BANDS, rtol=1e-5, atol=1e-5)
    other = mk.for_data(BANDS, **SMALL_FIELDS)
    other.set_weights(model.get_weights())
    assert other.data_spec == model.data_spec


def test_integer_batches_within_uint8_keep_their_units():
    model, tissue = build_small_model(family="mlp"), np.full((4, 8, 8), 40, "int16")
    model.fit([tissue, HOUNSFIELD], epochs=0)
    assert model.data_spec.float_range == (HOUNSFIELD.min(), HOUNSFIELD.max())
    x = 2 * (tissue[..., None] - HOUNSFIELD.min()) / np.ptp(HOUNSFIELD) - 1
    np.testing.assert_allclose(model.logits(tissue), model.discriminator(x)[:, 0], atol=1e-5)


@pytest.mark.slow
def test_run_on_a_file_writes_samples_in_its_units():
    np.save("scans.npy", HOUNSFIELD)
    mk.train(data="scans.npy", out="run", steps=2, family="mlp", **SMALL_FIELDS)
    model = keras.saving.load_model("run/model.keras")
    samples = np.load(mk.outputs.save_samples(model, "samples.npz", seed=0))["images"]
    z = np.random.default_rng(0).standard_normal((64, 4), np.float32)
    fractions = (np.asarray(model.get_ema_generator()(z)) + 1) / 2
    np.testing.assert_allclose(samples, HOUNSFIELD.min() + fractions * np.ptp(HOUNSFIELD), atol=0.1)
    with pytest.raises(mk.InputError, match="PNG files cannot hold"):
        mk.outputs.save_samples(model, "samples/")


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255)])
def test_uint8_model_takes_floats_with_resizing_overshoot(low, high):
    images = create_noise_images(16)
    floats = images / 255 * (high - low) + low
    floats[images == 0] -= 0.15 * (high - low)
    floats[images == 255] += 0.15 * (high - low)
    np.testing.assert_array_equal(DataSpec(shape=(8, 8, 1)).validate_examples(floats), images)


def test_resizing_keeps_units():
    images = np.broadcast_to(np.float32([-1000.25, 0.5, 3, 4, 5e4]), (2, 16, 16, 5))
    np.testing.assert_array_equal(mk.load_data(images, image_size=8).examples, images[:, :8, :8])
    with pytest.raises(mk.InputError, match="Only pixels"):
        mk.load_data(HOUNSFIELD, channels=3)


def test_metrics_quantize_every_set_in_the_range_of_the_first():
    real = np.float32([-255, 1, 255]).reshape(1, 1, 3, 1)
    quantized = sets.validate_sample_sets(1, real=real + 1, generated=np.full_like(real, 200))
    assert [x.ravel().tolist() for x in quantized] == [[0, 128, 255], [227] * 3]


def test_preview_tiles_more_than_four_channels():
    tiles = plotting.tile_channels(np.arange(1, 6, dtype=np.uint8).reshape(1, 1, 1, 5))
    assert tiles[0, ..., 0].tolist() == [[1, 2, 3], [4, 5, 0]]
    assert mk.outputs.show_samples(BANDS).mode == "L"
