"""Estimates the fraction of generated examples in an unlabeled mixture."""

import dataclasses
from typing import Any

import numpy as np

from migan_keras.evaluation import sets
from migan_keras.evaluation.classifier import Classifier
from migan_keras.evaluation.feature_store import create_classifier_store
from migan_keras.evaluation.information import MIN_EXAMPLE_COUNT, Z_95
from migan_keras.utils.hashing import hash_examples

# The proportion is identifiable only if the labeled sets differ by this many standard errors.
_MIN_SEPARATION_Z_SCORE = 3.5


@dataclasses.dataclass(frozen=True)
class MixtureEstimate:
    """The result of `guess_coin`.

    Attributes:
        pi: The estimated fraction of the mixture that is generated.
        low: The lower limit of a 95% confidence interval. The interval is [0, 1] if the classifier
            cannot separate the labeled sets.
        high: Its upper limit.
        pile_count: The number of examples in the mixture.
        extractor: The features that the classifier used besides the raw examples, or `None`.
    """

    pi: float
    low: float
    high: float
    pile_count: int
    extractor: str | None = None


def estimate_proportion_from_logits(
    logits: list[np.ndarray], ids: list[np.ndarray]
) -> MixtureEstimate:
    """Estimates pi from held-out logits of the mixture, the real set and the generated set.

    The log-likelihood sum log(pi + (1 - pi) exp(d)) is correct only if the logits d are. So it is
    used only to select an efficient statistic: its score function. Whatever the classifier's bias,
    the mean score of the mixture is the pi-weighted average of those of the two labeled sets. The
    interval holds every pi consistent with that equation (Fieller's method), given the sampling
    error of all three means.
    """
    from scipy.optimize import minimize_scalar

    ratios = [np.exp(np.clip(d, -30, 30)) for d in logits]
    solution = minimize_scalar(lambda p: -np.log(p + (1 - p) * ratios[0]).sum(), bounds=(0, 1))
    pilot_pi = np.clip(solution.x, 0.1, 0.9)
    scores = [(1 - ratio) / (pilot_pi + (1 - pilot_pi) * ratio) for ratio in ratios]
    mixture_mean, real_mean, generated_mean = (x.mean() for x in scores)
    mixture_error, real_error, generated_error = (
        sets.compute_standard_error((x - x.mean()) / len(x), example_ids)
        for x, example_ids in zip(scores, ids, strict=True)
    )
    count, separation = len(logits[0]), generated_mean - real_mean
    if separation <= _MIN_SEPARATION_Z_SCORE * np.hypot(real_error, generated_error) + 1e-9:
        return MixtureEstimate(0.5, 0.0, 1.0, count)

    grid = np.linspace(0, 1, 2001)
    # A mixture of only one class underestimates the variance, so the model's variance is a floor.
    model_variance = (1 - grid) * scores[1].var() + grid * scores[2].var()
    model_variance += grid * (1 - grid) * separation**2
    variance = np.maximum(mixture_error**2, model_variance / count)
    variance += ((1 - grid) * real_error) ** 2 + (grid * generated_error) ** 2
    estimate = float(np.clip((mixture_mean - real_mean) / separation, 0, 1))
    residuals = np.abs(estimate - grid) * separation
    accepted = np.append(grid[residuals <= Z_95 * np.sqrt(variance)], estimate)
    return MixtureEstimate(estimate, float(accepted.min()), float(accepted.max()), count)


def guess_coin(
    pile: Any, real: Any, generated: Any, seed: int = 0, *, extractor: Any = None
) -> MixtureEstimate:
    """Estimates the fraction of generated examples in a mixture, given examples of both classes.

    Args:
        pile: The unlabeled mixture, which is assumed to hold only those two classes.
        real: At least 50 real images or vectors.
        generated: At least 50 generated examples of the same shape.
        seed: The seed of the split and of the classifier.
        extractor: As for `estimate_information`.

    Returns:
        A `MixtureEstimate`. Its interval accounts for the classifier's error and for the size of
        the mixture.

    Example:

    >>> rng = np.random.default_rng(0)
    >>> real, generated = rng.normal(0, 1, (2000, 1)), rng.normal(2, 1, (2000, 1))
    >>> mixture = np.concatenate([rng.normal(0, 1, (1400, 1)), rng.normal(2, 1, (600, 1))])
    >>> round(mk.guess_coin(mixture, real, generated).pi, 1)  # doctest: +SKIP
    0.3
    """
    real, generated, mixture_samples = sets.validate_sample_sets(
        (MIN_EXAMPLE_COUNT, MIN_EXAMPLE_COUNT, 1), real=real, generated=generated, pile=pile
    )
    mixture_ids, store = hash_examples(mixture_samples), create_classifier_store(extractor, real)
    classifier = Classifier(real, generated, store, 0.5, seed, preferred_test_ids=mixture_ids)
    estimate = estimate_proportion_from_logits(
        [classifier.compute_logits(mixture_samples), *classifier.test_logits],
        [mixture_ids, *classifier.test_ids],
    )
    return dataclasses.replace(estimate, extractor=classifier.extractor_name)
