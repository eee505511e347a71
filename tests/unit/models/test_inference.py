"""Truncation, projection and interpolation, on generators whose results have a closed form."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import build_joint_discriminator, build_mlp

import migan_keras as mk

CLASS_NAMES = ("cat", "dog", "eel")
KERNEL = np.float32([[1, 0, 1, 2], [0, 2, -1, 1]])
CLASS_OFFSETS = np.float32([[0, 0, 0, 0], [3, 0, 0, -3], [0, -2, 2, 0]])


def build_linear_network(kernel):
    network = keras.Sequential([keras.Input(kernel.shape[:1]), layers.Dense(kernel.shape[1])])
    network.set_weights([kernel, np.zeros(kernel.shape[1])])
    return network


def build_linear_gan():
    return mk.GAN(build_linear_network(KERNEL), build_mlp(4, 1))


def build_conditional_gan(label_form="embedding"):
    """G(z, y) = tanh(z @ KERNEL + CLASS_OFFSETS[y])."""
    z, x = keras.Input((2,)), keras.Input((4,))
    labels = keras.Input((3,)) if label_form == "one_hot" else keras.Input((), dtype="int32")
    if label_form == "one_hot":
        offsets = build_linear_network(CLASS_OFFSETS)(labels)
    elif label_form == "embedding":
        offsets = layers.Embedding(3, 4, weights=[CLASS_OFFSETS])(labels)
    else:
        offsets = build_linear_network(CLASS_OFFSETS)(ops.one_hot(labels, 3))
    if label_form == "embedding_and_bypass":
        offsets += layers.Embedding(3, 4)(labels)
    generator = keras.Model([z, labels], ops.tanh(build_linear_network(KERNEL)(z) + offsets))
    discriminator = keras.Model([x, labels], layers.Dense(1)(x))
    return mk.GAN(generator, discriminator, classes=CLASS_NAMES)


def test_truncation_scales_the_latents_of_a_seed_and_keeps_its_labels():
    model, z = build_conditional_gan(), np.random.default_rng(3).standard_normal((9, 2), "float32")
    samples, labels = model.sample(9, seed=3, return_labels=True)
    assert set(labels) == {0, 1, 2}
    np.testing.assert_allclose(samples, np.tanh(z @ KERNEL + CLASS_OFFSETS[labels]), atol=1e-5)
    expected = np.tanh(0.5 * z @ KERNEL + CLASS_OFFSETS[labels])
    np.testing.assert_allclose(model.sample(9, seed=3, truncation=0.5), expected, atol=1e-5)


@pytest.mark.both_backends
def test_projection_matches_the_map_estimate_of_a_linear_generator():
    model, z = build_linear_gan(), np.float32([[0.5, -1], [-2, 0.3]])
    np.testing.assert_allclose(model.project(z @ KERNEL), z, atol=0.01)

    x = np.float32([[3, -2, 0, 2]])  # Outside the generator's range.
    grid = np.mgrid[-3:3:0.01, -3:3:0.01].reshape(2, -1).T
    errors = ((grid @ KERNEL - x) ** 2).mean(axis=1)
    index = np.argmin(np.log(errors) + 0.15 * (grid**2).mean(axis=1))
    np.testing.assert_allclose(model.project(x)[0], grid[index], atol=0.02)
    np.testing.assert_allclose(model.reconstruct(x)[0], grid[index] @ KERNEL, atol=0.05)
    np.testing.assert_allclose(model.reconstruction_error(x), errors[index], rtol=0.01)

    assert np.linalg.norm(model.project(10 * z @ KERNEL), axis=1).max() <= 2**0.5 + 3.001
    path = model.interpolate(z[0] @ KERNEL, z[1], steps=3)
    np.testing.assert_allclose(path[[0, -1]], z @ KERNEL, atol=0.03)


def test_projection_uses_labels_and_is_independent_of_the_other_examples():
    model, z = build_conditional_gan(), np.float32([[0.5, -0.2], [-0.4, 0.3]])
    x = np.tanh(z @ KERNEL + CLASS_OFFSETS[[1, 2]])
    np.testing.assert_allclose(model.project(x, ["dog", "eel"]), z, atol=0.02)
    np.testing.assert_allclose(
        model.project(x, [1, 2], steps=3)[1:], model.project(x[1:], 2, steps=3), atol=1e-4
    )


def test_ali_projection_starts_from_the_encoder():
    encoder = build_linear_network(0.5 * np.linalg.pinv(KERNEL))
    model = mk.ALI(build_linear_network(KERNEL), encoder, build_joint_discriminator(4, 2, 2))
    z = np.float32([[0.5, -1]])
    np.testing.assert_allclose(model.project(z @ KERNEL, steps=0), z / 2, atol=1e-5)
    np.testing.assert_allclose(model.project(z @ KERNEL), z, atol=0.01)


@pytest.mark.both_backends
@pytest.mark.parametrize("label_form", ["embedding", "one_hot"])
def test_interpolation_blends_classes_before_the_nonlinearity(label_form):
    model, z = build_conditional_gan(label_form), np.float32([0.3, -0.2])
    expected = np.tanh(z @ KERNEL + np.linspace(CLASS_OFFSETS[1], CLASS_OFFSETS[2], 5))
    np.testing.assert_allclose(model.interpolate(z, z, 5, ("dog", 2)), expected, atol=1e-5)
    np.testing.assert_allclose(model.interpolate(z, z, 5, "eel"), expected[[-1] * 5], atol=1e-5)


@pytest.mark.parametrize("label_form", ["bypass", "embedding_and_bypass"])
def test_labels_that_bypass_an_embedding_cannot_be_blended(label_form):
    with pytest.raises(mk.InputError, match=r"Embedding.*labels=\('cat', 'dog'\)"):
        build_conditional_gan(label_form).interpolate([0, 1], [1, 0], labels=(0, 1))


def test_invalid_arguments_raise_input_error():
    model, x = build_linear_gan(), np.zeros((1, 4))
    for call, message in (
        (lambda: model.sample(truncation=-0.1), "truncation=-0.1"),
        (lambda: model.sample(truncation=np.nan), "truncation=nan"),
        (lambda: model.project(x, steps=10**6), "steps=1000000"),
        (lambda: model.project(x, seed=-1), "seed=-1"),
        (lambda: model.interpolate([0, 0], [0, 0, 0]), r"shape=\(3,\)"),
        (lambda: model.interpolate([0, 0], [1, 1], labels=(0, 1)), "not conditional"),
        (lambda: build_conditional_gan().interpolate([0, 0], [1, 1]), "labels=None"),
    ):
        with pytest.raises(mk.InputError, match=message):
            call()
