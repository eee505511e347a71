import numpy as np
import pytest

import migan_keras as mk
from migan_keras.evaluation import mixture_proportion


def test_the_interval_covers_pi_with_a_miscalibrated_classifier(rng):
    covered_count, ids = 0, [np.arange(count) for count in (2000, 700, 700)]
    for pi in np.linspace(0, 1, 200):
        mixture_samples = rng.normal(2 * (rng.random(2000) < pi))
        sample_sets = mixture_samples, rng.normal(0, 1, 700), rng.normal(2, 1, 700)
        logits = [4 - 3 * x for x in sample_sets]  # The exact logit is 2 - 2x.
        estimate = mixture_proportion.estimate_proportion_from_logits(logits, ids)
        covered_count += estimate.low <= pi <= estimate.high
    assert covered_count >= 180


@pytest.mark.usefixtures("without_networks")
def test_the_interval_is_narrow_only_for_separable_sets(rng):
    mixture_samples, real, generated = rng.normal(size=(3, 2000, 1))
    estimate = mk.guess_coin(mixture_samples, real, generated)
    assert (estimate.low, estimate.high) == (0, 1)
    mixture_samples[:1400] += 2
    estimate = mk.guess_coin(mixture_samples, real, generated + 2)
    assert estimate.low < 0.7 < estimate.high < estimate.low + 0.1
