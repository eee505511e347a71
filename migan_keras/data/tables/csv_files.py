"""Reads a CSV file into typed columns. Ambiguous content raises an error that names the cell."""

import csv
import itertools
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from migan_keras.data.tables.column_inference import format_override_hint
from migan_keras.data.tables.schema import TableSchema, validate_declared_types
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

CSV_SUFFIXES = (".csv", ".tsv")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")
MAX_FILE_BYTES = 2**30

# Text that a spreadsheet would run as a formula. A written file has an apostrophe before it.
FORMULA_START = r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20][\s\S]"

_PLAIN_CHARACTERS = str.maketrans("\xa0\u2212", " -")  # A no-break space, and a minus sign.
_DELIMITERS = ",;\t|"
# These are missing values among numbers or dates. In a text column, "NA" may be Namibia.
_MISSING_MARKERS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", ".")
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|[+-]?[iI]nf"
_COMMA_NUMBER = r"-?(?:\d+|\d{1,3}(?:\.\d{3})+)(?:,\d+)?"
_DATE_FORMATS = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%b/%Y")
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_OTHER_DATE = r"\d{1,4}[-/. ](?:\d{1,2}|[A-Z][a-z]{2,8})[-/. ]\d{2,4}(?:[T ]\d[\d:. APM]*)?"
_FORMATTED_NUMBER = r"[-+(]?[$€£¥]?\s?-?\d[\d,.'\u2019\s]*\s?[%$€£¥]?[-)]?"
_MIN_PARSED_FRACTION = 0.9


