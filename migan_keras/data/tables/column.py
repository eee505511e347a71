"""One column of a table, and its encoding as a one-hot state and a normal score."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from migan_keras.utils.config import Config
from migan_keras.utils.errors import InputError

ColumnType = Literal["continuous", "integer", "datetime", "categorical"]
Value = bool | int | float | str

_MISSING_CLASS_NAME = "(missing)"
_MAX_EXTRAPOLATED_SCORE = 100.0
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def compute_knot_scores(knot_count: int, value_count: int) -> np.ndarray:
    """Returns equally spaced normal scores that span a sample of `value_count` values."""
    limit = special.ndtri(1 - 0.5 / value_count)
    return np.linspace(-limit, limit, knot_count)


def convert_to_numbers(series: pd.Series, column_type: str) -> np.ndarray:
    """Returns float64 values, with NaN where one is missing. Times are seconds since 1970."""
    try:
        if column_type == "datetime":
            times = pd.to_datetime(series, utc=True, format="ISO8601")
            return (times - _EPOCH).dt.total_seconds().to_numpy(np.float64)
        numbers = pd.to_numeric(series).to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The column {series.name!r} is {column_type}, but has another kind of value: "
            f"{str(error).splitlines()[0]}"
        ) from None
    if np.isinf(numbers).any():
        raise InputError(f"The column {series.name!r} has an infinite value. Make it missing.")
    return numbers


class Column(Config):
    """A column's type and its valid values.

    A cell is in one state: one of `values`, missing, or on the scale that `quantiles` defines.

    Args:
        name: The column's name.
        type: How the column is modelled.
        dtype: The pandas dtype of samples.
        values: The categories, or the numbers that are frequent enough to be states.
        frequencies: The fraction of the rows in each state.
        has_missing: Whether a cell may be missing.
        quantiles: The other numbers' quantiles, at equally spaced normal scores.
        quantile_count: The number of cells that `quantiles` was computed from.
        resolution: If positive, numbers are multiples of it.
        levels: For the dtype `category`, all of its categories.
        is_ordered: For the dtype `category`, whether it is ordered.
    """

    name: int | str
    type: ColumnType
    dtype: str
    values: tuple[Value, ...] = ()
    frequencies: tuple[float, ...] = ()
    has_missing: bool = False
    quantiles: tuple[float, ...] = ()
    quantile_count: int = 0
    resolution: float = 0.0
    levels: tuple[Value, ...] = ()
    is_ordered: bool = False

    @property
    def state_count(self) -> int:
        return len(self.values) + self.has_missing + bool(self.quantiles)

    @property
    def state_names(self) -> tuple[str, ...]:
        """The name of each state of a categorical column."""
        return (*map(str, self.values), *[_MISSING_CLASS_NAME] * self.has_missing)

    def encode_states(self, series: pd.Series) -> np.ndarray:
        """Returns each cell's state, or -1 for a value that the column cannot take."""
        if self.type == "categorical":
            cells: Any = series.astype(object)
            states = pd.Index(self.values, dtype=object).get_indexer(cells)
        else:
            cells = convert_to_numbers(series, self.type)
            states = pd.Index(self.values, dtype=np.float64).get_indexer(cells)
            states[states < 0] = self.state_count - 1 if self.quantiles else -1
        states[np.asarray(pd.isna(cells))] = len(self.values) if self.has_missing else -1
        return states

    def encode_scores(self, series: pd.Series) -> np.ndarray:
        """Returns normal scores. They continue linearly outside the range of `quantiles`."""
        numbers, knots = convert_to_numbers(series, self.type), np.array(self.quantiles)
        scores = compute_knot_scores(len(knots), self.quantile_count)
        # The mean of both directions is the centre of a run of equal quantiles.
        inside = np.interp(numbers, knots, scores) - np.interp(-numbers, -knots[::-1], scores)
        excess = (numbers - numbers.clip(knots[0], knots[-1])) * np.ptp(scores) / np.ptp(knots)
        return inside / 2 + excess.clip(-_MAX_EXTRAPOLATED_SCORE, _MAX_EXTRAPOLATED_SCORE)

    def _decode_scores(self, scores: np.ndarray) -> np.ndarray:
        knot_scores = compute_knot_scores(len(self.quantiles), self.quantile_count)
        numbers = np.interp(scores, knot_scores, self.quantiles)
        if self.resolution >= 1:
            return np.rint(numbers / self.resolution) * self.resolution
        return numbers.round(-round(np.log10(self.resolution))) if self.resolution else numbers

    def decode_cells(self, states: np.ndarray, scores: np.ndarray | None = None) -> pd.Series:
        """Returns the cells in `states`, with the column's name and dtype."""
        cells = np.array([*self.values, np.nan, np.nan], object)[states]
        if self.type != "categorical":
            cells = cells.astype(np.float64)
        if scores is not None:
            cells = np.where(states == self.state_count - 1, self._decode_scores(scores), cells)
        series, dtype = pd.Series(cells, name=self.name, dtype=cells.dtype), self.dtype
        if self.type == "datetime":
            series = pd.to_datetime((series * 1e6).round().astype("Int64"), unit="us", utc=True)
            time_zone = getattr(pd.api.types.pandas_dtype(dtype), "tz", None)
            return series.dt.tz_convert(time_zone).astype(dtype)
        if dtype == "category":
            return series.astype(pd.CategoricalDtype(self.levels, self.is_ordered))
        # Before pandas 3, the dtype `str` converts a missing value to the text "nan".
        return series.astype(dtype).mask(series.isna()) if dtype == "str" else series.astype(dtype)

    def describe_type(self) -> str:
        """Returns the type, the range and the states, in a few words."""
        missing_fraction = self.frequencies[len(self.values)] if self.has_missing else 0
        details = [f"{missing_fraction:.1%} missing"] * self.has_missing
        if self.type == "categorical":
            return ", ".join([f"categorical, {len(self.values)} values", *details])
        numbers = np.array([*self.values, *self.quantiles], np.float64)

        def format_number(number: Any) -> str:
            if self.type == "datetime":
                return str(pd.Timestamp(number, unit="s").date())
            return f"{number:.0f}" if self.type == "integer" else f"{number:.7g}"

        if len(numbers):
            details.insert(0, f"{format_number(numbers.min())} to {format_number(numbers.max())}")
        if self.quantiles:
            frequent_values = zip(self.values, self.frequencies, strict=False)
            details += [f"{fraction:.0%} at {format_number(x)}" for x, fraction in frequent_values]
        else:
            details.append(f"{len(self.values)} values")
        return ", ".join([self.type, *details])
