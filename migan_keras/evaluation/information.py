"""Estimates the mutual information between an example and its source, real or generated."""

import dataclasses
from typing import Any

import numpy as np

from migan_keras.evaluation import sets
from migan_keras.evaluation.classifier import Classifier
from migan_keras.evaluation.feature_store import create_classifier_store
from migan_keras.losses import mutual_information

MIN_EXAMPLE_COUNT = 50
Z_95 = 1.959964


@dataclasses.dataclass(frozen=True)
class InformationEstimate:
    """A held-out lower bound on I[S;x]. Only a positive one is evidence about the sets.

    Attributes:
        bits: The classifier's lower bound on the test split. It can be slightly below 0.
        low: The lower limit of a 95% confidence interval for this classifier's bound.
        high: Its upper limit. It is at least 0, the bound of a constant classifier.
        ceiling: The upper bound H(pi), which is attained for perfectly separable sets.
        accuracy: The classifier's accuracy under the prior `pi`. Chance is max(pi, 1 - pi).
        pi: The prior probability of a generated example.
        real_count: The size of the real set.
        generated_count: The size of the generated set.
        most_convincing: Indices of the generated test examples with the highest logits, descending.
        least_convincing: Indices of those with the lowest logits, ascending.
        accuracy_error: The standard error of `accuracy`.
        extractor: The features that the classifier used besides the raw examples, or `None`.
        feature_counts: The numbers of real and generated examples whose features were extracted.
        test_counts: The numbers of real and generated examples in the test split.
    """

    bits: float
    low: float
    high: float
    ceiling: float
    accuracy: float
    pi: float
    real_count: int
    generated_count: int
    most_convincing: list[int] = dataclasses.field(repr=False)
    least_convincing: list[int] = dataclasses.field(repr=False)
    accuracy_error: float
    extractor: str | None
    feature_counts: list[int]
    test_counts: list[int]


def _compute_sum_error(
    real_terms: np.ndarray, generated_terms: np.ndarray, ids: np.ndarray
) -> float:
    """Returns the standard error of the sum of the two means."""
    deviations = [(terms - terms.mean()) / len(terms) for terms in (real_terms, generated_terms)]
    return sets.compute_standard_error(np.concatenate(deviations), ids)


def _compute_bound_and_error(
    real_logits: np.ndarray, generated_logits: np.ndarray, ids: np.ndarray, pi: float
) -> tuple[float, float]:
    """Returns the lower bound and its standard error in bits. `ids` has the real hashes first."""
    real_losses, generated_losses = map(
        np.asarray, mutual_information.compute_cross_entropies(real_logits, generated_logits, pi)
    )
    error = _compute_sum_error(real_losses, generated_losses, ids)
    bound = float(mutual_information.compute_lower_bound(real_logits, generated_logits, pi))
    return bound * mutual_information.BITS_PER_NAT, error * mutual_information.BITS_PER_NAT


def _compute_max_certifiable_bits(real_count: int, generated_count: int, pi: float) -> float:
    """Returns the highest lower limit that a test split of this size supports, at 95%.

    A split without errors has no variance, yet is compatible with an error rate of 3 / n in either
    class. Fano's inequality converts that rate to information.
    """
    error_rate = min(0.5, 3 * max((1 - pi) / real_count, pi / generated_count))
    entropy, error_entropy = map(mutual_information.compute_binary_entropy, (pi, error_rate))
    return (entropy - error_entropy) * mutual_information.BITS_PER_NAT


def estimate_information(
    real: Any, generated: Any, pi: float = 0.5, seed: int = 0, *, extractor: Any = None
) -> InformationEstimate:
    """Estimates a lower bound on the mutual information between an example and its set, in bits.

    A new classifier is fitted on a train split of the two sets, calibrated on a validation split
    and scored on a test split. Exact duplicates are kept in one split. The sets may differ in size.

    Args:
        real: At least 50 images or vectors.
        generated: At least 50 examples of the same shape.
        pi: The prior probability of a generated example.
        seed: The seed of the split and of the classifier.
        extractor: The features that the classifier uses besides the raw examples; any value
            that `feature_metrics` accepts. The default for images is `"dinov2"`, or, if that
            cannot be downloaded, a cached `"resnet18"` or else `"random"`.

    Returns:
        An `InformationEstimate`, whose `bits` is 0 for identical distributions and at most H(pi).

    Example, in which the exact value is 0.486:

    >>> rng = np.random.default_rng(0)
    >>> real, generated = rng.normal(0, 1, (2000, 1)), rng.normal(2, 1, (2000, 1))
    >>> 0.4 < mk.estimate_information(real, generated).bits < 0.56  # doctest: +SKIP
    True
    """
    pi = mutual_information.validate_pi(pi)
    real, generated = sets.validate_sample_sets(MIN_EXAMPLE_COUNT, real=real, generated=generated)
    classifier = Classifier(real, generated, create_classifier_store(extractor, real), pi, seed)
    real_logits, generated_logits = classifier.test_logits
    ids = np.concatenate(classifier.test_ids)
    bits, error = _compute_bound_and_error(real_logits, generated_logits, ids, pi)
    real_margin, generated_margin = map(
        np.asarray, mutual_information.compute_margins(real_logits, generated_logits, pi)
    )
    real_correct, generated_correct = (1 - pi) * (real_margin >= 0), pi * (generated_margin > 0)
    ranking = classifier.test_indices.generated[np.argsort(generated_logits)].tolist()
    upper_bound = mutual_information.compute_binary_entropy(pi) * mutual_information.BITS_PER_NAT
    max_low = _compute_max_certifiable_bits(len(real_logits), len(generated_logits), pi)
    return InformationEstimate(
        bits=bits,
        low=min(bits - Z_95 * error, max_low),
        high=float(np.clip(bits + Z_95 * error, 0, upper_bound)),
        ceiling=upper_bound,
        accuracy=float(real_correct.mean() + generated_correct.mean()),
        pi=pi,
        real_count=len(real),
        generated_count=len(generated),
        most_convincing=ranking[::-1][:16],
        least_convincing=ranking[:16],
        accuracy_error=_compute_sum_error(real_correct, generated_correct, ids),
        extractor=classifier.extractor_name,
        feature_counts=classifier.feature_counts,
        test_counts=[len(real_logits), len(generated_logits)],
    )