def _read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """Returns the file's cells as text, indexed by spreadsheet row, and its delimiter."""
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        raise InputError(f"{path} is a workbook. Save its sheet as 'CSV UTF-8', and pass that.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a table. Pass fewer rows.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            blank_count, header = next(((i, x) for i, x in enumerate(file) if x.strip()), (0, ""))
        delimiter = max(_DELIMITERS, key=lambda x: len(next(csv.reader([header], delimiter=x))))
        cells = pd.read_csv(
            path,
            sep=delimiter,
            header=None,
            dtype=object,
            na_filter=False,
            skiprows=blank_count,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
        raise InputError(
            f"{path} is not one table with its column names in the first row. Remove any title "
            f"above them, and quote cells that contain the delimiter. ({str(error).strip()})"
        ) from None
    cells.index += blank_count + 1
    return cells.apply(_clean_cells), delimiter


def _clean_cells(cells: pd.Series) -> pd.Series:
    """Strips spaces, and the apostrophe that marks text. An empty cell becomes missing."""
    codes, texts = pd.factorize(cells.fillna(""))
    cleaned = texts.str.normalize("NFC").str.translate(_PLAIN_CHARACTERS).str.strip()
    cleaned = cleaned.str.replace(f"^'(?={FORMULA_START})", "", regex=True)
    return pd.Series(cleaned.where(cleaned != "").to_numpy(object)[codes], cells.index, object)


def _split_header(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    cells = cells[(cells.notna() & cells.ne("-")).any(axis=1)].dropna(how="all", axis=1)
    if len(cells) < 2:
        raise InputError(f"{path} has no rows below its column names.")
    header, body = cells.iloc[0], cells.iloc[1:]
    if pd.isna(header.iloc[0]) and header.iloc[1:].notna().all() and body.iloc[:, 0].is_unique:
        log_message(f"The first column of {path} has no name, so it is read as the row index.")
        header, body = header.iloc[1:], body.iloc[:, 1:]
    if header.isna().any():
        raise InputError(
            f"Column {header.index[header.isna()][0] + 1} of {path} has no name in row "
            f"{header.name}. Name every column in the first row, and remove any title above it."
        )
    is_number = header.str.fullmatch(_NUMBER)
    is_repeated = body.head(1000).eq(header).any()
    is_numbering = is_number.all() and len(set(np.diff(header.astype(float)))) == 1
    if (is_number | is_repeated).all() and not is_numbering:
        problem = "occur again below" if body.eq(header).all(axis=1).any() else "look like data"
        raise InputError(
            f"The column names of {path} {problem}. Put one row of names at the top. "
            f"Received: columns={header.tolist()}"
        )
    last_cell = str(body.iloc[-1].dropna().iloc[0]) if body.iloc[-1].notna().any() else ""
    is_total = re.fullmatch(r"(grand )?totals?:?|sum", last_cell, re.IGNORECASE)
    is_note = len(header) > 2 and body.iloc[-1].count() == 1 and " " in last_cell
    if (is_total or is_note) and body.eq(last_cell).to_numpy().sum() == 1:
        raise InputError(f"Row {body.index[-1]} of {path} is a footer, {last_cell!r}. Remove it.")
    return body.set_axis(header.tolist(), axis=1)


def _remove_decimal_commas(table: pd.DataFrame) -> pd.DataFrame:
    """Rewrites numbers such as 1.234,5, if some number shows that commas are decimal marks."""
    numbers = {}
    for index in range(table.shape[1]):
        texts = _count_values(table.iloc[:, index]).index
        if texts.str.fullmatch(_COMMA_NUMBER).all():
            numbers[index] = texts
    # "1,500" alone may have a thousands separator.
    if any(texts.str.contains(r"^-?0,|,(?:\d\d?|\d{4,})$").any() for texts in numbers.values()):
        for index, texts in numbers.items():
            rewritten = texts.str.replace(".", "").str.replace(",", ".")
            table.isetitem(index, table.iloc[:, index].map(pd.Series(rewritten, texts)))
    return table


def _count_values(cells: pd.Series) -> pd.Series:
    counts = cells.value_counts()
    return counts[~counts.index.str.lower().isin(_MISSING_MARKERS)]


def _convert_dates(texts: pd.Index) -> pd.Index:
    """Returns `texts` in ISO 8601, if exactly one of the date formats fits them all."""
    texts_with_slashes = texts.str.replace(r"[-. ](?!\d\d?:)", "/", regex=True)
    candidates = (
        pd.to_datetime(texts_with_slashes, format=date + time, errors="coerce")
        for date, time in itertools.product(_DATE_FORMATS, ("", " %H:%M", " %H:%M:%S"))
    )
    dates = [candidate for candidate in candidates if not candidate.hasnans]
    return dates[0].astype(str) if len(dates) == 1 else texts


def _parse_cells(cells: pd.Series, declared_type: str | None) -> pd.Series:
    """Returns `cells` as numbers, times or booleans if all of them are, and otherwise as text."""
    counts = _count_values(cells)
    texts = counts.index
    if texts.empty or declared_type == "ignore":
        return cells
    values = cells.where(cells.isin(texts))
    if texts.str.lower().isin(("true", "false")).all():
        return values.str.lower().map({"true": True, "false": False}).astype("boolean")
    if texts.str.fullmatch(_OTHER_DATE).all():
        dates = _convert_dates(texts)
        values, texts = values.map(pd.Series(dates, texts)), dates
    is_number, is_date = texts.str.fullmatch(_NUMBER), texts.str.fullmatch(_ISO_DATE)
    if is_number.all():
        is_code = texts.str.fullmatch(r"0\d+").any()  # A leading zero, as in a postcode.
        if is_code and declared_type in (None, "categorical"):
            return cells
        is_integer = texts.str.fullmatch(r"[+-]?\d{1,18}").all()
        return values.astype("string").astype("Int64") if is_integer else values.astype(float)
    if declared_type == "categorical":
        return cells
    if is_date.all():
        has_offset = texts.str.contains(r":\d\d(?:\.\d+)?[Z+-]").any()
        times = pd.to_datetime(values, format="ISO8601", utc=has_offset, errors="coerce")
        if times.count() == values.count():
            return times
        is_date = ~texts.isin(values[times.isna()])
    for is_valid, is_similar, form in (
        (is_date, is_date | texts.str.fullmatch(_OTHER_DATE), "dates as 2024-01-31"),
        (is_number, is_number | texts.str.fullmatch(_FORMATTED_NUMBER), "numbers as 1234.5"),
    ):
        if counts[is_similar].sum() >= _MIN_PARSED_FRACTION * counts.sum():
            row = cells.isin(texts[~is_valid]).idxmax()
            raise InputError(
                f"Row {row} has {cells[row]!r} in the column {cells.name!r}. Write {form}, and "
                "leave a missing value empty; or read the column as text with "
                f"{format_override_hint(cells.name, 'categorical')}."
            )
    return cells


def _read_table(path: Path) -> pd.DataFrame:
    cells, delimiter = _read_cells(path)
    table = _split_header(cells, path)
    return table if delimiter == "," else _remove_decimal_commas(table)


def read_csv(path: Path, declared_types: Mapping[str, str]) -> pd.DataFrame:
    """Returns the table in a CSV file, whose first row names the columns."""
    table = _read_table(path)
    validate_declared_types(list(table.columns), declared_types)
    columns = [_parse_cells(x, declared_types.get(name)) for name, x in table.items()]
    for index, column in enumerate(columns):  # As in pandas, only missing values need these dtypes.
        if column.dtype in ("Int64", "boolean") and not column.hasnans:
            columns[index] = column.astype(column.dtype.numpy_dtype)
    return pd.concat(columns, axis=1).reset_index(drop=True)


def read_columns(path: Path, schema: TableSchema) -> pd.DataFrame:
    """Returns the file's columns that `schema` has, typed as they are there."""
    table, columns = _read_table(path), {str(x.name): x for x in schema.columns}
    for index, name in enumerate(table.columns):
        column = columns.get(name)
        if column and not any(isinstance(value, str) for value in column.values):
            table.isetitem(index, _parse_cells(table.iloc[:, index], "continuous"))
    return table.reset_index(drop=True)
