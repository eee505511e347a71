"""Tests whether samples are closer to the training set than held-out examples are."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from migan_keras.evaluation import neighbours, sets
from migan_keras.utils.errors import InputError
from migan_keras.utils.hashing import hash_examples

MIN_EXAMPLE_COUNT = 10

_MAX_QUERY_COUNT = 2000
_COPY_DISTANCE_RATIO = 0.5
_COPY_FRACTION_TOLERANCE = 0.02


@dataclasses.dataclass(frozen=True)
class MemorizationResult:
    """The result of `check_memorisation`. Distances are in pixels or in standardized columns.

    Blurred samples are close to every example, so the decision counts copies instead: examples
    less than half as far from a training example as that example's own nearest neighbour is.

    Attributes:
        memorised: Whether significantly more samples than held-out examples are copies.
        sample_copies: The fraction of samples that are copies.
        held_out_copies: The fraction of held-out examples that are copies.
        distance_ratio: The samples' median Euclidean distance to the training set, divided by
            that of the held-out examples.
        closest_samples: The indices of the samples that are closest to being copies.
        their_neighbours: The index of the training example nearest to each of those.
        leave_one_out: Whether leave-one-out distances replaced the held-out set.
        mirror: Whether horizontally flipped training images were compared too.
        is_flipped: For each of `closest_samples`, whether it matches its neighbour's mirror image.
    """

    memorised: bool
    sample_copies: float
    held_out_copies: float
    distance_ratio: float
    closest_samples: list[int] = dataclasses.field(repr=False)
    their_neighbours: list[int] = dataclasses.field(repr=False)
    leave_one_out: bool = False
    mirror: bool = False
    is_flipped: list[bool] = dataclasses.field(default_factory=list, repr=False)


class _Matches(NamedTuple):
    """The nearest training example of each query."""

    distances: np.ndarray
    indices: np.ndarray
    spacings: np.ndarray  # from that training example to its own nearest neighbour
    is_flipped: np.ndarray

    @property
    def ratios(self) -> np.ndarray:
        return self.distances / self.spacings.clip(1e-12)

    @property
    def copy_fraction(self) -> float:
        return float(np.mean(self.ratios < _COPY_DISTANCE_RATIO))

    @property
    def copy_fraction_variance(self) -> float:
        return self.copy_fraction * (1 - self.copy_fraction) / len(self.distances)


def _find_nearest_orientation(
    find_nearest: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    queries: np.ndarray,
    mirror: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each query's distance, neighbour index, and whether flipping it was nearer."""
    orientations = [queries, queries[:, :, ::-1]] if mirror else [queries]
    distances, indices = (
        np.reshape(values, (len(orientations), -1))
        for values in zip(*map(find_nearest, orientations), strict=True)
    )
    nearest = distances.argmin(axis=0), np.arange(len(queries))
    return distances[nearest], indices[nearest], nearest[0] == 1


def _match_queries(queries: np.ndarray, train: np.ndarray, mirror: bool) -> _Matches:
    distances, indices, is_flipped = _find_nearest_orientation(
        lambda x: neighbours.find_nearest(x, train), queries[:_MAX_QUERY_COUNT], mirror
    )
    unique_indices, inverse = np.unique(indices, return_inverse=True)
    spacings = neighbours.find_nearest_others(train, unique_indices, 1)[0][inverse, 0]
    return _Matches(distances, indices, spacings, is_flipped)


def _match_leave_one_out(train: np.ndarray, mirror: bool) -> _Matches:
    """Matches examples of `train`, each against the training set without that example."""
    query_indices = np.random.default_rng(0).permutation(len(train))[:_MAX_QUERY_COUNT]
    distances, indices, is_flipped = _find_nearest_orientation(
        lambda x: neighbours.find_nearest_others(train, query_indices, 1, x),
        train[query_indices],
        mirror,
    )
    spacings, spacing_indices = neighbours.find_nearest_others(train, indices, 2)
    # The example that is left out must not determine the spacing either.
    is_query = spacing_indices[:, 0] == query_indices
    spacings = np.where(is_query, spacings[:, 1], spacings[:, 0])
    return _Matches(distances, indices, spacings, is_flipped)


def check_memorisation(
    train: Any, held_out: Any, samples: Any, *, mirror: bool = False
) -> MemorizationResult:
    """Tests whether `samples` copy training examples more often than held-out examples do.

    Each set needs at least 10 examples. Up to 2,000 samples, and as many held-out examples, are
    compared with the entire training set.

    Args:
        train: The training images or vectors.
        held_out: Real examples that were not trained on. If it is `None`, the baseline compares
            each training example with all the others.
        samples: The generated examples.
        mirror: Whether a horizontally flipped training image also counts as a copy.

    Returns:
        A `MemorizationResult`.

    Example:

    >>> train, held_out = np.random.default_rng(0).normal(size=(2, 200, 8))
    >>> mk.check_memorisation(train, held_out, samples=train + 0.01).memorised
    True
    """
    named_sets = {"train": train, "samples": samples}
    if held_out is not None:
        named_sets["held_out"] = held_out
    train, *queries = sets.validate_sample_sets(MIN_EXAMPLE_COUNT, **named_sets)
    if mirror and train.ndim != 4:
        raise InputError("Only images can be flipped, and these are vectors. Received: mirror=True")
    # A duplicated training example would otherwise be its own nearest neighbour.
    ids = hash_examples(train)
    if mirror:
        ids = np.minimum(ids, hash_examples(train[:, :, ::-1]))
    unique_indices = np.sort(np.unique(ids, return_index=True)[1])
    if len(unique_indices) < (min_unique_count := 3 if held_out is None else 2):
        raise InputError(
            f"The train set has {len(unique_indices)} distinct examples, and this metric needs at "
            f"least {min_unique_count}."
        )
    train = train if len(unique_indices) == len(train) else train[unique_indices]
    if train.ndim == 2:
        scales = sets.compute_column_scales(train)
        train, queries = train / scales, [x / scales for x in queries]

    matches = _match_queries(queries[0], train, mirror)
    if held_out is None:
        baseline = _match_leave_one_out(train, mirror)
    else:
        baseline = _match_queries(queries[1], train, mirror)
    standard_error = np.sqrt(matches.copy_fraction_variance + baseline.copy_fraction_variance)
    excess_copy_fraction = matches.copy_fraction - baseline.copy_fraction
    baseline_distance = max(np.median(baseline.distances), 1e-12)
    closest_indices = np.argsort(matches.ratios)[:16]
    return MemorizationResult(
        memorised=bool(excess_copy_fraction > _COPY_FRACTION_TOLERANCE + 3 * standard_error),
        sample_copies=matches.copy_fraction,
        held_out_copies=baseline.copy_fraction,
        distance_ratio=float(np.median(matches.distances) / baseline_distance),
        closest_samples=closest_indices.tolist(),
        their_neighbours=unique_indices[matches.indices[closest_indices]].tolist(),
        leave_one_out=held_out is None,
        mirror=mirror,
        is_flipped=matches.is_flipped[closest_indices].tolist(),
    )
