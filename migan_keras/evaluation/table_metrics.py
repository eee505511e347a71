"""Distances between the columns, and between the pairs of columns, of two tables."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
from scipy import stats

from migan_keras.data.tables.column import Column, convert_to_numbers
from migan_keras.data.tables.schema import TableSchema, select_series

_BIN_COUNT = 10
_MIN_CATEGORY_FREQUENCY = 0.005


@dataclasses.dataclass(frozen=True)
class TableMetrics:
    """How a generated table differs from a real one. Distances are from 0, for equal, to 1.

    Attributes:
        column_distances: By name, the Kolmogorov-Smirnov statistic of a numeric column, or the
            total variation distance of a categorical one.
        column_distance: Their mean.
        pair_distance: The mean total variation distance of the joint distributions of two columns.
        worst_category_factor: Over the categories above 0.5% of the real rows, the highest ratio of
            the larger frequency to the smaller. A category that is absent counts as one row.
            A missing cell, and each frequent value of a numeric column, count as categories.
    """

    column_distances: dict[str, float]
    column_distance: float
    pair_distance: float
    worst_category_factor: float


def assign_bins(column: Column, cells: list[pd.Series]) -> list[np.ndarray]:
    """Returns a bin index for each cell: its state, or a decile of the first series' scale."""
    bins = [column.encode_states(series) + 1 for series in cells]  # Bin 0 is any unknown value.
    if not column.quantiles:
        return bins
    numbers = [convert_to_numbers(series, column.type) for series in cells]
    scored_numbers = numbers[0][bins[0] == column.state_count]
    probabilities = np.arange(1, _BIN_COUNT) / _BIN_COUNT
    edges = np.quantile(scored_numbers if len(scored_numbers) else column.quantiles, probabilities)
    return [
        indices + (indices == column.state_count) * np.searchsorted(edges, values)
        for indices, values in zip(bins, numbers, strict=True)
    ]


def _compute_frequencies(real: np.ndarray, generated: np.ndarray) -> list[np.ndarray]:
    bin_count = max(real.max(), generated.max()) + 1
    return [np.bincount(bins, minlength=bin_count) / len(bins) for bins in (real, generated)]


def _compute_total_variation(real: np.ndarray, generated: np.ndarray) -> float:
    return float(np.abs(np.subtract(*_compute_frequencies(real, generated))).sum() / 2)


def _compute_category_factors(
    column: Column, real: np.ndarray, generated: np.ndarray
) -> list[float]:
    """Returns the ratio of the larger frequency to the smaller, for each common state's bin."""
    exact_bins = slice(column.state_count + 1 - bool(column.quantiles))
    expected, actual = (x[exact_bins] for x in _compute_frequencies(real, generated))
    is_common = expected > _MIN_CATEGORY_FREQUENCY
    ratios = actual[is_common].clip(1 / len(generated)) / expected[is_common]
    return np.maximum(ratios, 1 / ratios).tolist()


def compute_table_metrics(
    schema: TableSchema, real: pd.DataFrame, generated: pd.DataFrame
) -> TableMetrics:
    """Compares the columns of `schema` that `real` has."""
    distances, all_bins, factors = {}, [], [1.0]
    for column in (x for x in schema.columns if x.name in real):
        cells = [select_series(frame, str(column.name)) for frame in (real, generated)]
        all_bins.append(bins := assign_bins(column, cells))
        factors += _compute_category_factors(column, *bins)
        if column.type == "categorical":
            distances[str(column.name)] = _compute_total_variation(*bins)
        else:  # A missing value sorts first, so that the statistic covers its frequency.
            numbers = (
                np.nan_to_num(convert_to_numbers(x, column.type), nan=-np.inf) for x in cells
            )
            distances[str(column.name)] = float(stats.ks_2samp(*numbers, method="asymp").statistic)
    pair_distances = [
        _compute_total_variation(
            *(a * (max(map(np.max, second)) + 1) + b for a, b in zip(first, second, strict=True))
        )
        for first, second in itertools.combinations(all_bins, 2)
    ]
    return TableMetrics(
        distances,
        float(np.mean(list(distances.values()))),
        float(np.mean(pair_distances or [0])),
        float(max(factors)),
    )
