import numpy as np
import pytest
from support import build_small_model, create_noise_images

import migan_keras as mk
from migan_keras.evaluation import extractors


@pytest.mark.parametrize("is_available", [True, False])
def test_a_model_with_feature_heads_is_scored_with_dinov2(monkeypatch, capsys, is_available):
    def resolve_extractor(name, reference):
        assert name == "dinov2@56"
        if not is_available:
            raise extractors.WeightsUnavailableError
        return extractors.Extractor("means", lambda x: x.mean(axis=(1, 2)))

    monkeypatch.setattr(extractors, "resolve_extractor", resolve_extractor)
    model, real = build_small_model(family="mlp", feature_heads=True), create_noise_images(100)
    score = mk.callbacks.HeldOutScore(real)
    score.set_model(model)
    score.set_data((real,), None, 8)
    assert score.uses_dinov2 == is_available
    assert ("uses random features" in capsys.readouterr().err) != is_available
    a, b = (x.mean(axis=(1, 2, 3)) for x in (real, model.sample(128, seed=0)))
    expected = (a.mean() - b.mean()) ** 2 + (np.std(a, ddof=1) - np.std(b, ddof=1)) ** 2
    assert (score.compute_distance(model) == pytest.approx(expected, rel=1e-3)) == is_available
