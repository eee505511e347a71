"""Networks in the forms that tutorials use train exactly like their canonical equivalents."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import ON_JAX, build_mlp, create_noise_images, create_vectors

import migan_keras as mk


def train_one_step(build_model, *data):
    keras.utils.set_random_seed(0)
    model = build_model()
    model.compile("sgd", "sgd", run_eagerly=not ON_JAX)
    model.train_on_batch(*data)
    return model


def assert_same_training(build_model, build_reference, *data):
    model, reference = (train_one_step(build, *data) for build in (build_model, build_reference))
    for a, b in zip(model.trainable_weights, reference.trainable_weights, strict=True):
        np.testing.assert_allclose(a.numpy().ravel(), b.numpy().ravel(), atol=1e-6)
    return model, reference


def build_sequential(shape, *body):
    return keras.Sequential([keras.Input(shape), *body])


class SigmoidOperation(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1, kernel_initializer="ones")

    def call(self, x):
        return ops.sigmoid(self.dense(x))


def build_dense(activation=None, bias=0.0):
    bias_initializer = keras.initializers.Constant(bias)
    return layers.Dense(1, activation, kernel_initializer="ones", bias_initializer=bias_initializer)


@pytest.mark.parametrize(
    ("build_body", "bias"),
    [
        pytest.param(lambda: [build_dense("sigmoid", 40)], 40, marks=pytest.mark.both_backends),
        (lambda: [build_dense(), layers.Activation("sigmoid"), layers.Flatten()], 0),
        (lambda: [SigmoidOperation()], 0),
    ],
)
def test_sigmoid_discriminator_trains_like_its_logits(build_body, bias):
    def build_model(body):
        gate = layers.Dense(3, "sigmoid", kernel_initializer="identity")
        return mk.GAN(build_mlp(2, 3), build_sequential((3,), gate, *body), seed=0)

    data = create_vectors(8)
    model, reference = assert_same_training(
        lambda: build_model(build_body()), lambda: build_model([build_dense(bias=bias)]), data
    )
    np.testing.assert_allclose(model.logits(data), reference.logits(data), atol=1e-4)
    assert np.asarray(model.discriminator(data)).max() <= 1


def test_softmax_discriminator_is_rejected():
    with pytest.raises(mk.InputError, match="softmax"):
        mk.GAN(build_mlp(2, 3), build_mlp(3, 2, activation="softmax"))


def test_logit_that_starts_between_0_and_1_is_not_inverted():
    discriminator = build_mlp(3, 1)
    discriminator.layers[-1].set_weights([np.zeros((8, 1)), np.full(1, 0.5)])
    assert mk.GAN(build_mlp(2, 3), discriminator).logits(create_vectors(1)) == [0.5]


@pytest.mark.parametrize("as_floats", [False, True])
def test_sigmoid_generator_makes_network_units_0_to_1(as_floats):
    generator = build_sequential((4,), layers.Dense(64, "sigmoid"), layers.Reshape((8, 8, 1)))
    discriminator = build_sequential((8, 8, 1), layers.Flatten(), layers.Dense(1))
    model, images = mk.GAN(generator, discriminator), create_noise_images(16)
    model.compile()
    data = images / 255 if as_floats else images
    model.fit(data, epochs=0)
    model.save("model.keras")
    model, z = keras.saving.load_model("model.keras"), create_vectors(3, 4)
    np.testing.assert_allclose(model.logits(data), discriminator(images / 255)[:, 0], atol=1e-5)
    scale = 1 if as_floats else 255
    np.testing.assert_allclose(model.generate(z), generator(z) * scale, atol=scale * 0.002)


def test_spatial_latents_train_like_flat_ones():
    def build_model(shape):
        x, z = keras.Input((3,)), keras.Input(shape)
        logit = layers.Dense(1)(layers.Concatenate()([x, layers.Flatten()(z)]))
        generator = build_sequential(shape, layers.Dense(3), layers.Flatten())
        encoder = build_sequential((3,), layers.Dense(2), layers.Reshape(shape))
        return mk.ALI(generator, encoder, keras.Model([x, z], logit), seed=0)

    data, z = create_vectors(8), create_vectors(4, 2)
    model, reference = assert_same_training(
        lambda: build_model((1, 1, 2)), lambda: build_model((2,)), data
    )
    model.save("model.keras")
    model = keras.saving.load_model("model.keras")
    np.testing.assert_allclose(model.generate(z[:, None, None]), reference.generate(z), atol=1e-6)
    np.testing.assert_allclose(model.encode(data), reference.encode(data), atol=1e-6)


@pytest.mark.parametrize(
    "label_shape", [pytest.param((3,), marks=pytest.mark.both_backends), (1, 1, 3)]
)
def test_one_hot_label_inputs_train_like_integer_ones(label_shape):
    def build_network(input_size, output_size, shape):
        x, labels = keras.Input((input_size,)), keras.Input(shape, dtype=None if shape else "int32")
        one_hot = layers.Flatten()(labels) if shape else ops.one_hot(labels, 3)
        return keras.Model([x, labels], layers.Dense(output_size)(ops.hstack([x, one_hot])))

    def build_model(shape):
        return mk.GAN(build_network(2, 3, shape), build_network(3, 1, shape), classes=3, seed=0)

    data = create_vectors(9), np.eye(3, dtype="float32")[np.arange(9) % 3]
    model, reference = assert_same_training(
        lambda: build_model(label_shape), lambda: build_model(()), *data
    )
    np.testing.assert_allclose(model.sample(4, 0, 2), reference.sample(4, 0, 2), atol=1e-6)


def test_logits_average_patches_within_each_output():
    x = keras.Input((3,))
    discriminator = keras.Model(x, [layers.Dense(4)(x), layers.Dense(1)(x)])
    patches, scalar = map(np.asarray, discriminator(create_vectors(5)))
    logits = mk.GAN(build_mlp(2, 3), discriminator).logits(create_vectors(5))
    np.testing.assert_allclose(logits, (patches.mean(axis=1) + scalar[:, 0]) / 2, atol=1e-6)
