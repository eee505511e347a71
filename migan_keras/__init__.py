"""GANs and ALI for Keras 3, trained by minimising mutual information."""

import os

# TensorFlow leaves oneDNN off on some processors where it is twice as fast. It reads this once,
# when it is imported; if that has happened already, `compile` turns to XLA instead.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

from migan_keras import callbacks, distribution, evaluation, losses, networks, outputs, penalties
from migan_keras.augmentation import Augmentation
from migan_keras.data import load_data
from migan_keras.evaluation import (
    check_memorisation,
    estimate_information,
    feature_metrics,
    guess_coin,
)
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.models.semi_supervised import SemiSupervisedALI
from migan_keras.models.transfer import copy_weights
from migan_keras.outputs.exporting import export
from migan_keras.presets.loading import from_preset, list_presets
from migan_keras.recipes.defaults import for_data
from migan_keras.recipes.recipe import from_recipe, list_recipes, load_recipe
from migan_keras.reports.evaluation import compare, evaluate
from migan_keras.runs.trainer import train
from migan_keras.training.optimizers import Muon
from migan_keras.utils.errors import DivergenceError, InputError

__all__ = [
    "ALI",
    "GAN",
    "Augmentation",
    "DivergenceError",
    "InputError",
    "Muon",
    "SemiSupervisedALI",
    "callbacks",
    "check_memorisation",
    "compare",
    "copy_weights",
    "distribution",
    "estimate_information",
    "evaluate",
    "evaluation",
    "export",
    "feature_metrics",
    "for_data",
    "from_preset",
    "from_recipe",
    "guess_coin",
    "list_presets",
    "list_recipes",
    "load_data",
    "load_recipe",
    "losses",
    "networks",
    "outputs",
    "penalties",
    "train",
]
