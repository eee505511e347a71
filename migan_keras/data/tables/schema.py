"""A table's columns, and the conversion between its rows and vectors."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from migan_keras.data.tables.column import Column, ColumnType, compute_knot_scores
from migan_keras.data.tables.column_inference import format_override_hint, infer_column
from migan_keras.utils.config import Config
from migan_keras.utils.errors import InputError, create_unknown_name_error

DeclaredType = Literal[ColumnType, "ignore"]

MAX_COLUMN_COUNT = 256
MAX_VECTOR_SIZE = 2048
MAX_ENCODED_VALUES = 2**30

_UNKNOWN_NORM = 5.0
_MAX_OUT_OF_RANGE_FRACTION = 0.05


class TableSchema(Config):
    """The columns of a table.

    A row's vector has every column's one-hot state, followed by the normal score of each column
    that has quantiles. A score is 0 unless its cell is in the column's last state.

    Args:
        columns: The columns of samples, in order.
        label_column: The name of the column that is a conditional model's class. It is not part of
            the vector.
    """

    columns: tuple[Column, ...]
    label_column: str | None = None

    @property
    def vector_columns(self) -> list[Column]:
        return [column for column in self.columns if str(column.name) != self.label_column]

    @property
    def class_column(self) -> Column | None:
        return next((x for x in self.columns if str(x.name) == self.label_column), None)

    @property
    def vector_size(self) -> int:
        return sum(column.state_count + bool(column.quantiles) for column in self.vector_columns)

    def iterate_layout(self) -> Iterator[tuple[Column, slice, int | None]]:
        """Yields each column of the vector, the slice of its state, and the index of its score."""
        start, score_index = 0, sum(column.state_count for column in self.vector_columns)
        for column in self.vector_columns:
            states = slice(start, start + column.state_count)
            yield column, states, score_index if column.quantiles else None
            start, score_index = states.stop, score_index + bool(column.quantiles)

    def encode_rows(self, frame: pd.DataFrame) -> np.ndarray:
        """Returns a vector for each row. A value that a column cannot take is far from all."""
        if len(frame) * self.vector_size > MAX_ENCODED_VALUES:
            raise InputError(
                f"{len(frame):,} rows of {self.vector_size:,} encoded values are over the limit of "
                f"{MAX_ENCODED_VALUES:,} values. Pass at most "
                f"{MAX_ENCODED_VALUES // self.vector_size:,} rows."
            )
        vectors = np.zeros((len(frame), self.vector_size), np.float32)
        for column, state_slice, score_index in self.iterate_layout():
            series = select_series(frame, str(column.name))
            states = column.encode_states(series)
            rows = np.flatnonzero(states >= 0)
            vectors[rows, state_slice.start + states[rows]] = 1
            vectors[states < 0, state_slice] = -_UNKNOWN_NORM / np.sqrt(column.state_count)
            if score_index is not None:
                is_scored = states == column.state_count - 1
                vectors[:, score_index] = np.where(is_scored, column.encode_scores(series), 0)
        return vectors

    def encode_labels(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Returns each row's class index, if the schema and `frame` have the label column."""
        column = self.class_column
        if column is None or str(column.name) not in map(str, frame.columns):
            return None
        series = select_series(frame, str(column.name))
        labels = column.encode_states(series)
        if (labels < 0).any():
            value = str(series.iloc[labels.argmin()])
            raise create_unknown_name_error("class", value, column.state_names)
        return labels.astype(np.int32)

    def decode_rows(self, vectors: np.ndarray, labels: np.ndarray | None = None) -> pd.DataFrame:
        """Returns the rows of `vectors`. Without `labels`, they lack any label column."""
        cells = {
            column.name: column.decode_cells(
                vectors[:, states].argmax(axis=1), None if index is None else vectors[:, index]
            )
            for column, states, index in self.iterate_layout()
        }
        if labels is not None and self.class_column:
            cells[self.class_column.name] = self.class_column.decode_cells(labels)
        return pd.DataFrame({x.name: cells[x.name] for x in self.columns if x.name in cells})

    def reject_unknown_values(self, vectors: np.ndarray) -> None:
        """Raises `InputError` for training rows that the generator cannot produce."""
        for column, states, index in self.iterate_layout():
            count = np.sum(vectors[:, states.start] < 0)
            if index is not None:
                limit = compute_knot_scores(2, column.quantile_count)[1] + 1e-4
                outside_count = np.sum(np.abs(vectors[:, index]) > limit)
                count += outside_count * (outside_count > _MAX_OUT_OF_RANGE_FRACTION * len(vectors))
            if count:
                raise InputError(
                    f"The column {column.name!r} has values outside the categories or the range of "
                    f"the model's first table, in {count:,} rows. Save the model, and fine-tune it "
                    "with mk.train(data=table, start_from=path), which measures the columns again."
                )

    def sum_by_column(self, vectors: np.ndarray) -> pd.DataFrame:
        """Returns, for each row and column, the sum of the column's entries in `vectors`."""
        return pd.DataFrame(
            {
                column.name: vectors[:, states].sum(axis=1)
                + (0 if index is None else vectors[:, index])
                for column, states, index in self.iterate_layout()
            }
        )

    def describe_columns(self) -> str:
        """Returns a line for each column."""
        names = [x if x.isprintable() else ascii(x) for x in (str(c.name) for c in self.columns)]
        return "\n".join(
            f"  {name:<{max(map(len, names))}}  {column.describe_type()}"
            + ", the class" * (column is self.class_column)
            for name, column in zip(names, self.columns, strict=True)
        )


