import itertools
import types

import keras
import numpy as np
import pytest
from support import create_noise_images

import migan_keras as mk
from migan_keras.evaluation import Extractor, extractors, feature_store


def test_the_real_features_are_cached_by_content():
    network = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(2, 7)], name="custom")
    real, generated, batch_sizes = create_noise_images(40), create_noise_images(30, seed=1), []
    extractor = extractors.resolve_extractor(network, real)

    def record_and_extract(examples):
        batch_sizes.append(len(examples))
        return extractor.extract(examples)

    recording_extractor = extractor._replace(extract=record_and_extract)
    metrics = mk.feature_metrics(real, generated, recording_extractor)
    assert mk.feature_metrics(real.copy(), generated, recording_extractor) == metrics
    real[3, 0, 0] ^= 1
    mk.feature_metrics(real, generated, recording_extractor)
    assert batch_sizes == [40, 30, 30, 40, 30]
    assert metrics.extractor == "Keras model custom"
    assert (metrics.real_count, metrics.generated_count) == (40, 30)


@pytest.mark.parametrize(
    ("extract", "message"),
    [
        (lambda x: x, r"Received: shape=\(48, 8, 8, 1\)"),
        (lambda x: np.zeros((3, 2)), r"shape \(48, feature_count\)"),
        (lambda x: np.full((len(x), 2), np.nan), "'invalid' returned NaN"),
    ],
)
def test_invalid_features_raise_input_error(extract, message):
    images = create_noise_images()
    with pytest.raises(mk.InputError, match=message):
        mk.feature_metrics(images, images, Extractor("invalid", extract))


def test_long_extractions_log_progress_without_a_terminal(monkeypatch, capsys):
    clock = types.SimpleNamespace(monotonic=itertools.count(step=60).__next__)
    monkeypatch.setattr(feature_store, "time", clock)
    store = feature_store.FeatureStore(Extractor("identity", lambda x: x))
    store.get_features(np.arange(300.0)[:, None])
    assert capsys.readouterr().err.splitlines() == [
        "Extracted the features of 256 of 300 examples with identity; about 1 min left."
    ]
