"""Small networks, data and exact values that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers
from scipy import integrate, stats

import migan_keras as mk
from migan_keras.models.serialization import get_random_states

ROOT = Path(__file__).parent.parent
ON_JAX = keras.backend.backend() == "jax"

# I[S;x] in bits between N(0, 1) and N(mean, sigma^2), at pi = 0.1, 0.5 and 0.9.
EXACT_BITS = {
    (0.5, 1): (0.0160, 0.0437, 0.0160),
    (1, 1): (0.0617, 0.1607, 0.0617),
    (2, 1): (0.2049, 0.4859, 0.2049),
    (4, 1): (0.4208, 0.9128, 0.4208),
    (0, 2): (0.0667, 0.1338, 0.0422),
}
EXACT_CASES = [
    (*p, pi, bits)
    for p, row in EXACT_BITS.items()
    for pi, bits in zip((0.1, 0.5, 0.9), row, strict=True)
]
SMALL_MODEL_FIELDS = {"width": 4, "hidden": 8, "latent_dim": 4, "batch_size": 8}


def integrate_information_bits(real_density, generated_density, pi, *grids):
    """I[S;x] by Simpson's rule, from densities tabulated on `grids`."""
    mixture = pi * generated_density + (1 - pi) * real_density + 1e-300
    total = sum(
        prior * density * np.log2(density / mixture + 1e-300)
        for prior, density in ((pi, generated_density), (1 - pi, real_density))
    )
    for grid in reversed(grids):
        total = integrate.simpson(total, x=grid)
    return float(total)


def create_normal_quantiles(count=100_000):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


def build_mlp(inputs, outputs, *middle, activation=None):
    body = [layers.Dense(8, "tanh"), *middle, layers.Dense(outputs, activation)]
    return keras.Sequential([keras.Input((inputs,)), *body])


def build_joint_discriminator(x_size, z_size, heads=1):
    x, z = keras.Input((x_size,)), keras.Input((z_size,))
    trunk = layers.Dense(8, "tanh")(x)
    pair = layers.Dense(1)(layers.Dense(8, "tanh")(layers.Concatenate()([trunk, z])))
    return keras.Model([x, z], [layers.Dense(1)(trunk), pair] if heads == 2 else pair)


def build_small_gan(*middle, **options):
    model = mk.GAN(build_mlp(2, 3), build_mlp(3, 1, *middle), seed=0, **options)
    model.compile()
    return model


def create_vectors(count=96, size=3, seed=0):
    return np.random.default_rng(seed).normal(1, 1, (count, size)).astype("float32")


def create_noise_images(count=48, shape=(8, 8, 1), seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)


def build_small_model(recipe="fashion_mnist_gan", **fields):
    return mk.from_recipe(recipe, **SMALL_MODEL_FIELDS | {"shape": (8, 8, 1)} | fields)


def get_model_state(model):
    variables = [*model.weights, *model.optimizer.variables, *get_random_states(model)]
    return [variable.numpy() for variable in variables]


def assert_same_state(a, b):
    for first, second in zip(get_model_state(a), get_model_state(b), strict=True):
        np.testing.assert_array_equal(first, second)


def create_environment(**changes):
    paths = [str(ROOT), str(ROOT / "tests"), *changes.pop("PYTHONPATH", [])]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | changes


def run_python(*arguments, check=True, **changes):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(
        command, env=create_environment(**changes), capture_output=True, text=True, timeout=300
    )
    assert not (check and process.returncode), process.stderr[-3000:]
    return process


def run_migan(*arguments, **options):
    return run_python("-m", "migan_cli", *arguments, **options)
