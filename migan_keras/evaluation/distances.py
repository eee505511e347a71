"""Distribution metrics, as functions of two N x D arrays of features."""

import math

import numpy as np

from migan_keras.evaluation import neighbours, sets

_COVARIANCE_BLOCK_SIZE = 4096
_MAX_KERNEL_BLOCK_SIZE = 1000
_MIN_KERNEL_BLOCK_COUNT = 10
_MAX_PERMUTED_COUNT = 2000
_PERMUTATION_COUNT = 999


def _compute_mean_and_covariance(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = features.mean(axis=0, dtype=np.float64)
    starts = range(0, len(features), _COVARIANCE_BLOCK_SIZE)
    blocks = (features[start : start + _COVARIANCE_BLOCK_SIZE] - mean for start in starts)
    return mean, sum((block.T @ block for block in blocks), np.zeros(())) / (len(features) - 1)


def compute_frechet_distance(real: np.ndarray, generated: np.ndarray) -> float:
    """Computes the Frechet distance between Gaussians fitted to two sets (Heusel et al. 2017).

    Args:
        real: N x D features, with N at least 2.
        generated: M x D features, with M at least 2.

    Returns:
        The squared distance. It is biased upwards for small sets, so compare values only at equal
        sample counts.

    Example:

    >>> features = np.random.default_rng(0).normal(size=(100, 3))
    >>> round(mk.evaluation.compute_frechet_distance(features, features + 2), 2)
    12.0
    """
    (real_mean, real_covariance), (generated_mean, generated_covariance) = map(
        _compute_mean_and_covariance, sets.validate_sample_sets(2, real=real, generated=generated)
    )
    eigenvalues, eigenvectors = np.linalg.eigh(real_covariance)
    factor = eigenvectors * np.sqrt(eigenvalues.clip(0))
    root_trace = np.sqrt(np.linalg.eigvalsh(factor.T @ generated_covariance @ factor).clip(0)).sum()
    mean_term = np.sum((real_mean - generated_mean) ** 2)
    trace = np.trace(real_covariance + generated_covariance)
    return float(max(0, mean_term + trace - 2 * root_trace))


def _compute_kernel_mean(x: np.ndarray, y: np.ndarray, exclude_diagonal: bool) -> float:
    base = x.astype(np.float64) @ y.astype(np.float64).T / x.shape[1] + 1
    kernel = base * base * base
    total = kernel.sum() - exclude_diagonal * np.trace(kernel)
    return total / (len(x) * (len(y) - exclude_diagonal))


def compute_squared_mmd(real: np.ndarray, generated: np.ndarray) -> float:
    """Returns the unbiased squared MMD under the cubic kernel (x . y / D + 1)^3."""
    within_sets = sum(_compute_kernel_mean(x, x, exclude_diagonal=True) for x in (real, generated))
    return float(within_sets - 2 * _compute_kernel_mean(real, generated, exclude_diagonal=False))


def compute_kernel_distance(
    real: np.ndarray, generated: np.ndarray, seed: int = 0
) -> tuple[float, float]:
    """Computes the kernel distance (Binkowski et al. 2018).

    It is the mean squared MMD over at least ten blocks of at most 1,000 examples. The blocks are
    disjoint, because overlapping subsets would underestimate the standard error.

    Args:
        real: N x D features, with N at least 20.
        generated: M x D features, with M at least 20.
        seed: The seed of the assignment to blocks.

    Returns:
        The distance and its standard error.

    Example:

    >>> real, generated = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> distance, standard_error = mk.evaluation.compute_kernel_distance(real, generated + 1)
    >>> distance > 3 * standard_error
    True
    """
    real, generated = sets.validate_sample_sets(
        2 * _MIN_KERNEL_BLOCK_COUNT, real=real, generated=generated
    )
    sizes, rng = (len(real), len(generated)), np.random.default_rng(seed)
    block_count = max(_MIN_KERNEL_BLOCK_COUNT, math.ceil(max(sizes) / _MAX_KERNEL_BLOCK_SIZE))
    block_count = min(block_count, min(sizes) // 2)
    blocks = (
        np.array_split(rng.permutation(size)[: block_count * _MAX_KERNEL_BLOCK_SIZE], block_count)
        for size in sizes
    )
    values = [
        compute_squared_mmd(real[real_indices], generated[generated_indices])
        for real_indices, generated_indices in zip(*blocks, strict=True)
    ]
    return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(block_count))


def compute_manifold_metrics(
    real: np.ndarray, generated: np.ndarray, k: int = 5
) -> dict[str, float]:
    """Computes precision, recall (Kynkaanniemi et al. 2019), density, coverage (Naeem et al. 2020).

    Args:
        real: N x D features, with N greater than `k`.
        generated: M x D features, with M greater than `k`.
        k: A set's manifold is the union of the balls from each point to its `k`th nearest
            neighbour.

    Returns:
        A dict with the keys `precision`, `recall`, `density` and `coverage`.

    Example:

    >>> features = np.random.default_rng(0).normal(size=(100, 3))
    >>> mk.evaluation.compute_manifold_metrics(features, features + 100)
    {'precision': 0.0, 'recall': 0.0, 'density': 0.0, 'coverage': 0.0}
    """
    real, generated = sets.validate_sample_sets(k + 1, real=real, generated=generated)
    real_radii, generated_radii = (
        neighbours.compute_kth_squared_distance(x, x, k) for x in (real, generated)
    )
    ball_counts = np.zeros(len(generated), int)
    is_recalled, is_covered = np.zeros((2, len(real)), bool)
    for rows, columns, block in neighbours.compute_squared_distances(real, generated):
        is_in_real_ball = block < real_radii[rows, None]
        ball_counts[columns] += is_in_real_ball.sum(axis=0)
        is_covered[rows] |= is_in_real_ball.any(axis=1)
        is_recalled[rows] |= (block < generated_radii[columns]).any(axis=1)
    return {
        "precision": float(np.mean(ball_counts > 0)),
        "recall": float(is_recalled.mean()),
        "density": float(ball_counts.mean() / k),
        "coverage": float(is_covered.mean()),
    }


def compute_coverage_p_value(real: np.ndarray, generated: np.ndarray, k: int = 5) -> float:
    """Returns the p-value of a permutation test for low coverage, on up to 2,000 examples per set.

    A real example is not covered if its `k` nearest neighbours in the union of the sets are all
    real. The test compares the count of those with its counts under shuffled labels.
    """
    rng = np.random.default_rng(0)
    subsets = [x[rng.permutation(len(x))[:_MAX_PERMUTED_COUNT]] for x in (real, generated)]
    # Shuffled, so that ties between distances are broken independently of the labels.
    order = rng.permutation(sum(map(len, subsets)))
    union = np.concatenate(subsets)[order]
    _, neighbour_indices = neighbours.find_nearest_others(union, np.arange(len(union)), k)
    is_real = order < len(subsets[0])

    def count_uncovered(labels: np.ndarray) -> int:
        return int(np.sum(labels & labels[neighbour_indices].all(axis=1)))

    null_counts = [count_uncovered(rng.permutation(is_real)) for _ in range(_PERMUTATION_COUNT)]
    extreme_count = np.sum(np.array(null_counts) >= count_uncovered(is_real))
    return float((1 + extreme_count) / (1 + _PERMUTATION_COUNT))
