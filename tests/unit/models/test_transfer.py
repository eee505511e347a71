import keras
import numpy as np
import pytest
from keras import layers
from support import build_mlp, build_small_model

import migan_keras as mk
from migan_keras.models.transfer import copy_weights
from migan_keras.networks.layers import BatchNormalization, Conv2D, Dense

LATENTS = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")
IMAGES = np.random.default_rng(1).uniform(-1, 1, (6, 8, 8, 1)).astype("float32")


def randomize_weights(model):
    random = np.random.default_rng(2)
    for weight in (w for network in model.get_networks() for w in network.weights):
        low = 0.5 if weight.name in ("moving_variance", "gamma") else -0.3
        weight.assign(random.uniform(low, low + 0.6, weight.shape))
    return model


def run_network(network, inputs, label=None):
    labels = np.full(len(inputs), label or 0, "int32")
    return np.asarray(network(inputs if label is None else [inputs, labels]))


def list_kernels(network):
    return [weight.numpy() for weight in network.weights if weight.name == "kernel"]


@pytest.fixture(scope="module")
def source():
    return randomize_weights(build_small_model())


@pytest.mark.parametrize(
    ("fields", "label"), [({"classes": ["a", "b"]}, 1), ({"width": 6, "hidden": 12}, None)]
)
def test_new_inputs_do_not_change_the_samples(source, fields, label):
    target = build_small_model(**fields)
    copy_weights(source, target)
    expected = run_network(source.generator, LATENTS)
    np.testing.assert_allclose(run_network(target.generator, LATENTS, label), expected, atol=1e-6)
    embeddings = [w.numpy() for w in target.generator.weights if w.name == "embeddings"]
    assert all(embedding.all() for embedding in embeddings)  # Zeros would get no gradient.


@pytest.mark.parametrize("classes", [["c", "b", "a"], ["new", "c"]])
def test_classes_are_matched_by_name(classes):
    source = randomize_weights(build_small_model(classes=["a", "b", "c"], spectral_gain=0))
    target = build_small_model(classes=classes, spectral_gain=0)
    copy_weights(source, target)
    for name, inputs in (("generator", LATENTS), ("discriminator", IMAGES)):
        actual = run_network(getattr(target, name), inputs, classes.index("c"))
        np.testing.assert_allclose(actual, run_network(getattr(source, name), inputs, 2), atol=1e-6)


def test_an_encoder_is_added_and_removed(source):
    ali, gan = build_small_model(model="ali"), build_small_model(seed=1)
    copy_weights(source, ali)
    marginal_logits = ali.discriminator([IMAGES, LATENTS])[0]
    np.testing.assert_allclose(marginal_logits, source.discriminator(IMAGES), atol=1e-6)
    kernel = list_kernels(source.discriminator)[0]
    norm = np.linalg.svd(kernel.reshape(16, -1), compute_uv=False)[0]
    expected = kernel / norm * source.discriminator.layers[1].spectral_gain
    np.testing.assert_allclose(list_kernels(ali.encoder)[0], expected, atol=1e-6)
    assert copy_weights(ali, gan) == {"generator": 1.0, "discriminator": 1.0}
    np.testing.assert_array_equal(gan.discriminator(IMAGES), source.discriminator(IMAGES))


def test_a_greyscale_model_becomes_a_colour_one():
    source = randomize_weights(build_small_model(spectral_gain=0))
    target = build_small_model(shape=(8, 8, 3), spectral_gain=0)
    copy_weights(source, target)
    expected = run_network(source.generator, LATENTS).repeat(3, -1)
    np.testing.assert_allclose(target.generator(LATENTS), expected, atol=1e-6)
    logits = target.discriminator(IMAGES.repeat(3, -1))
    np.testing.assert_allclose(logits, source.discriminator(IMAGES), atol=1e-6)


def test_a_grid_of_another_size_is_resampled(source):
    target = build_small_model(shape=(8, 12, 1))
    copy_weights(source, target)
    expected = list_kernels(source.generator)[1].reshape(8, 4, 4, 4)[:, :, [0, 1, 1, 2, 3, 3]]
    np.testing.assert_array_equal(list_kernels(target.generator)[1], expected.reshape(8, -1))


