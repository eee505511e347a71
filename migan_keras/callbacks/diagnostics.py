"""Detects common training failures. Each function returns a message, or `None`."""

import numpy as np

from migan_keras.evaluation import neighbours

_SATURATION_FRACTION = 0.9
_OVERFITTING_AUC = 0.75
_MIN_SPACING_RATIO = 0.4
_MIN_STANDARD_DEVIATION_RATIO = 0.3
_MAX_FEATURE_ROWS = 500


def detect_discriminator_saturation(bound_bits: float, upper_bound_bits: float) -> str | None:
    """Detects a mutual information lower bound that is close to its maximum, H(pi)."""
    if not bound_bits > _SATURATION_FRACTION * upper_bound_bits:
        return None
    return (
        f"The discriminator's output saturates: the lower bound is {bound_bits:.2f} of at most "
        f"{upper_bound_bits:.2f} bits, so the generator's gradient carries little information. "
        "Add instance_noise, or lower discriminator_learning_rate."
    )


def detect_discriminator_overfitting(
    train_logits: np.ndarray, held_out_logits: np.ndarray, can_augment: bool
) -> str | None:
    """Detects a discriminator that separates training from held-out examples, both being real."""
    auc = np.mean(np.sign(train_logits[:, None] - held_out_logits)) / 2 + 0.5
    if auc < _OVERFITTING_AUC:
        return None
    return (
        "The discriminator is overfitting: it ranks a training example above a held-out one "
        f"{auc:.0%} of the time. Add data{', or set augment = true' if can_augment else ''}. "
        "migan evaluate reports whether the samples are copies."
    )


def detect_mode_collapse(real_features: np.ndarray, sample_features: np.ndarray) -> str | None:
    """Detects samples with a low nearest-neighbour distance or a low standard deviation."""
    row_count = min(len(real_features), len(sample_features), _MAX_FEATURE_ROWS)
    feature_sets = real_features[:row_count], sample_features[:row_count]
    real_spacing, sample_spacing = (
        np.sqrt(neighbours.compute_kth_squared_distance(x, x, 1)).mean() for x in feature_sets
    )
    real_deviation, sample_deviation = (np.sqrt(x.var(axis=0).sum()) for x in feature_sets)
    if (
        sample_spacing >= _MIN_SPACING_RATIO * real_spacing
        and sample_deviation >= _MIN_STANDARD_DEVIATION_RATIO * real_deviation
    ):
        return None
    return (
        "The samples have collapsed: they are far less diverse than real examples. Raise pi, "
        "add instance_noise, or lower generator_learning_rate."
    )
