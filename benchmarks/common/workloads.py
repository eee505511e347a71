"""Converts a recipe to a job that every implementation can build, without importing Keras."""

import math
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

Job = dict[str, Any]

# The 32 x 32 DCGAN: 128 latents; 64, 128 and 256 channels; batch normalization in the generator.
DCGAN_FIELDS = {
    "shape": [32, 32, 3],
    "latent_dim": 128,
    "width": 64,
    "hidden": 0,
    "spectral_gain": 0.0,
    "output_bias": 0.0,
    "instance_noise": 0.0,
    "batch_size": 64,
    "optimizer": "adam",
    "generator_learning_rate": 2e-4,
    "discriminator_learning_rate": 2e-4,
}
# Networks with a quarter of the multiply-adds of `quickstart`'s.
SMALL_NETWORK_FIELDS = {"latent_dim": 32, "width": 16, "hidden": 128, "spectral_gain": 1.0}
# For `--quick`, where tracing the training step takes most of the time.
QUICK_FIELDS: dict[str, Any] = {
    "family": "mlp",
    "depth": 1,
    "width": 4,
    "hidden": 8,
    "latent_dim": 4,
    "batch_norm": False,
    "spectral_gain": 0.0,
    "optimizer": "adam",
    "batch_size": 16,
}

# The library's defaults for the fields that the baselines read.
_DEFAULT_FIELDS: dict[str, Any] = {
    "hidden": 256,
    "spectral_gain": 1.3,
    "output_bias": 0.0,
    "latent_dim": 64,
    "beta_2": 0.99,
}
_ZOO_DIRECTORY = Path(__file__).absolute().parents[2] / "zoo"


def create_job(name: str, **overrides: Any) -> Job:
    """Returns the job for the zoo recipe `name`, or for `"dcgan"`, with `overrides` applied."""
    if name == "dcgan":
        name, overrides = "quickstart", DCGAN_FIELDS | overrides
    tables = tomllib.loads((_ZOO_DIRECTORY / name / "recipe.toml").read_text("utf-8"))
    fields = _DEFAULT_FIELDS | tables["data"] | tables["networks"] | tables["training"] | overrides
    level_count = math.ceil(math.log2(max(fields["shape"][0], 8) / 7))
    channels = [fields["width"] * 2**level for level in range(level_count)]
    return fields | {"recipe": name, "overrides": overrides, "channels": channels}


def create_random_examples(shape: Sequence[int]) -> np.ndarray:
    """Returns 4,096 random examples: uint8 images, or float32 vectors if `shape` has one axis."""
    examples = np.random.default_rng(0).integers(256, size=(4096, *shape), dtype="uint8")
    return examples.astype("float32") if len(shape) == 1 else examples