def select_series(frame: pd.DataFrame, name: str) -> pd.Series:
    """Returns the one column of `frame` whose name, as text, is `name`."""
    names = list(map(str, frame.columns))
    if name not in names:
        raise InputError(f"The table lacks the column {name!r}. Received: columns={names}")
    if names.count(name) > 1:
        raise InputError(f"The table has {names.count(name)} columns named {name!r}. Rename them.")
    return frame.iloc[:, names.index(name)]


def validate_declared_types(names: list[str], declared_types: Mapping[Any, str]) -> dict[str, str]:
    """Returns `declared_types` with text keys, each of which must be one of `names`."""
    if len(names) - list(declared_types.values()).count("ignore") > MAX_COLUMN_COUNT:
        raise InputError(
            f"The table has {len(names):,} columns, over the limit of {MAX_COLUMN_COUNT}. Drop "
            "some, or pass numeric data as an array."
        )
    for name, declared_type in declared_types.items():
        if str(name) not in names:
            raise create_unknown_name_error("column", str(name), names)
        if declared_type not in get_args(DeclaredType):
            raise create_unknown_name_error("column type", declared_type, get_args(DeclaredType))
    return {str(name): declared_type for name, declared_type in declared_types.items()}


def infer_schema(
    frame: pd.DataFrame, declared_types: Mapping[Any, str], label_column: str | None = None
) -> TableSchema:
    """Returns the schema of `frame`. `declared_types` overrides the inferred types, by name."""
    names = list(map(str, frame.columns))
    label_type = {} if label_column is None else {label_column: "categorical"}
    types = validate_declared_types(names, {**declared_types, **label_type})
    names = [name for name in names if types.get(name) != "ignore"]
    if not len(frame) or not set(names) - {label_column}:
        raise InputError(f"The table has no cells to learn from. Received: shape={frame.shape}")
    columns = [infer_column(select_series(frame, name), types.get(name)) for name in names]
    schema = TableSchema(columns=tuple(columns), label_column=label_column)
    if schema.vector_size > MAX_VECTOR_SIZE:
        largest = max(schema.vector_columns, key=lambda column: column.state_count)
        raise InputError(
            f"The columns have {schema.vector_size:,} categories and numbers in total, over the "
            f"limit of {MAX_VECTOR_SIZE:,}. {largest.name!r} has {largest.state_count:,}: leave it "
            f"out with {format_override_hint(largest.name, 'ignore')}."
        )
    return schema
