"""The Inception Score, and the record of the metrics that depend on an Inception network."""

import dataclasses
import math

import numpy as np

from migan_keras.evaluation import sets

SPLIT_COUNT = 10


@dataclasses.dataclass(frozen=True)
class InceptionMetrics:
    """FID, KID and Inception Score. They depend on the weights and on the sizes of both sets.

    Attributes:
        weights: Identifies the weights of the Inception network.
        has_reference_weights: Whether those are the weights that published figures use.
        fid: The Frechet Inception distance.
        inception_score: The mean Inception Score of the generated set over 10 splits.
        inception_score_std: Its standard deviation over the splits.
        kid: The kernel Inception distance, or `None` if it was not computed.
        kid_error: Its standard error.
    """

    weights: str
    has_reference_weights: bool
    fid: float
    inception_score: float
    inception_score_std: float
    kid: float | None = None
    kid_error: float | None = None


def compute_inception_score(logits: np.ndarray, seed: int = 0) -> tuple[float, float]:
    """Computes the Inception Score, exp E[KL(p(y|x) || p(y))] (Salimans et al. 2016).

    Args:
        logits: N x C class logits of the generated examples, with N at least 20.
        seed: The seed of the assignment to 10 splits. It is random because sets may be sorted.

    Returns:
        The mean and the standard deviation of the score over the splits.

    Example:

    >>> round(mk.evaluation.compute_inception_score(100 * np.eye(30))[0], 2)
    3.0
    """
    from scipy import special

    (logits,) = sets.validate_sample_sets(2 * SPLIT_COUNT, generated=logits)
    scores = []
    for indices in np.array_split(
        np.random.default_rng(seed).permutation(len(logits)), SPLIT_COUNT
    ):
        probabilities = special.softmax(logits[indices].astype(np.float64), axis=1)
        divergences = special.rel_entr(probabilities, probabilities.mean(axis=0)).sum(axis=1)
        scores.append(math.exp(divergences.mean()))
    return float(np.mean(scores)), float(np.std(scores))
