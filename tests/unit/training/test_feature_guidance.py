import json
from pathlib import Path

import keras
import numpy as np
import pytest
from autodiff import compute_input_gradients
from keras import layers, ops
from support import ON_JAX, assert_same_state, build_small_model, create_noise_images

import migan_keras as mk
from migan_keras.networks import backbone, pretrained
from migan_keras.training import feature_guidance

SHAPE = (32, 32, 3)


def compute_stub_features(images):
    pairs = zip((4, 8, 16), backbone.CHANNEL_COUNTS, strict=True)
    pooled = ((ops.average_pool(images, stride, stride), count) for stride, count in pairs)
    return [
        ops.sin(ops.repeat(x, count, axis=3)[..., ::3] * np.arange(count, dtype="f"))
        for x, count in pooled
    ]


@pytest.fixture
def stub_backbone(monkeypatch):
    monkeypatch.setattr(feature_guidance, "load_backbone", lambda *_: compute_stub_features)


@pytest.mark.both_backends
def test_backbone_matches_timm():
    images = np.random.default_rng(0).uniform(-1, 1, (1, 32, 48, 3)).astype("float32")
    feature_maps = map(np.asarray, backbone.load_backbone((32, 48), (-1, 1), "float32")(images))
    statistics = [[x.mean(), x.std(), x[0, -1, 0].sum()] for x in feature_maps]
    # From timm's mobilenetv4_conv_small.e2400_r224_in1k, after blocks 0, 1 and 2.
    expected = [[0.6783, 1.77, 33.3113], [0.8979, 1.3871, 63.0163], [-0.341, 5.2944, -15.4427]]
    np.testing.assert_allclose(statistics, expected, rtol=2e-3)


@pytest.mark.parametrize("shape", [(20, 20, 1), (80, 80, 2), (64, 64, 4)])
def test_backbone_resizes_and_ignores_alpha(shape):
    compute_features = backbone.load_backbone((32, 32), (0, 1), "float32")
    images = np.full((1, *shape), 0.25, "float32")
    images[..., 1 if shape[2] == 2 else 3 :] = 1
    expected = compute_features(np.full((1, *SHAPE), 0.25, "float32"))[0]
    np.testing.assert_allclose(compute_features(images)[0], expected, atol=1e-3)


def build_constant_gan(**options):
    """The generated image is the generator's bias, whose update is then the image's gradient."""
    keras.utils.set_random_seed(0)
    dense = layers.Dense(32 * 32 * 3, kernel_initializer="zeros", bias_initializer="random_normal")
    generator = keras.Sequential([keras.Input((1,)), dense, layers.Reshape(SHAPE)])
    discriminator = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Dense(1)])
    model = mk.GAN(generator, discriminator, seed=0, schedule_steps=10, **options)
    model.compile(keras.optimizers.SGD(1.0), keras.optimizers.SGD(0.0), run_eagerly=not ON_JAX)
    return model


def compute_image_update(model, step):
    model.training_state.step.assign(step)
    before = model.generator.get_weights()[1]
    logs = model.train_on_batch(create_noise_images(1, SHAPE), return_dict=True)
    return before - model.generator.get_weights()[1], before.reshape(1, *SHAPE), logs


