"""The 5 x 5 grid of narrow Gaussians from the ALI paper."""

import itertools

import numpy as np

MEANS = np.array(list(itertools.product(range(-4, 5, 2), repeat=2)), np.float32)
SIGMA = 0.05


def generate_gaussians(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` points, and the index of the mixture component of each."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(MEANS), size=count, dtype=np.int32)
    return MEANS[labels] + SIGMA * rng.standard_normal((count, 2), np.float32), labels


def count_mode_samples(points: np.ndarray) -> np.ndarray:
    """Returns the number of `points` within 3 sigma of each mean."""
    return (np.linalg.norm(points[:, None] - MEANS, axis=2) < 3 * SIGMA).sum(axis=0)
