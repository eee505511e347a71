import numpy as np
from scipy.spatial.distance import cdist

from migan_keras.evaluation import neighbours


def test_neighbours_match_brute_force_across_blocks(rng, monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_BLOCK_ELEMENTS", 900)
    monkeypatch.setattr(neighbours, "_MAX_REFERENCE_ELEMENTS", 1)
    points, queries = rng.normal(50, 1, (200, 6)), rng.normal(50.3, 1, (131, 6))
    np.testing.assert_array_equal(
        neighbours.find_nearest(queries, points)[1], cdist(queries, points).argmin(1)
    )
    query_indices = np.arange(0, 200, 3)
    np.testing.assert_array_equal(
        neighbours.find_nearest_others(points, query_indices, 3)[1],
        np.argsort(cdist(points[query_indices], points))[:, 1:4],
    )