@pytest.mark.both_backends
@pytest.mark.usefixtures("stub_backbone")
def test_heads_add_their_gradient_at_the_given_relative_norm():
    plain_update = compute_image_update(build_constant_gan(), 5)[0]
    options = {"feature_start": 0.3, "feature_weight": 0.5, "feature_image_size": 32}
    model = build_constant_gan(feature_heads=True, **options)
    heads, real = model.feature_heads, create_noise_images(1, SHAPE) / np.float32(127.5) - 1
    directions = [[w.numpy() for w in head.non_trainable_weights] for head in heads.heads]
    update, image, logs = compute_image_update(model, 5)
    for head, values in zip(heads.heads, directions, strict=True):
        for weight, value in zip(head.non_trainable_weights, values, strict=True):
            weight.assign(value)

    def compute_logits(images):
        logits = []
        features = zip(compute_stub_features(images), compute_stub_features(real), strict=True)
        for head, (x, real_x) in zip(heads.heads, features, strict=True):
            mean, variance = (f(np.asarray(real_x), axis=(0, 1, 2)) for f in (np.mean, np.var))
            logits.append(head((x - mean) / np.sqrt(variance + 0.01 * variance.mean())))
        return ops.stack(logits)

    (gradient,) = compute_input_gradients(lambda x: ops.softplus(-compute_logits(x)), [image])
    expected = np.ravel(gradient) * 0.5 * np.linalg.norm(plain_update) / np.linalg.norm(gradient)
    np.testing.assert_allclose(update - plain_update, expected, atol=0.01 * np.abs(expected).max())
    losses = np.logaddexp(0, -compute_logits(real)), np.logaddexp(0, compute_logits(image))
    assert logs["feature_bound_bits"] == pytest.approx(1 - np.mean(losses) / np.log(2), abs=1e-3)


@pytest.mark.usefixtures("stub_backbone")
def test_heads_change_nothing_before_their_start():
    model = build_constant_gan(feature_heads=True, feature_start=0.3, feature_image_size=32)
    model.optimizer.feature_heads.learning_rate = 1.0
    before = model.feature_heads.get_weights()
    update, _, logs = compute_image_update(model, 2)
    np.testing.assert_array_equal(update, compute_image_update(build_constant_gan(), 2)[0])
    np.testing.assert_equal(model.feature_heads.get_weights(), before)
    assert logs["feature_bound_bits"] == 0


@pytest.mark.usefixtures("stub_backbone")
def test_heads_stay_active_when_a_run_is_extended():
    model = build_constant_gan(feature_heads=True, feature_start=0.3, feature_image_size=32)
    compute_image_update(model, 5)
    model.training_state.schedule_steps.assign(100)
    assert compute_image_update(model, 6)[2]["feature_bound_bits"] != 0
    assert model.feature_heads.update_count.numpy() == 2


def test_training_without_the_download_says_so_and_equals_plain_training(monkeypatch, capsys):
    def raise_unavailable(name):
        raise pretrained.WeightsUnavailableError

    monkeypatch.setattr(pretrained, "locate_weights", raise_unavailable)
    update = compute_image_update(build_constant_gan(feature_heads=True), 5)[0]
    np.testing.assert_array_equal(update, compute_image_update(build_constant_gan(), 5)[0])
    assert "Training without feature heads" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.usefixtures("stub_backbone")
def test_conditional_ali_with_heads_resumes_exactly_and_its_preset_omits_them(capsys):
    options = {"feature_heads": True, "feature_image_size": 32, "steps": 4, "optimizer": "adam"}
    model = build_small_model("mnist_ali", family="mlp", shape=SHAPE, classes=("a", "b"), **options)
    model.compile(run_eagerly=True)
    data = create_noise_images(16, SHAPE), np.arange(16) % 2
    before = model.feature_heads.trainable_weights[0].numpy()
    model.fit(*data, verbose=0)
    assert "Training with feature heads on timm/mobilenetv4" in capsys.readouterr().err
    assert (model.feature_heads.trainable_weights[0].numpy() != before).any()
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    for each in (model, loaded):
        each.fit(*data, verbose=0)
    assert_same_state(model, loaded)
    model.save_preset("preset")
    assert len(np.load("preset/weights.npz")) == sum(len(n.weights) for n in model.get_networks())
    assert mk.from_preset("preset").options.feature_heads


@pytest.mark.slow
@pytest.mark.usefixtures("stub_backbone")
def test_run_records_the_number_of_steps_with_heads():
    model = build_constant_gan(feature_heads=True, feature_start=0.5, feature_image_size=32)
    mk.train(model, create_noise_images(16, SHAPE), "run", steps=4)
    assert json.loads(Path("run/run.json").read_text())["feature_head_steps"] == 2
