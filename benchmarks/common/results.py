"""The flags, Markdown tables and JSON record of every benchmark."""

import argparse
import importlib.metadata
import json
import platform
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_RECORDED_PACKAGES = ("migan-keras", "keras", "tensorflow", "jax", "torch", "numpy")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the flags `--quick` and `--out`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a smoke test of the script")
    parser.add_argument(
        "--out", type=Path, default=Path("benchmark-results"), help="the output directory"
    )
    return parser


def get_package_version(package: str) -> str | None:
    """Returns the version of `package`, or `None` if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else str(value)


def _print_table(rows: list[Row]) -> None:
    """Prints `rows` as Markdown, without the list-valued columns, which only the JSON stores."""
    columns = list(
        dict.fromkeys(name for row in rows for name in row if not isinstance(row[name], list))
    )
    lines = [columns, ["---"] * len(columns)]
    lines += [[_format_cell(row.get(name)) for name in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |")
    print(flush=True)


def publish_results(
    name: str, output_directory: Path, hardware: str | None = None, **tables: list[Row]
) -> None:
    """Prints `tables`, and writes them to `output_directory/name.json`.

    The record includes the command, the package versions and `hardware`, which defaults to the
    device of this process.
    """
    if hardware is None:
        from migan_keras.backend import device

        hardware = device.get_hardware_name()
    versions = {
        package: version
        for package in _RECORDED_PACKAGES
        if (version := get_package_version(package))
    }
    versions["python"] = platform.python_version()
    print(f"{hardware}; {', '.join(map(' '.join, versions.items()))}\n")
    for rows in tables.values():
        _print_table(rows)
    output_directory.mkdir(parents=True, exist_ok=True)
    record = {"command": sys.argv, "hardware": hardware, "versions": versions, **tables}
    (output_directory / f"{name}.json").write_text(json.dumps(record, indent=1))
