"""Fixtures that the tests of the evaluation and reports packages share."""

import huggingface_hub
import numpy as np
import pytest

from migan_keras.evaluation import classifier


def _fit_constant_scorer(*_):
    return lambda examples: np.zeros(len(examples))


@pytest.fixture
def without_networks(monkeypatch):
    """Replaces the classifier's neural networks, which are slow to trace, with constant scorers."""
    monkeypatch.setattr(classifier, "_fit_network", _fit_constant_scorer)


@pytest.fixture
def features_only(monkeypatch):
    """Replaces all of the classifier's models on raw examples with constant scorers."""
    for name in ("_fit_network", "_fit_tabular_models"):
        monkeypatch.setattr(classifier, name, _fit_constant_scorer)


@pytest.fixture
def download_requests(monkeypatch):
    """Simulates an offline hub with an empty cache, and lists the repositories requested."""
    repositories = []

    def fail_download(repository, filename):
        repositories.append(repository)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    return repositories


@pytest.fixture
def rng():
    return np.random.default_rng(0)
