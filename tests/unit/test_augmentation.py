import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import ndimage
from support import build_small_gan, build_small_model, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras import augmentation
from migan_keras.augmentation import MAX_ADAPTIVE_PROBABILITY, UNIFORMS_PER_IMAGE, transform_images


def create_images(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


def create_uniforms(count):
    return np.random.default_rng(1).random((count, UNIFORMS_PER_IMAGE), "float32")


def test_transforms_leave_a_fraction_of_images_unchanged():
    images, uniforms = create_images(4000, 8, 12, 3), create_uniforms(4000)
    np.testing.assert_array_equal(transform_images(images, uniforms, 0.0), images)
    is_equal = np.all(np.asarray(transform_images(images, uniforms, 0.5)) == images, (1, 2, 3))
    assert is_equal[(uniforms[:, :3] >= 0.5).all(axis=1)].all()
    # Half are not scaled and half not recoloured. A sixth of the translations round to 0.
    assert is_equal.mean() == pytest.approx(0.5 * 0.5 * (0.5 + 0.5 / 6), abs=0.02)


@pytest.mark.both_backends
def test_transforms_match_scipy():
    images = create_images(2, 8, 16, 3)
    uniforms = np.float32([[0, 0, 0, 1, 0, 1, 0.25, 0.75, 0, 0.6], [1] * 10])
    rows = (np.arange(8) - 3.5) / np.exp(1 / 4) + 3.5 - 1
    columns = (np.arange(16) - 7.5) / np.exp(-1 / 8) + 7.5 + 2
    points = np.meshgrid(rows, columns, range(3), indexing="ij")
    resampled = ndimage.map_coordinates(images[0], points, order=1, mode="mirror")
    grey = resampled.mean(axis=2, keepdims=True)
    expected = [0.5 * (grey + 1.5 * (resampled - grey)) + 0.1, images[1]]
    np.testing.assert_allclose(transform_images(images, uniforms, 0.5), expected, atol=1e-5)


@pytest.mark.both_backends
@pytest.mark.slow
def test_penalties_and_adaptive_augmentation_run_under_xla():
    model = build_small_model("mnist_ali", shape=(9, 14, 3), r1=1.0, augment=True, mirror=True)
    model.compile(jit_compile=True)
    probability = model.training_state.augmentation_probability
    probability.assign(0.5)
    logs = model.train_on_batch(create_noise_images(8, (9, 14, 3)), return_dict=True)
    assert logs["generator_gradient"] > 0 and logs["encoder_gradient"] > 0
    assert abs(probability.numpy() - 0.5) == pytest.approx(8 / 50_000, rel=0.01)


@pytest.mark.slow
def test_augmentation_at_the_maximum_probability_does_not_leak_into_samples(monkeypatch):
    monkeypatch.setattr(augmentation, "_REAL_SIGN_TARGET", -2)
    images = np.full((64, 8, 8, 3), 80, np.uint8)
    images[:, 2:5, 3:6] = (200, 120, 40)
    fields = {"shape": (8, 8, 3), "width": 32, "batch_size": 64, "steps": 1500}
    model = build_small_model(family="mlp", augment=True, **fields)
    model.fit(images, steps_per_epoch=1500, verbose=0)
    probability = model.training_state.augmentation_probability.numpy()
    assert probability == pytest.approx(MAX_ADAPTIVE_PROBABILITY)
    augmented = transform_images(np.float32(images / 127.5 - 1), create_uniforms(64), probability)
    difference = np.abs((np.asarray(augmented) + 1) * 127.5 - images).mean()
    assert np.abs(model.sample(64, seed=0) - np.float32(images)).mean() < difference / 4


class InputRecorder(layers.Layer):
    def call(self, x):
        self.inputs_seen = np.asarray(x)
        return x

    def compute_output_shape(self, shape):
        return shape


def add_offset(examples, context):
    return examples + 1000 + context.draw_uniform(1)


@pytest.mark.parametrize(
    ("argument", "fraction"), [(add_offset, 1.0), (mk.Augmentation(add_offset, 0.25), 0.25)]
)
def test_function_transforms_real_and_generated_examples_alike(argument, fraction):
    recorder = InputRecorder()
    model = mk.GAN(build_small_gan().generator, keras.Sequential([recorder, layers.Dense(1)]))
    model.compile(augmentation=argument, run_eagerly=True)
    model.train_on_batch(create_vectors(2000))
    is_transformed = recorder.inputs_seen[:, 0].reshape(-1, 2) > 500
    np.testing.assert_allclose(is_transformed.mean(axis=0), fraction, atol=0.03)


def test_mirror_flips_half_of_the_real_images():
    recorder, generator = InputRecorder(), build_small_model(family="mlp").generator
    discriminator = keras.Sequential([recorder, layers.Flatten(), layers.Dense(1)])
    model, images = mk.GAN(generator, discriminator, mirror=True), create_noise_images(1000)
    model.compile(run_eagerly=True)
    model.train_on_batch(images)
    real = np.round((recorder.inputs_seen[::2] + 1) * 127.5)
    is_flipped, is_kept = ((real == x).all(axis=(1, 2, 3)) for x in (images[:, :, ::-1], images))
    assert (is_flipped ^ is_kept).all() and is_flipped.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.both_backends
@pytest.mark.slow
def test_keras_image_layer_from_a_recipe_passes_gradients_to_the_generator():
    layer = {"name": "RandomTranslation", "height_factor": 0.2, "width_factor": 0.2}
    model = build_small_model(family="mlp", optimizer="adam", augment=layer, augment_probability=1)
    seed_state = model.objective.augmentation.variables[0].numpy()
    assert model.fit(create_noise_images(16), verbose=0).history["generator_gradient"][0] > 0
    assert (model.objective.augmentation.variables[0].numpy() != seed_state).any()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (layers.RandomBrightness(0.1), r"value_range=\(-1.0, 1.0\)"),
        (lambda images: images[:, 1:], "must keep the examples' shape"),
        (ops.add(1, 1), "a Keras layer or a plain function"),
    ],
)
def test_invalid_augmentation_raises(argument, message):
    model = build_small_model(family="mlp")
    with pytest.raises(mk.InputError, match=message):
        model.compile(augmentation=argument, run_eagerly=True)
        model.train_on_batch(create_noise_images(4))
