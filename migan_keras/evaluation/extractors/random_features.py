"""Fixed random features: a coarse measure of similarity that needs no download."""

import itertools
import math
from typing import Any

import numpy as np
from keras import ops

from migan_keras.evaluation import sets
from migan_keras.evaluation.extractors import base
from migan_keras.evaluation.extractors.base import ExtractFunction, Extractor

_FOURIER_FEATURE_COUNT = 128
_FILTER_COUNT = 32


def _create_fourier_features(reference: np.ndarray) -> ExtractFunction:
    rng, column_count = np.random.default_rng(0), reference[0].size
    reference = reference.reshape(-1, column_count)
    mean, scales = reference.mean(axis=0), sets.compute_column_scales(reference)
    frequencies = rng.normal(size=(column_count, _FOURIER_FEATURE_COUNT))
    frequencies *= np.geomspace(0.3, 3 + 27 / column_count, _FOURIER_FEATURE_COUNT)
    frequencies /= math.sqrt(column_count) * scales[:, None]
    phases = rng.uniform(0, 2 * np.pi, _FOURIER_FEATURE_COUNT)
    return lambda x: np.sin((x.reshape(len(x), -1) - mean) @ frequencies + phases, dtype=np.float32)


def _create_convolutional_features(shape: tuple[int, ...]) -> ExtractFunction:
    rng = np.random.default_rng(0)
    layer_count = max(2, math.ceil(math.log2(max(shape[:2]) / 4)))
    kernels = [
        (rng.normal(size=(3, 3, inputs, outputs)) * math.sqrt(2 / (9 * inputs))).astype(np.float32)
        for inputs, outputs in itertools.pairwise([shape[2], *[_FILTER_COUNT] * layer_count])
    ]

    def compute_features(x: Any) -> Any:
        x = ops.cast(x, "float32") / 127.5 - 1
        for kernel in kernels:
            x = ops.relu(ops.conv(x, kernel - kernel.mean(axis=(0, 1)) / 2, 2, "same"))
        pool_size = tuple(math.ceil(size / 2) for size in x.shape[1:3])
        x = ops.average_pool(x, pool_size, pool_size, "same")
        return 10 * ops.reshape(x, (-1, math.prod(x.shape[1:])))

    return base.compile_network(compute_features, shape)


def create_random_extractor(reference: np.ndarray) -> Extractor:
    """Returns the extractor named `"random"` for examples like those in `reference`.

    Images pass through an untrained convolutional network, pooled over the four quadrants.
    Vectors and flattened sequences are standardized with the statistics of `reference` and mapped
    to random Fourier features.
    """
    if reference.ndim < 4:
        return Extractor("random", _create_fourier_features(reference))
    return Extractor("random", _create_convolutional_features(reference.shape[1:]))
