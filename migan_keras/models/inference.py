"""Runs a model's networks on NumPy arrays of any length, outside training."""

import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from migan_keras.backend import device
from migan_keras.data import adapters, batches
from migan_keras.data.spec import DataSpec
from migan_keras.utils.errors import InputError

Tensor = Any

MAX_OUTPUT_VALUES = 2**33
MAX_TRUNCATION = 2.0

# A batch's activations should fit a CPU's cache; an accelerator needs larger batches.
_CPU_BATCH_VALUES, _ACCELERATOR_BATCH_VALUES = 2**18, 2**22


def run_in_batches(
    function: Callable[..., np.ndarray], arrays: list[Any], example_shape: tuple[int, ...]
) -> np.ndarray:
    """Applies `function` to the rows of `arrays`, using little memory beyond the result."""
    total_count = len(arrays[0])
    value_count = _ACCELERATOR_BATCH_VALUES if device.has_accelerator() else _CPU_BATCH_VALUES
    batch_size = 2 ** int(np.clip(math.log2(value_count / math.prod(example_shape)), 0, 13))
    result = np.empty(0)
    for start in range(0, total_count, batch_size):
        row_count = min(batch_size, total_count - start)
        batch = [array[start : start + row_count] for array in arrays]
        if device.prefers_xla_inference():  # XLA recompiles for every batch size.
            padded_count = max(row_count, min(batch_size, 8 ** math.ceil(math.log(row_count, 8))))
            batch = [np.resize(part, (padded_count, *part.shape[1:])) for part in batch]
        output = function(*batch)
        if start == 0:
            result = np.empty((total_count, *output.shape[1:]), output.dtype)
        result[start : start + row_count] = output[:row_count]
    return result


def map_examples(
    function: Callable[[list[Any]], np.ndarray],
    x: Any,
    labels: Any,
    spec: DataSpec,
    max_batches: int | None = None,
) -> np.ndarray:
    """Applies `function` to the validated examples and labels of an array or a dataset."""
    if max_batches is None:
        x = batches.require_finite(x)
    data = adapters.validate_inputs(x, labels, spec)
    if isinstance(data, tuple):
        return function(list(data))
    arrays = itertools.islice(adapters.iterate_arrays(data, spec), max_batches)
    return np.concatenate([function(list(batch)) for batch in arrays])


def copy_index(outputs: Any, x: Any) -> Any:
    """Gives `outputs` the index of `x`, if both are a `DataFrame`."""
    are_frames = isinstance(outputs, pd.DataFrame) and isinstance(x, pd.DataFrame)
    return outputs.set_axis(x.index) if are_frames else outputs


def compute_squared_errors(outputs: Tensor, targets: Tensor) -> Tensor:
    """Returns the mean squared error of each row."""
    return ops.mean(ops.square(outputs - targets), axis=tuple(range(1, len(outputs.shape))))


def validate_truncation(truncation: float) -> None:
    if not isinstance(truncation, numbers.Real) or not 0 <= float(truncation) <= MAX_TRUNCATION:
        raise InputError(
            f"truncation must be from 0 to {MAX_TRUNCATION:g}; 1 leaves the prior unchanged. "
            f"Received: {truncation=}"
        )


def create_random_generator(seed: int | None) -> np.random.Generator:
    if seed is not None and seed < 0:
        raise InputError(f"seed must not be negative. Received: {seed=}")
    return np.random.default_rng(seed)


class LatentStream:
    """Normal rows with standard deviation `truncation`. NumPy draws them, so backends agree."""

    def __init__(self, count: int, latent_dim: int, seed: int | None, truncation: float) -> None:
        validate_truncation(truncation)
        self.count, self.latent_dim, self.truncation = count, latent_dim, np.float32(truncation)
        self.random = create_random_generator(seed)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> np.ndarray:
        shape = (rows.stop - rows.start, self.latent_dim)
        return self.truncation * self.random.standard_normal(shape, np.float32)


def reject_labels(labels: Any) -> None:
    """Raises if an unconditional model received `labels`."""
    if labels is not None:
        raise InputError("This model is not conditional, so it cannot take labels.")


def select_labels(
    labels: Any, count: int, spec: DataSpec, random: np.random.Generator
) -> list[np.ndarray]:
    """Returns the generator's label input, if any. `None` draws from the class frequencies."""
    if not spec.class_names:
        reject_labels(labels)
        return []
    if labels is None:
        frequencies = np.array(spec.class_frequencies or [])
        probabilities = frequencies / frequencies.sum() if spec.class_frequencies else None
        labels = random.choice(len(spec.class_names), count, p=probabilities)
    return [spec.encode_labels(labels, count)]


def validate_output_size(count: int, spec: DataSpec) -> None:
    if count * math.prod(spec.shape) > MAX_OUTPUT_VALUES:
        raise InputError(
            f"{count:,} samples are over the limit of {MAX_OUTPUT_VALUES:,} values per call. "
            "Draw them in several calls, with a seed for each."
        )


def draw_generator_inputs(
    count: int, seed: int | None, labels: Any, truncation: float, latent_dim: int, spec: DataSpec
) -> list[Any]:
    """Validates the arguments of `sample`, and returns its latents and labels."""
    if not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(f"count must be an integer of at least 1. Received: {count=}")
    validate_output_size(count, spec)
    latents = LatentStream(count, latent_dim, seed, truncation)
    return [latents, *select_labels(labels, count, spec, latents.random.spawn(1)[0])]
