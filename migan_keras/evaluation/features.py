"""Distribution metrics between two sets of examples, in an extractor's feature space."""

import dataclasses
from typing import Any

from migan_keras.evaluation import distances, sets
from migan_keras.evaluation.feature_store import create_metric_store
from migan_keras.evaluation.inception_metrics import InceptionMetrics, compute_inception_score


@dataclasses.dataclass(frozen=True)
class FeatureMetrics:
    """The result of `feature_metrics`. Compare only results with equal extractor and counts.

    Attributes:
        extractor: The name of the feature space.
        real_count: The size of the real set.
        generated_count: The size of the generated set.
        frechet_distance: The squared Frechet distance between Gaussians fitted to the features.
        kernel_distance: The unbiased squared MMD under a cubic kernel.
        kernel_distance_error: Its standard error.
        precision: The fraction of generated examples inside the real manifold.
        recall: The fraction of real examples inside the generated manifold.
        density: The mean number of real 5-NN balls that contain a generated example, over 5.
        coverage: The fraction of real examples whose 5-NN ball contains a generated example.
        coverage_p_value: From a permutation test of whether coverage is lower than it would be for
            two samples of one distribution.
        inception: FID, KID and Inception Score if the extractor is Inception, or else `None`.
    """

    extractor: str
    real_count: int
    generated_count: int
    frechet_distance: float
    kernel_distance: float
    kernel_distance_error: float
    precision: float
    recall: float
    density: float
    coverage: float
    coverage_p_value: float
    inception: InceptionMetrics | None = None


def feature_metrics(real: Any, generated: Any, extractor: Any = None) -> FeatureMetrics:
    """Computes the Frechet and kernel distances, precision, recall, density and coverage.

    Args:
        real: At least 20 images or vectors. Their features are cached on disk.
        generated: At least 20 examples of the same shape.
        extractor: `"resnet18"` (the default for images), `"dinov2"`, `"inception"`, `"random"`, a
            name added with `register_extractor`, a directory with the `model.safetensors` of one
            of those networks, an `Extractor`, or a Keras model, which receives pixels in 0..255.
            A suffix, as in `"dinov2@112"`, sets a pretrained network's image size. By default,
            vectors are their own features, standardized with the statistics of `real`.

    Returns:
        A `FeatureMetrics`.

    Example:

    >>> real = np.random.default_rng(0).normal(size=(100, 3))
    >>> metrics = mk.feature_metrics(real, real + 100)
    >>> metrics.extractor, metrics.precision
    ('standardised columns', 0.0)
    """
    real, generated = sets.validate_sample_sets(20, real=real, generated=generated)
    store = create_metric_store(extractor, real)
    features = store.get_features(real, use_disk_cache=True), store.get_features(generated)
    frechet_distance = distances.compute_frechet_distance(*features)
    kernel_distance, inception = distances.compute_kernel_distance(*features), None
    if store.extractor.compute_logits is not None:
        score = compute_inception_score(store.extractor.compute_logits(features[1]))
        inception = InceptionMetrics(
            store.extractor.name, False, frechet_distance, *score, *kernel_distance
        )
    return FeatureMetrics(
        store.extractor.name,
        len(real),
        len(generated),
        frechet_distance,
        *kernel_distance,
        **distances.compute_manifold_metrics(*features),
        coverage_p_value=distances.compute_coverage_p_value(*features),
        inception=inception,
    )
