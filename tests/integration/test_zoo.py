import functools
import re

import numpy as np
import pytest
from PIL import Image
from support import ROOT

import migan_keras as mk
from migan_keras import recipes
from migan_keras.data.sources import synthetic
from migan_keras.evaluation import neighbours
from migan_keras.utils import plotting

IMAGE_PRESETS = [
    *(f"{data}_{kind}" for data in ("mnist", "fashion_mnist") for kind in ("gan", "cgan", "ali")),
    *("cifar10_gan", "cifar10_ali"),
]


@pytest.fixture(scope="module")
def load_preset():
    """Loads each preset once. The tests must not modify the models."""
    return functools.cache(mk.from_preset)


@pytest.fixture(scope="module")
def fashion_mnist():
    return mk.load_data(labels=True)


def predict_classes(images, reference):
    """Returns the 1-NN labels of `images` in `reference`; about 80% accurate on Fashion-MNIST."""
    return reference.labels[neighbours.find_nearest(images, np.asarray(reference.examples))[1]]


def test_package_contains_nine_presets_under_50_megabytes():
    assert mk.list_presets() == sorted(["gaussians_ali", *IMAGE_PRESETS])
    assert sum(path.stat().st_size for path in recipes.ZOO_DIRECTORY.glob("*/weights.npz")) < 50e6


def test_card_links_resolve():
    for name in mk.list_presets():
        directory = ROOT / "zoo" / name
        card = (directory / "README.md").read_text("utf-8")
        for target in re.findall(r"\]\(([^)#:]+)[)#]", card):
            assert (directory / target).exists(), (name, target)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.both_backends] * (name == "mnist_cgan"))
        for name in IMAGE_PRESETS
    ],
)
def test_preset_reproduces_card_samples(name, load_preset):
    model = load_preset(name)
    assert recipes.parse_recipe(model.recipe_text) == mk.load_recipe(name)
    labels = np.arange(100) // 10 if model.data_spec.class_names else None
    samples = model.sample(100, 0, labels)
    with Image.open(recipes.ZOO_DIRECTORY / name / "samples.png") as expected_grid:
        grid = np.asarray(plotting.create_image_grid(samples), int)
        np.testing.assert_allclose(grid, expected_grid, atol=1)
    assert 0.3 < model.predict(samples, labels=labels, verbose=0).mean() < 0.7


@pytest.mark.both_backends
def test_gaussians_preset_covers_25_modes(load_preset):
    counts = synthetic.count_mode_samples(load_preset("gaussians_ali").sample(10_000, seed=0))
    assert counts.min() >= 100 and counts.sum() >= 8500


def test_fashion_gan_generates_every_class(load_preset, fashion_mnist):
    samples = load_preset("fashion_mnist_gan").sample(2000, 0)
    class_fractions = np.bincount(predict_classes(samples, fashion_mnist)) / len(samples)
    assert len(class_fractions) == 10 and class_fractions.min() > 0.06


def test_conditional_fashion_gan_generates_requested_class(load_preset, fashion_mnist):
    labels = np.arange(500) % 10
    samples = load_preset("fashion_mnist_cgan").sample(500, 0, labels)
    assert np.mean(predict_classes(samples, fashion_mnist) == labels) > 0.7


def test_fashion_ali_reconstructions_keep_their_class(load_preset, fashion_mnist):
    subset = fashion_mnist.sample_subset(500)
    reconstructions = load_preset("fashion_mnist_ali").reconstruct(subset)
    assert np.mean(predict_classes(reconstructions, fashion_mnist) == subset.labels) > 0.7


def test_fashion_ali_scores_digits_as_anomalous(load_preset, fashion_mnist):
    model = load_preset("fashion_mnist_ali")
    digit_scores = model.anomaly_score(load_preset("mnist_gan").sample(500, 0))
    fashion_scores = model.anomaly_score(fashion_mnist.sample_subset(500))
    assert np.mean(digit_scores[:, None] > fashion_scores) > 0.8
