import json

import keras
import numpy as np
import pytest
from support import (
    build_joint_discriminator,
    build_mlp,
    build_small_gan,
    build_small_model,
    create_noise_images,
    create_vectors,
)

import migan_keras as mk
from migan_keras.evaluation import Extractor
from migan_keras.evaluation.extractors import base, pretrained

pytestmark = pytest.mark.usefixtures("features_only")


def test_an_ali_report_has_encoder_metrics_and_escapes_names():
    labels = np.arange(260) % 2
    images = create_noise_images(260) // 2 + np.uint8(127 * labels)[:, None, None, None]
    np.savez(
        "<b>&.npz",
        x_train=images[:160],
        y_train=labels[:160],
        x_test=images[160:],
        y_test=labels[160:],
    )
    report = mk.evaluate(build_small_model("mnist_ali"), "<b>&.npz", extractor="random", count=100)
    results = json.loads(report.to_json())
    assert results["information"]["accuracy"] > 0.9 and not results["memorisation"]["memorised"]
    raw_data = results["encoder"]["raw data"]
    assert raw_data["nearest_neighbour_accuracy"] == 1
    expected_error = np.mean((images[160:] - images[:160].mean(axis=0)) ** 2) / 127.5**2
    assert raw_data["reconstruction_error"] == pytest.approx(expected_error, rel=1e-5)
    assert results["encoder"]["untrained latent"]["latent_recovery_error"] > 0.9
    page = report.save_html("report.html").read_text()
    assert "&lt;b&gt;&amp;.npz" in page and "<b>" not in page and "http" not in page
    assert "untrained features" in str(report) and "FID" not in str(report)


def test_a_set_without_held_out_examples_is_checked_for_copies():
    rows = create_vectors(100, 8)
    latents = keras.Input((108,))
    selection = keras.layers.Softmax()(1e4 * latents[:, :100])
    generator = keras.Model(latents, keras.ops.matmul(selection, rows) + 0.01 * latents[:, 100:])
    report = mk.evaluate(mk.GAN(generator, build_mlp(8, 1)), rows, count=200)
    result = report.results["memorisation"]
    assert result["memorised"] and result["leave_one_out"] and result["sample_copies"] > 0.97
    assert "Memorisation: YES" in str(report) and "no difference" not in report.format_verdict()


def test_skipped_checks_are_reported():
    np.savez("data.npz", x_train=create_vectors(5), x_test=create_vectors(60, seed=1))
    report = mk.evaluate(build_small_gan(), "data.npz", count=60)
    assert "memorisation check did not run. The train set has 5 examples" in str(report)
    model = mk.ALI(build_mlp(2, 3), build_mlp(3, 4), build_joint_discriminator(3, 2))
    assert list(mk.evaluate(model, create_vectors(60), count=60).results["skipped"]) == ["encoder"]


def test_random_features_download_nothing_and_are_extracted_once(download_requests, monkeypatch):
    batch_sizes, run_in_batches = [], base.run_in_batches

    def record_batch(function, arrays, shape):
        batch_sizes.append(len(arrays[0]))
        return run_in_batches(function, arrays, shape)

    monkeypatch.setattr(base, "run_in_batches", record_batch)
    real, generated, mixture_samples = (create_noise_images(60, seed=seed) for seed in range(3))
    report = mk.compare(real, generated, mixture_samples, extractor="random")
    extractor_names = {result["extractor"] for result in report.results.values()}
    assert extractor_names == {"random"} and "The mixture (60 examples)" in str(report)
    assert not download_requests and sum(batch_sizes) == 180


@pytest.fixture
def extracted_counts(monkeypatch):
    """Replaces the pretrained networks with a pixel row, and counts the images that each gets."""
    counts = {}

    def load_extractor(name, size=None, for_classifier=False):
        def extract_row(images):
            counts[name] = counts.get(name, 0) + len(images)
            return images[:, 0, :, 0] / 255

        compute_logits = np.zeros_like if name == "inception" else None
        suffix = " classifier" if for_classifier and name == "dinov2" else f" {size}"
        return Extractor(name + suffix, extract_row, None, None, name, compute_logits)

    monkeypatch.setattr(pretrained, "load_pretrained_extractor", load_extractor)
    return counts


def build_copying_gan(images, **options):
    """Returns a GAN that generates noisy copies of `images`."""
    latents, rows = keras.Input((len(images) + 64,)), images.reshape(-1, 64) / 127.5 - 1
    selection = keras.layers.Softmax()(1e4 * latents[:, : len(images)])
    pixels = keras.ops.matmul(selection, rows.astype("float32")) + 0.01 * latents[:, len(images) :]
    generator = keras.Model(latents, keras.layers.Reshape((8, 8, 1))(pixels))
    layers = [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(1)]
    return mk.GAN(generator, keras.Sequential(layers), **options)


def test_inception_adds_labelled_metrics_and_leaves_the_classifier_unchanged(extracted_counts):
    images = create_noise_images(130)
    np.savez("data.npz", x_train=images[:70], x_test=images[70:])
    model = build_copying_gan(images[:70])
    report = mk.evaluate(model, "data.npz", extractor="inception", count=70)
    assert extracted_counts["inception"] == 130
    assert report.results["information"]["extractor"] == "dinov2 classifier"
    features = report.results["features"]
    assert features["inception"]["fid"] == features["frechet_distance"]
    assert features["inception"]["kid"] == features["kernel_distance"]
    assert features["inception"]["inception_score"] == pytest.approx(1)
    assert "not the reference weights (60 real, 70 generated; reference split: test)" in str(report)


@pytest.mark.usefixtures("extracted_counts")
def test_no_model_is_measured_in_its_training_features_without_a_warning():
    images = create_noise_images(60)
    models = [build_copying_gan(images), build_copying_gan(images[:, :, ::-1], mirror=True)]
    models[1].options = models[1].options.replace(feature_heads=True)
    comparison = mk.evaluate(models, images, count=60)
    for results in comparison.results.values():
        assert results["features"]["extractor"] == "dinov2 112"
        assert results["memorisation"]["sample_copies"] > 0.95
    assert "Warning" not in str(comparison) and "flips included" in str(comparison)
    verdicts = mk.evaluate(models, images, extractor="resnet18", count=60).format_verdict()
    assert ["Warning" in line for line in verdicts.splitlines()] == [False, True, False]
