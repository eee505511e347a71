"""Exceptions that the command line reports as a message, without a traceback."""

import difflib
from collections.abc import Iterable

_MAX_LISTED_NAMES = 30


class InputError(ValueError):
    """An argument, a file or the data is invalid. The message names the cause and the fix."""


class MissingLabelsError(InputError):
    """Labels were requested, but the data has no valid labels."""


class UnknownNameError(InputError):
    """A name is not one of the valid choices."""


class DivergenceError(RuntimeError):
    """Training repeatedly produces NaN or infinite gradients."""


def create_unknown_name_error(
    kind: str, name: object, valid_names: Iterable[str]
) -> UnknownNameError:
    """Returns an error that lists `valid_names` and suggests the closest match for `name`."""
    names = list(valid_names)
    # A suffix match, as for "learning_rate" or "training.steps", beats a similar spelling.
    key = str(name).rpartition(".")[2]
    matches = [valid for valid in names if f"_{valid}".endswith(f"_{key}")][:3]
    matches = matches or difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""
    names[_MAX_LISTED_NAMES:] = ["..."] if len(names) > _MAX_LISTED_NAMES else []
    return UnknownNameError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")
