"""Loads a `DataFrame` or a CSV file as a `Dataset` of encoded rows."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from migan_keras.data.dataset import Dataset
from migan_keras.data.tables import csv_files
from migan_keras.data.tables.schema import TableSchema, infer_schema
from migan_keras.utils.errors import InputError, MissingLabelsError


def is_table(source: Any) -> bool:
    """Whether `source` is a `DataFrame`, a table's file, or a `Dataset` loaded from either."""
    if isinstance(source, str | os.PathLike):
        path, suffixes = Path(source), csv_files.CSV_SUFFIXES + csv_files.SPREADSHEET_SUFFIXES
        return path.suffix.lower() in suffixes and path.expanduser().is_file()
    return isinstance(source, pd.DataFrame) or bool(isinstance(source, Dataset) and source.table)


def read_frame(source: Any, declared_types: Mapping[str, str]) -> pd.DataFrame:
    """Returns the rows of a source for which `is_table` holds."""
    if isinstance(source, Dataset) and source.table:
        return source.table.decode_rows(source.examples, source.labels)
    if isinstance(source, pd.DataFrame):
        return source
    return csv_files.read_csv(Path(source).expanduser(), declared_types)


def read_vectors(source: Any) -> np.ndarray:
    """Returns a numeric table as an array, for a model of plain vectors."""
    frame = read_frame(source, {})
    for name, dtype in frame.dtypes.items():
        if not pd.api.types.is_numeric_dtype(dtype):
            raise InputError(
                f"This model takes numbers, but the column {name!r} has the dtype {dtype}. Use "
                "mk.for_data or migan train --data to get a model of the table."
            )
    return frame.to_numpy(np.float64, na_value=np.nan)


def _encode_frame(frame: pd.DataFrame, schema: TableSchema) -> Dataset:
    labels = schema.encode_labels(frame)
    class_names = schema.class_column.state_names if schema.class_column else ()
    data = Dataset(schema.encode_rows(frame), labels, () if labels is None else class_names)
    data.table = schema
    return data


def load_table(source: Any, labels: Any, declared_types: Mapping[str, str]) -> Dataset:
    """Infers the schema of `source`. `labels` is `False`, or the name of the class column."""
    if isinstance(source, Dataset) and source.table and not declared_types:
        has_labels = labels is True and source.labels is not None
        if has_labels or labels is False or labels == source.table.label_column:
            return source
    label_types = {labels: "categorical"} if isinstance(labels, str) else {}
    frame = read_frame(source, {**declared_types, **label_types})
    if labels is True:
        raise MissingLabelsError(
            "A table's classes are one of its columns: pass its name as --conditional=NAME, "
            f"conditional='NAME' or labels='NAME'. Received: columns={list(frame.columns)}"
        )
    label_column = None if labels is False else str(labels)
    return _encode_frame(frame, infer_schema(frame, declared_types, label_column))


def read_for_schema(source: Any, schema: TableSchema) -> pd.DataFrame:
    """Returns the rows of `source`. A file's cells are read as the types that `schema` has."""
    if not is_table(source):
        received = source if isinstance(source, str) else type(source).__name__
        raise InputError(
            "This model takes a table: a DataFrame, or a .csv file that exists. "
            f"Received: source={received!r}"
        )
    if isinstance(source, str | os.PathLike):
        return csv_files.read_columns(Path(source).expanduser(), schema)
    return read_frame(source, {})


def load_for_schema(source: Any, schema: TableSchema) -> Dataset:
    """Encodes `source` for a model of `schema`, which ignores any other columns."""
    if isinstance(source, Dataset) and source.table == schema:
        return source
    return _encode_frame(read_for_schema(source, schema), schema)


def load_alike(sources: list[Any]) -> list[Dataset]:
    """Encodes several tables with the schema of the first."""
    first = load_table(sources[0], False, {})
    assert first.table
    return [first, *(load_for_schema(source, first.table) for source in sources[1:])]