def test_new_layers_are_fitted_to_the_resized_samples(source):
    expected = keras.ops.image.resize(source.generator(LATENTS), (16, 16))
    errors = []
    for step_count in (0, 100):
        target = build_small_model(shape=(16, 16, 1), width=2)
        copy_weights(source, target, step_count)
        errors.append(np.mean(np.square(target.generator(LATENTS) - expected)))
        for name, index in (("generator", 1), ("discriminator", -2)):
            kernels = [list_kernels(getattr(model, name))[index] for model in (source, target)]
            np.testing.assert_array_equal(*kernels)
        assert all(layer.trainable for layer in target.generator.layers)
    assert errors[1] < errors[0] / 2


def build_skip_model(level_count, class_count=0):
    """Every level has equal shapes, an output branch and, with classes, a label modulation."""
    inputs = [keras.Input((4,)), *[keras.Input((), dtype="int32")] * bool(class_count)]
    embedding = layers.Embedding(class_count, 4)(inputs[1]) if class_count else None
    x = layers.Reshape((4, 4, 4))(Dense(64)(inputs[0]))
    images = Conv2D(1, 1)(x)
    for _ in range(level_count):
        x = BatchNormalization()(Conv2D(4)(layers.UpSampling2D()(x)))
        if class_count:
            x = x * (1 + layers.Reshape((1, 1, 4))(Dense(4)(embedding)))
        images = layers.Add()([layers.UpSampling2D()(images), Dense(1)(x)])
    outputs = layers.Activation("tanh")(images)
    examples = [keras.Input(outputs.shape[1:]), *inputs[1:]]
    logits = Dense(1)(layers.Flatten()(examples[0]))
    if class_count:
        logits += layers.Embedding(class_count, 1)(examples[1])
    else:
        inputs, examples = inputs[0], examples[0]
    return mk.GAN(keras.Model(inputs, outputs), keras.Model(examples, logits), classes=class_count)


@pytest.mark.parametrize("source_class_count", [0, 2])
def test_new_output_and_modulation_branches_start_at_zero(source_class_count):
    source, target = (
        randomize_weights(build_skip_model(1, source_class_count)),
        build_skip_model(2, 2),
    )
    copy_weights(source, target, distillation_steps=0)
    expected = run_network(source.generator, LATENTS, 1 if source_class_count else None)
    actual = run_network(target.generator, LATENTS, 1)
    np.testing.assert_allclose(actual, expected.repeat(2, 1).repeat(2, 2), atol=1e-6)


def test_sequential_networks_are_copied_into_an_untrained_model_only():
    source = mk.GAN(build_mlp(4, 2), build_mlp(2, 1))
    target = mk.GAN(build_mlp(4, 3), build_mlp(3, 1))
    assert copy_weights(source, target)["generator"] == (40 + 18) / (40 + 27)
    np.testing.assert_allclose(target.generator(LATENTS)[:, :2], source.generator(LATENTS), 1e-5)
    with pytest.raises(mk.InputError, match="source must be a GAN"):
        copy_weights("mnist_gan", target)
    target.training_state.step.assign(1)
    with pytest.raises(mk.InputError, match="already trained"):
        copy_weights(source, target)


def test_adding_classes_to_a_generator_with_every_option_keeps_its_samples():
    options = {"upsampling": "nearest", "rgb_skips": True, "modulation": True}
    fields = options | {"shape": (32, 32, 3), "width": 4, "hidden": 0, "latent_dim": 4}
    source = mk.from_recipe("quickstart", **fields)
    target = mk.from_recipe("quickstart", **fields, classes=["a", "b"], seed=1)
    mk.copy_weights(source, target)
    z = np.random.default_rng(0).normal(size=(3, 4))
    np.testing.assert_allclose(target.generator([z, np.ones(3)]), source.generator(z), atol=1e-6)
    wider = mk.from_recipe("quickstart", **fields | {"width": 6}, seed=1)
    mk.copy_weights(source, wider)
    np.testing.assert_allclose(wider.generator(z), source.generator(z), atol=1e-6)
