"""Exact Euclidean distances between large sets, computed in blocks to bound memory."""

from collections.abc import Iterator

import numpy as np

_MAX_BLOCK_ELEMENTS = 2**25
_MAX_REFERENCE_ELEMENTS = 2**26


def _subtract_center(rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    return np.subtract(rows.reshape(len(rows), -1), center, dtype=np.float32)


def compute_squared_distances(
    queries: np.ndarray, references: np.ndarray
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yields the row slice, column slice and values of each queries x references block."""
    # Centering keeps float32 accurate when the points lie far from the origin.
    center = references[:1024].mean(axis=0).ravel()
    column_count = min(len(references), max(64, _MAX_REFERENCE_ELEMENTS // len(center)))
    row_count = max(1, _MAX_BLOCK_ELEMENTS // max(column_count, len(center)))
    for column_start in range(0, len(references), column_count):
        columns = slice(column_start, column_start + column_count)
        reference_block = _subtract_center(references[columns], center)
        reference_norms = np.einsum("ij,ij->i", reference_block, reference_block)
        for row_start in range(0, len(queries), row_count):
            rows = slice(row_start, row_start + row_count)
            query_block = _subtract_center(queries[rows], center)
            block = (-2 * query_block) @ reference_block.T
            block += reference_norms
            block += np.einsum("ij,ij->i", query_block, query_block)[:, None]
            yield rows, columns, block


def find_nearest(queries: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distance from each query to its nearest reference, and that one's index."""
    min_distances, index = np.full(len(queries), np.inf), np.zeros(len(queries), int)
    for rows, columns, block in compute_squared_distances(queries, references):
        argmin, distance = block.argmin(axis=1), block.min(axis=1)
        index[rows] = np.where(distance < min_distances[rows], argmin + columns.start, index[rows])
        min_distances[rows] = np.minimum(min_distances[rows], distance)
    return np.sqrt(min_distances.clip(0)), index


def find_nearest_others(
    points: np.ndarray, query_indices: np.ndarray, k: int, queries: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the `k` points nearest to each of `points[query_indices]`, excluding itself.

    Returns their distances and indices, each len(`query_indices`) x `k`, in ascending distance.
    `queries`, if set, are transformed versions of those points, and are matched instead of them.
    """
    queries = points[query_indices] if queries is None else queries
    min_distances = np.full((len(query_indices), k), np.inf, np.float32)
    nearest_indices = np.zeros(min_distances.shape, int)
    for rows, columns, block in compute_squared_distances(queries, points):
        block[query_indices[rows, None] == np.arange(len(points))[columns]] = np.inf
        for _ in range(k):
            argmin = np.arange(len(block)), block.argmin(axis=1)
            distances = np.column_stack([min_distances[rows], block[argmin]])
            indices = np.column_stack([nearest_indices[rows], argmin[1] + columns.start])
            order = np.argsort(distances, axis=1, kind="stable")[:, :k]
            min_distances[rows] = np.take_along_axis(distances, order, axis=1)
            nearest_indices[rows] = np.take_along_axis(indices, order, axis=1)
            block[argmin] = np.inf
    return np.sqrt(min_distances.clip(0)), nearest_indices


def compute_kth_squared_distance(queries: np.ndarray, references: np.ndarray, k: int) -> np.ndarray:
    """Returns the squared distance to neighbour `k`, from 0. A point is its own neighbour 0."""
    min_distances = np.full((len(queries), k + 1), np.inf, np.float32)
    for rows, _, block in compute_squared_distances(queries, references):
        block.partition(min(k, block.shape[1] - 1), axis=1)
        min_distances[rows] = np.sort(np.hstack([min_distances[rows], block[:, : k + 1]]), axis=1)[
            :, : k + 1
        ]
    return min_distances[:, k].clip(0)
