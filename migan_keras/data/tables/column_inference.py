"""Infers a column's type and statistics from its cells."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import special

from migan_keras.data.tables.column import Column, compute_knot_scores, convert_to_numbers
from migan_keras.utils.errors import InputError

MAX_CATEGORY_COUNT = 1000

_KNOT_COUNT = 129
# A numeric column with this few distinct values takes only those.
_MAX_DISCRETE_VALUE_COUNT = 20
_MIN_FREQUENT_FRACTION, _MIN_FREQUENT_COUNT = 0.05, 5
_MAX_EXACT_INTEGER = 2**53
_NUMBER_RESOLUTIONS = tuple(10.0**-digits for digits in range(7))
_TIME_RESOLUTIONS = (86_400.0, 3600.0, 60.0, 1.0, 1e-3)


def format_override_hint(name: Any, column_type: str) -> str:
    """Returns how to declare a column's type, on the command line and in Python."""
    return f"--column {f'{name}={column_type}'!r}, or columns={ {str(name): column_type} }"


def _infer_type(series: pd.Series) -> str:
    kind = types.infer_dtype(series)
    if kind in ("datetime64", "datetime", "date"):
        return "datetime"
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return "continuous" if (convert_to_numbers(series, "numeric") % 1 > 0).any() else "integer"
    return "categorical"


def _convert_to_values(name: Any, index: pd.Index) -> list[Any]:
    values = [x.item() if isinstance(x, np.generic) else x for x in index]
    for value in values:
        if not isinstance(value, bool | int | float | str):
            raise InputError(
                f"The column {name!r} holds {type(value).__name__} values, such as {value}. "
                "Convert them to numbers or to text."
            )
    return values


def _fit_categories(series: pd.Series, is_declared: bool) -> dict[str, Any]:
    name, present = series.name, series.dropna().astype(object)
    try:
        counts = present.value_counts()
    except TypeError:  # The cells are not hashable.
        counts = pd.Series(1, pd.Index(present.iloc[:1]))
    hint = f"Leave it out with {format_override_hint(name, 'ignore')}."
    if len(counts) > MAX_CATEGORY_COUNT:
        raise InputError(
            f"The column {name!r} has {len(counts):,} categories, over the limit of "
            f"{MAX_CATEGORY_COUNT:,}. {hint}"
        )
    values = _convert_to_values(name, counts.index)
    # Samples would reproduce these cells, which are often names or addresses.
    if not is_declared and len(counts) > max(_MAX_DISCRETE_VALUE_COUNT, len(present) / 2):
        raise InputError(
            f"The column {name!r} has {len(counts):,} distinct values in {len(present):,} cells, "
            f"such as {values[0]!r}, so it is an identifier or free text. {hint} To sample these "
            "values, declare it categorical."
        )
    fields: dict[str, Any] = {"values": sorted(values, key=lambda x: (isinstance(x, str), x))}
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = _convert_to_values(name, series.cat.categories)
        fields |= {"levels": levels, "is_ordered": bool(series.cat.ordered)}
    return fields


def _find_resolution(numbers: np.ndarray, column_type: str, tolerance: float) -> float:
    is_time = column_type == "datetime"
    for resolution in _TIME_RESOLUTIONS if is_time else _NUMBER_RESOLUTIONS:
        multiples = numbers / resolution
        if np.allclose(multiples, np.rint(multiples), rtol=tolerance, atol=0):
            return resolution
    return 0.0


def _fit_numbers(series: pd.Series, column_type: str, is_declared: bool) -> dict[str, Any]:
    numbers = convert_to_numbers(series, column_type)
    numbers = numbers[~np.isnan(numbers)]
    tolerance = 1e-7 if str(series.dtype).lower() == "float32" else 1e-14
    resolution = _find_resolution(numbers, column_type, tolerance)
    if column_type == "integer" and resolution != 1:
        raise InputError(f"The column {series.name!r} is declared integer, but has fractions.")
    if types.is_integer_dtype(series) and np.abs(numbers).max(initial=0) > _MAX_EXACT_INTEGER:
        raise InputError(
            f"The column {series.name!r} has integers over the limit of 2**53. If they are "
            f"identifiers, leave it out with {format_override_hint(series.name, 'ignore')}."
        )
    values, counts = np.unique(numbers, return_counts=True)
    is_state = counts >= max(_MIN_FREQUENT_FRACTION * len(numbers), _MIN_FREQUENT_COUNT)
    is_discrete = len(values) <= min(_MAX_DISCRETE_VALUE_COUNT, len(numbers) / _MIN_FREQUENT_COUNT)
    if is_declared and column_type == "continuous" and resolution == 1:
        resolution, is_state, is_discrete = 0.0, is_state & (values == 0), False
    if is_discrete or np.sum(~is_state) < 2:
        return {"values": values.tolist(), "resolution": resolution}
    others = np.repeat(values[~is_state], counts[~is_state])
    probabilities = special.ndtr(compute_knot_scores(_KNOT_COUNT, len(others)))
    quantiles = np.quantile(others, probabilities, method="hazen")
    quantiles[[0, -1]] = others[[0, -1]]
    return {
        "values": values[is_state].tolist(),
        "quantiles": quantiles.tolist(),
        "quantile_count": len(others),
        "resolution": resolution,
    }


def infer_column(series: pd.Series, declared_type: str | None = None) -> Column:
    """Returns the `Column` of `series`, whose type is inferred unless it is declared."""
    column_type: Any = declared_type or _infer_type(series)
    dtype, is_declared = str(series.dtype), declared_type is not None
    if column_type == "categorical":
        fields = _fit_categories(series, is_declared)
    else:
        fields = _fit_numbers(series, column_type, is_declared)
        if column_type == "datetime":
            dtype = dtype if dtype.startswith("datetime64") else "datetime64[us]"
        elif not types.is_float_dtype(series) and (
            fields["resolution"] != 1 or not types.is_integer_dtype(series)
        ):
            dtype = "Int64" if column_type == "integer" else "float64"
    name = series.name if isinstance(series.name, int) else str(series.name)
    column = Column(
        name=name, type=column_type, dtype=dtype, has_missing=bool(series.isna().any()), **fields
    )
    counts = np.bincount(column.encode_states(series), minlength=column.state_count)
    return column.replace(frequencies=(counts / counts.sum()).tolist())
