import huggingface_hub
import keras
import numpy as np
import pytest
from support import create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.evaluation import Extractor, extractors, list_extractors, register_extractor
from migan_keras.evaluation.extractors import pretrained, registry


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))


def create_row_mean_extractor(reference):
    return Extractor("row means", lambda x: x.reshape(*x.shape[:2], -1).mean(axis=2))


@pytest.mark.usefixtures("features_only")
def test_a_registered_extractor_serves_the_metrics_and_the_classifier(download_requests):
    register_extractor("row_means", create_row_mean_extractor)
    assert list_extractors()[-1] == "row_means"
    real, generated = create_noise_images(60), create_noise_images(60, seed=1) // 2
    results = mk.compare(real, generated, extractor="row_means").results
    assert results["features"]["extractor"] == results["information"]["extractor"] == "row means"
    assert results["information"]["accuracy"] > 0.9 and not download_requests


def test_registering_a_name_again_replaces_its_factory():
    vectors = create_vectors()
    register_extractor("custom", create_row_mean_extractor)
    with pytest.raises(mk.InputError, match="is for images"):
        extractors.resolve_extractor("custom", vectors)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Rescaling(2)])
    register_extractor("custom", lambda _: model, supports_vectors=True)
    features = extractors.resolve_extractor("custom", vectors).extract(vectors)
    np.testing.assert_array_equal(features, 2 * vectors)


@pytest.mark.parametrize(
    ("name", "factory", "message"),
    [
        ("random", create_row_mean_extractor, "Received: name='random'"),
        ("", create_row_mean_extractor, "non-empty string"),
        ("custom", Extractor("custom", abs), "factory must be a function"),
        ("custom", lambda _: abs, "must return an Extractor or a Keras model"),
    ],
)
def test_invalid_registrations_raise_input_error(name, factory, message):
    with pytest.raises(mk.InputError, match=message):
        register_extractor(name, factory)
        extractors.resolve_extractor(name, create_noise_images())


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        ("resnet", "Did you mean 'resnet18'"),
        (".", "No extractor weights"),
        (abs, "extractor must be a name"),
        ("dinov2@100", "multiple of 14 from 28 to 518. Received: extractor='dinov2@100'"),
        ("resnet18@0", "from 32 to 512"),
        ("inception@150", "must be 299"),
        ("random@64", "Only pretrained extractors"),
        ("dinov@112", "Did you mean 'dinov2'"),
    ],
)
def test_invalid_extractor_arguments_raise_input_error(extractor, message):
    images = create_noise_images()
    with pytest.raises(mk.InputError, match=message):
        mk.feature_metrics(images, images, extractor)


@pytest.mark.usefixtures("features_only")
def test_offline_defaults_fall_back_and_name_their_features(download_requests, capsys):
    real, generated = create_noise_images(60), create_noise_images(60, seed=1) // 2
    estimate = mk.estimate_information(real, generated)
    assert estimate.extractor == "random" and estimate.accuracy > 0.9
    assert mk.guess_coin(generated, real, generated).extractor == "random"
    assert download_requests == ["facebook/dinov2-small"] * 2
    assert "weaker features (random)" in capsys.readouterr().err


def test_the_offline_default_prefers_a_cached_resnet(request, monkeypatch):
    cache = {"timm/resnet18.a1_in1k": str(pretrained.locate_weights("resnet18"))}
    request.getfixturevalue("download_requests")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, _: cache.get(name))
    extractor = extractors.resolve_for_classifier(None, create_noise_images())
    assert extractor.name == "timm/resnet18.a1_in1k at 64 px"
    for resolve in (extractors.resolve_for_classifier, extractors.resolve_extractor):
        assert resolve(None, create_noise_images(), {"resnet18"}).name == "random"
    with pytest.raises(mk.InputError, match="dinov2 weights are not cached"):
        extractors.resolve_for_classifier("dinov2", create_noise_images())


def test_a_size_suffix_sets_the_image_size_and_the_cache_key():
    images = create_noise_images(2)
    directory = pretrained.locate_weights("resnet18").parent
    default, resized = (
        extractors.resolve_extractor(f"{directory}{x}", images) for x in ("", "@32")
    )
    assert resized.name.endswith("at 32 px") and resized.digest != default.digest
    assert resized.architecture == "resnet18"
    independent = extractors.resolve_extractor(None, images, {"resnet18"})
    assert independent.name == "facebook/dinov2-small at 112 px"
