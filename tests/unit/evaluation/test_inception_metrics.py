import numpy as np
import pytest
from scipy import stats

from migan_keras.evaluation import compute_inception_score


def test_inception_score_matches_the_mutual_information_of_a_sorted_set():
    # With two equally frequent classes, the score is exp(log 2 - H(0.9)).
    logits = np.log([[0.9, 0.1], [0.1, 0.9]]).repeat(5000, axis=0)
    score, standard_deviation = compute_inception_score(logits)
    assert score == pytest.approx(2 * np.exp(-stats.entropy([0.9, 0.1])), rel=2e-3)
    assert 0 < standard_deviation < 0.005


def test_identical_predictions_score_one():
    assert compute_inception_score(np.tile([1000.0, 0, 999], (20, 1))) == pytest.approx((1, 0))
