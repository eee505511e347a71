"""Parses the flags of `migan train` that set recipe fields by name."""

import ast
import contextlib
import itertools
import tomllib
from collections.abc import Collection, Iterable
from typing import Any

from migan_cli.errors import UsageError

# The flags that set a recipe field of a different name.
_FLAG_BY_FIELD = {"source": "data", "shape": "image_size", "model": "encoder", "columns": "column"}


def _parse_value(name: str, text: str) -> Any:
    """Parses `text` as a TOML value, or else as a Python literal, or else as a bare string."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    if text.startswith(tuple("[({\"'")):
        raise UsageError(
            f"The value of --set {name} is not valid TOML. Close every bracket, put the strings "
            "inside brackets in double quotes, and single-quote the argument for the shell, as in "
            f"""--set 'classes=["cat", "dog"]'. Received: {name}={text}"""
        )
    return text


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Returns the fields that `NAME=VALUE` strings set. Hyphens in a name become underscores."""
    fields = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        if not name or not text:
            raise UsageError(
                f"--set takes NAME=VALUE, as in --set r1=0.5. Received: --set {assignment!r}"
            )
        name = name.replace("-", "_")
        if name in fields:
            raise UsageError(f"--set {name} is given twice. Keep one.")
        fields[name] = _parse_value(name, text)
    return fields


def reject_conflicts(field_names: Iterable[str], flag_names: Collection[str]) -> None:
    """Raises `UsageError` if one of `flag_names` also sets one of `field_names`."""
    for name in field_names:
        flag_name = _FLAG_BY_FIELD.get(name, name)
        if flag_name in flag_names:
            raise UsageError(
                f"--set {name} conflicts with --{flag_name.replace('_', '-')}. Keep one."
            )


def parse_column_types(assignments: Iterable[str]) -> dict[str, str]:
    """Returns the types that `NAME=TYPE` strings set. A name may contain `=`."""
    types = {}
    for assignment in assignments:
        name, _, column_type = assignment.rpartition("=")
        if not name:
            raise UsageError(
                f"--column takes NAME=TYPE, as in --column id=ignore. Received: {assignment!r}"
            )
        types[name.strip()] = column_type.strip().lower()
    return types


def extract_label_column(arguments: list[str]) -> tuple[list[str], str | None]:
    """Removes `--conditional NAME` if the data is a table. Otherwise that flag is a boolean."""
    if not any(argument.lower().endswith((".csv", ".tsv")) for argument in arguments):
        return arguments, None
    for index, (argument, following) in enumerate(itertools.pairwise([*arguments, "-"])):
        flag, _, name = argument.partition("=")
        if flag == "--conditional" and (name or not following.startswith("-")):
            return arguments[:index] + arguments[index + (1 if name else 2) :], name or following
    return arguments, None
