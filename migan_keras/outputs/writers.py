"""Atomic writers for arrays, tables and images. None of them depends on a model."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from migan_keras.data.tables.csv_files import FORMULA_START
from migan_keras.utils import files, plotting
from migan_keras.utils.errors import InputError

DIRECTORY_SUFFIX = ""
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
MAX_GRID_IMAGE_COUNT = 4096

_FORMULA = re.compile(rf"(?!-\d+(\.\d+)?\Z){FORMULA_START}")  # A negative number is no formula.


def resolve_output(
    output_path: files.PathLike, suffixes: tuple[str, ...], overwrite: bool
) -> tuple[Path, str]:
    """Validates `output_path`, and returns it with its suffix, which must be in `suffixes`."""
    is_directory = (
        files.has_trailing_separator(output_path) or Path(output_path).expanduser().is_dir()
    )
    suffix = DIRECTORY_SUFFIX if is_directory else Path(output_path).suffix.lower()
    if suffix not in suffixes:
        choices = ", ".join(choice or "a directory" for choice in suffixes)
        raise InputError(
            f"Unsupported output format. Use: {choices}. Received: out={str(output_path)!r}"
        )
    path = files.validate_output_path(output_path, overwrite, suffix == DIRECTORY_SUFFIX)
    return path, suffix


def escape_cell(cell: Any) -> Any:
    """Prefixes an apostrophe to `cell` if it is text that a spreadsheet might run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(path: Path, header: list[str], names: Iterable[str], rows: Iterable[Any]) -> None:
    """Writes `rows`, each preceded by its entry in `names`."""
    with (
        files.write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        for name, row in zip(names, rows, strict=True):
            # A spreadsheet would run "=..." as a formula. "./=..." is text, and the same file.
            writer.writerow([name if name[0].isalnum() else f"./{name}", *row])


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Writes `frame`, with an apostrophe before text that a spreadsheet would run as a formula."""
    escaped = frame.copy()
    for name, cells in frame.select_dtypes(exclude=["number", "bool", "datetime"]).items():
        codes, values = pd.factorize(cells)
        escaped[name] = pd.Series([*map(escape_cell, values), None], dtype=object).array[codes]
    escaped.columns = list(map(escape_cell, frame.columns))
    with files.write_atomically(path) as temporary_path:
        escaped.to_csv(temporary_path, index=False, encoding="utf-8-sig")


def write_arrays(path: Path, **arrays: Any) -> None:
    """Writes `arrays` as an `.npz` file."""
    with files.write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **arrays)


def write_image(path: Path, image: Image.Image, **save_options: Any) -> None:
    """Writes `image` in the format that the suffix of `path` selects."""
    with files.write_atomically(path) as temporary_path:
        is_jpeg = path.suffix.lower() in (".jpg", ".jpeg")
        (plotting.composite_over_white(image) if is_jpeg else image).save(
            temporary_path, **save_options
        )
