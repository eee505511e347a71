"""Summarises embeddings by cluster means, so that a neighbour search needs no stored example."""

import warnings

import numpy as np

MIN_CLUSTER_SIZE = 5

_MEAN_CLUSTER_SIZE = 8
_MIN_RELATIVE_RADIUS = 0.25
_MAX_COUNT, _MAX_VALUES, _MIN_COUNT_LIMIT = 512, 2**16, 16


def fit_prototypes(embeddings: np.ndarray) -> np.ndarray:
    """Returns a row for each k-means cluster: its mean, followed by the scale of its distances.

    Clusters under `MIN_CLUSTER_SIZE` rows are omitted. Their means would disclose their rows, and
    might cover an unlabelled anomaly.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    row_count, column_count = embeddings.shape
    count_limit = np.clip(_MAX_VALUES // column_count, _MIN_COUNT_LIMIT, _MAX_COUNT)
    count = int(np.clip(row_count // _MEAN_CLUSTER_SIZE, 1, count_limit))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Duplicate rows give empty clusters.
        k_means = KMeans(count, init="random", n_init=1, max_iter=8, random_state=0)
        labels = k_means.fit_predict(embeddings)
    # `cluster_centers_` precede the last assignment, so they may be the means of fewer rows.
    clusters = np.flatnonzero(np.bincount(labels) >= MIN_CLUSTER_SIZE)
    members = [embeddings[labels == cluster] for cluster in clusters]
    means = np.stack([rows.mean(axis=0) for rows in members])
    radii = np.array([np.linalg.norm(x - x.mean(axis=0), axis=1).mean() for x in members])
    relative_radii = np.maximum(radii / (radii.mean() or 1), _MIN_RELATIVE_RADIUS)
    # The square root shrinks a small cluster's noisy radius towards the mean radius.
    return np.column_stack([means, np.sqrt(relative_radii)])


def compute_nearest_distances(embeddings: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Returns each embedding's lowest Euclidean distance to a prototype, in units of its scale."""
    means, scales = prototypes[:, :-1], prototypes[:, -1]
    center = means.mean(axis=0)  # Centering keeps float32 accurate far from the origin.
    embeddings, means = embeddings - center, means - center
    squared_distances = np.sum(means**2, axis=1) - 2 * embeddings @ means.T
    squared_distances += np.sum(embeddings**2, axis=1, keepdims=True)
    nearest = np.argmin(squared_distances / scales**2, axis=1)
    return np.linalg.norm(embeddings - means[nearest], axis=1) / scales[nearest]
