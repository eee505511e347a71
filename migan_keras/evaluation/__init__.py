"""Sample quality: mutual information, mixture proportion, feature metrics and memorization."""

from migan_keras.evaluation.distances import (
    compute_frechet_distance,
    compute_kernel_distance,
    compute_manifold_metrics,
)
from migan_keras.evaluation.encoder_quality import evaluate_encoder
from migan_keras.evaluation.extractors import Extractor, list_extractors, register_extractor
from migan_keras.evaluation.features import FeatureMetrics, feature_metrics
from migan_keras.evaluation.inception_metrics import InceptionMetrics, compute_inception_score
from migan_keras.evaluation.information import InformationEstimate, estimate_information
from migan_keras.evaluation.memorization import MemorizationResult, check_memorisation
from migan_keras.evaluation.mixture_proportion import MixtureEstimate, guess_coin

__all__ = [
    "Extractor",
    "FeatureMetrics",
    "InceptionMetrics",
    "InformationEstimate",
    "MemorizationResult",
    "MixtureEstimate",
    "check_memorisation",
    "compute_frechet_distance",
    "compute_inception_score",
    "compute_kernel_distance",
    "compute_manifold_metrics",
    "estimate_information",
    "evaluate_encoder",
    "feature_metrics",
    "guess_coin",
    "list_extractors",
    "register_extractor",
]
