"""Validates sets of examples, and splits them without leaking duplicates across splits."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from migan_keras.data import Dataset, batches, load_data, validation
from migan_keras.data.images import ResizeOptions
from migan_keras.data.sources import iterables, tables
from migan_keras.data.spec import DataSpec, measure_spec
from migan_keras.utils.errors import InputError

# The fractions of each set in the validation and test splits. The train split has the remainder.
_SPLIT_FRACTIONS = np.array([0.15, 0.35])
# The size limits of those two splits, as fractions of an extractor's `max_count`.
_MAX_COUNT_FRACTIONS = np.array([0.2, 0.5])
_MIN_SPLIT_SIZE = 5


def compute_column_scales(rows: np.ndarray) -> np.ndarray:
    """Returns the standard deviation of each column, or 1 for a constant column."""
    standard_deviation = rows.std(axis=0, dtype=np.float64).astype(np.float32)
    return np.where(standard_deviation > 0, standard_deviation, 1)


def _read_examples(source: Any) -> Any:
    """Returns the examples of a source as an array, without interpreting an array's axes."""
    if isinstance(source, tuple) and len(source) == 2 and len(getattr(source[0], "shape", ())) > 1:
        source = source[0]
    if isinstance(source, Dataset):
        return source.examples
    if batches.is_batched(source):
        return iterables.read_arrays(source, False, ResizeOptions(), sequences=False)[0]
    return source


def validate_sample_sets(min_count: int | Sequence[int], **named_sets: Any) -> list[np.ndarray]:
    """Returns the sets as arrays with one example shape: uint8 images, or vectors.

    Sequences are flattened. Images in physical units are quantized in the first set's range.

    Args:
        min_count: The minimum number of examples, in all sets or in each.
        **named_sets: Any sources that `load_data` accepts.
    """
    subjects = [f"The {name.replace('_', '-')} set" for name in named_sets]
    sources = list(named_sets.values())
    if all(map(tables.is_table, sources)):
        sources = tables.load_alike(sources)
    sources = [load_data(x) if isinstance(x, str | os.PathLike) else x for x in sources]
    arrays = list(map(validation.convert_to_array, map(_read_examples, sources), subjects))
    sequences = any(
        x.ndim == 3 if isinstance(source, Dataset) else validation.resembles_sequences(x)
        for source, x in zip(sources, arrays, strict=True)
    )
    for index, count in enumerate(np.broadcast_to(min_count, len(arrays))):
        x, subject = arrays[index], subjects[index]
        x = x[:, None] if x.ndim == 1 else x
        arrays[index] = validation.validate_examples(x, subject, sequences=sequences)
        if len(x) < count:
            raise InputError(
                f"{subject} has {len(x)} examples, and this metric needs at least {count}."
            )
    shapes = {name: array.shape[1:] for name, array in zip(named_sets, arrays, strict=True)}
    if len(set(shapes.values())) > 1:
        received = ", ".join(f"{name}={shape}" for name, shape in shapes.items())
        raise InputError(
            "The sets' examples differ in shape. Resize them, for example with "
            f"mk.load_data(source, image_size=...). Received: {received}"
        )
    if arrays[0].ndim < 4:
        return [x.reshape(len(x), -1) for x in arrays]
    spec = measure_spec(arrays[0])
    spec = spec if spec.has_physical_units else DataSpec(shape=spec.shape)
    return [
        spec.quantize(spec.validate_examples(*pair)) for pair in zip(arrays, subjects, strict=True)
    ]


class SplitIndices(NamedTuple):
    """The indices of one split's examples in each of the two sets."""

    real: np.ndarray
    generated: np.ndarray


def split_examples(
    real_ids: np.ndarray,
    generated_ids: np.ndarray,
    seed: int,
    preferred_test_ids: Any = (),
    max_count: int | None = None,
) -> list[SplitIndices]:
    """Returns train, validation and test splits. All duplicates of an example are in one split.

    Args:
        real_ids: The content hash of each real example.
        generated_ids: The content hash of each generated example.
        seed: The seed of the assignment.
        preferred_test_ids: Hashes of the examples that are assigned to the test split first.
        max_count: If set, the validation and test splits hold at most 20% and 50% of this many
            distinct examples of each set, and the train split has the remainder.
    """
    unique_ids = np.unique(np.concatenate([real_ids, generated_ids]))
    in_real, in_generated = np.isin(unique_ids, real_ids), np.isin(unique_ids, generated_ids)
    priority = np.random.default_rng(seed).random(len(unique_ids))
    if max_count is not None:
        # The real set's splits, and so its cached features, must not depend on the generated set.
        priority[in_real] = np.random.default_rng([seed, 1]).random(in_real.sum())
    split_by_id = np.empty(len(unique_ids), int)
    for is_member, set_size in (
        (in_real & ~in_generated, in_real.sum()),
        (in_generated & ~in_real, in_generated.sum()),
        (in_real & in_generated, min(in_real.sum(), in_generated.sum())),
    ):
        is_preferred = np.isin(unique_ids[is_member], preferred_test_ids)
        member_count, fractions = max(len(is_preferred), 1), _SPLIT_FRACTIONS
        if max_count is not None:
            limits = _MAX_COUNT_FRACTIONS * max_count / set_size
            limits = np.maximum(limits, [0, is_preferred.sum() / member_count])
            fractions = np.minimum(_SPLIT_FRACTIONS, limits)
        rank = np.argsort(np.argsort(priority[is_member] + is_preferred))
        boundaries = 1 - fractions.sum(), 1 - fractions[1]
        split_by_id[is_member] = np.searchsorted(boundaries, (rank + 0.5) / member_count)

    assignments = []
    for name, ids in (("real", real_ids), ("generated", generated_ids)):
        assignment = split_by_id[np.searchsorted(unique_ids, ids)]
        if min(len(np.unique(ids[assignment == split])) for split in range(3)) < _MIN_SPLIT_SIZE:
            raise InputError(
                f"The {name} set has only {len(np.unique(ids))} distinct examples among "
                f"{len(ids)}: too few to split. If they are samples, the generator has collapsed."
            )
        assignments.append(assignment)
    return [SplitIndices(*(np.flatnonzero(x == split) for x in assignments)) for split in range(3)]


def subsample_train_split(
    splits: list[SplitIndices], max_count: int | None, seed: int
) -> SplitIndices:
    """Returns a subset of the train split that brings each set's total to about `max_count`."""
    if max_count is None:
        return splits[0]
    min_count = round(max_count * (1 - _MAX_COUNT_FRACTIONS.sum()))
    rng, subsets = np.random.default_rng(seed), []
    for train_indices, validation_indices, test_indices in zip(*splits, strict=True):
        count = max(min_count, max_count - len(validation_indices) - len(test_indices))
        subsets.append(np.sort(rng.permutation(train_indices)[:count]))
    return SplitIndices(*subsets)


def compute_standard_error(deviations: np.ndarray, ids: np.ndarray) -> float:
    """Returns the standard error of a sum of centered terms, clustered by their `ids`."""
    return float(np.linalg.norm(np.bincount(np.unique(ids, return_inverse=True)[1], deviations)))
