"""Adversarial losses. Pass one, or its name, to `compile(loss=...)`."""

from migan_keras.losses.base import AdversarialLoss
from migan_keras.losses.mutual_information import MutualInformation
from migan_keras.losses.standard import Hinge, LeastSquares, Relativistic, Wasserstein

__all__ = [
    "AdversarialLoss",
    "Hinge",
    "LeastSquares",
    "MutualInformation",
    "Relativistic",
    "Wasserstein",
]
