import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist

from migan_keras.evaluation import distances, neighbours


@pytest.fixture
def feature_sets(rng):
    real = 50 + rng.normal(size=(200, 6))
    return real, 50.3 + rng.normal(size=(131, 6)) @ rng.random((6, 6))


def test_frechet_distance_matches_its_definition(feature_sets):
    real, generated = feature_sets
    real_covariance, generated_covariance = np.cov(real.T), np.cov(generated.T)
    root = linalg.sqrtm(real_covariance @ generated_covariance).real
    expected = np.sum((real.mean(0) - generated.mean(0)) ** 2)
    expected += np.trace(real_covariance + generated_covariance - 2 * root)
    assert distances.compute_frechet_distance(real, generated) == pytest.approx(expected, rel=1e-4)


def test_manifold_metrics_match_their_definitions_across_blocks(feature_sets, monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_BLOCK_ELEMENTS", 900)
    monkeypatch.setattr(neighbours, "_MAX_REFERENCE_ELEMENTS", 1)
    cross_distances = cdist(*feature_sets)
    real_radii, generated_radii = (np.sort(cdist(x, x))[:, 5] for x in feature_sets)
    is_in_real_ball = cross_distances < real_radii[:, None]
    assert distances.compute_manifold_metrics(*feature_sets) == pytest.approx(
        {
            "precision": is_in_real_ball.any(0).mean(),
            "recall": (cross_distances < generated_radii).any(1).mean(),
            "density": is_in_real_ball.sum(0).mean() / 5,
            "coverage": is_in_real_ball.any(1).mean(),
        }
    )


def test_kernel_distance_matches_the_moment_differences(rng):
    # In one dimension, the cubic kernel's squared MMD is 3 dm1^2 + 3 dm2^2 + dm3^2.
    real, generated = rng.normal([[[0]], [[1]]], 1, (2, 20_000, 1))
    distance, standard_error = distances.compute_kernel_distance(real, generated)
    assert distance == pytest.approx(3 + 3 + 16, abs=3 * standard_error) and standard_error < 1.5
    assert distances.compute_squared_mmd(np.array([[1.0], [2]]), np.zeros((2, 1))) == 27 + 1 - 2


def test_the_coverage_test_detects_collapse_and_controls_false_positives(rng):
    real, generated = rng.normal(size=(2, 300, 4))
    assert distances.compute_coverage_p_value(real, generated[:30].repeat(10, axis=0)) == 0.001
    # Rounded values have many ties, which must not count as evidence.
    null_sets = rng.normal(size=(40, 2, 60, 2)).round()
    assert sum(distances.compute_coverage_p_value(*pair) <= 0.05 for pair in null_sets) <= 5
