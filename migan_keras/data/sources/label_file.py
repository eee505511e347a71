"""Labels from a StyleGAN `dataset.json`: `{"labels": [["00000/img00000000.png", 6], ...]}`."""

import itertools
import json
import posixpath
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.data import validation
from migan_keras.utils.errors import MissingLabelsError

FILE_NAME = "dataset.json"
MAX_FILE_BYTES = 2**28

_SHARD_PATH = re.compile(r"\d{5}/img\d{8}\.\w+")
_FORMAT_HINT = 'Expected {"labels": [["path/image.png", 0], ...]}, with paths relative to the file.'


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(path.strip().replace("\\", "/")))


def _read_document(path: Path) -> Any:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise MissingLabelsError(
            f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for labels."
        )
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise MissingLabelsError(
            f"{path} cannot be read as JSON: {error}. {_FORMAT_HINT}"
        ) from None


def _index_entries(path: Path, entries: list[Any]) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    for index, entry in enumerate(entries):
        if not (isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[0], str)):
            raise MissingLabelsError(f"labels[{index}] in {path} is {entry!r:.80}. {_FORMAT_HINT}")
        name, label = entry
        if isinstance(label, str):
            label = unicodedata.normalize("NFC", label.strip())
        if (previous := labels.setdefault(_normalize_path(name), label)) != label:
            raise MissingLabelsError(f"{path} labels {name} as both {previous!r} and {label!r}.")
    return labels


def _convert_labels(path: Path, keys: list[str], values: list[Any]) -> np.ndarray:
    """Returns class indices, which may be quoted or one-hot, or else class names."""
    if all(str(value).isdecimal() for value in values):
        values = [int(value) for value in values]
    for key, value in zip(keys, values, strict=True):
        if isinstance(value, dict):
            raise MissingLabelsError(
                f"The label of {key} in {path} is {value!r:.80}. {_FORMAT_HINT}"
            )
        if isinstance(value, str) != isinstance(values[0], str):
            raise MissingLabelsError(
                f"{path} mixes label types: {values[0]!r:.80} for {keys[0]}, and "
                f"{value!r:.80} for {key}. Use either class indices or class names."
            )
    try:
        return validation.validate_labels(values, len(values))
    except ValueError as error:
        raise MissingLabelsError(f"The labels in {path} are not classes. {error}") from None


def read_labels(
    path: Path, image_paths: list[str], allow_unlabelled: bool = False
) -> tuple[np.ndarray, list[str]] | None:
    """Returns the label of each of `image_paths`, and the listed paths that do not exist.

    Paths are relative to the directory of `path`. The result is `None` if the file does not label
    images, since other tools use the same file name.
    """
    document = _read_document(path)
    entries = document.get("labels") if isinstance(document, dict) else None
    keys = [_normalize_path(image_path) for image_path in image_paths]
    if isinstance(entries, dict) and not set(keys).isdisjoint(map(_normalize_path, entries)):
        entries = list(entries.items())
    if not isinstance(entries, list) or all(isinstance(entry, str) for entry in entries):
        if all(map(_SHARD_PATH.fullmatch, keys)):
            raise MissingLabelsError(f"{path} has no labels, and its directories are not classes.")
        return None
    labels = _index_entries(path, entries)
    missing_values = (None, "", validation.UNLABELLED) if allow_unlabelled else (None, "")
    is_labelled = np.array([labels.get(key) not in missing_values for key in keys])
    unlabelled = list(itertools.compress(keys, ~is_labelled))
    if unlabelled and not (allow_unlabelled and is_labelled.any()):
        raise MissingLabelsError(
            f"{path} has no label for {len(unlabelled):,} of {len(keys):,} images, such as "
            f"{unlabelled[0]}. {_FORMAT_HINT}"
        )
    labelled = list(itertools.compress(keys, is_labelled))
    values = _convert_labels(path, labelled, [labels[key] for key in labelled])
    array = np.full(
        len(keys), "" if values.dtype.kind == "U" else validation.UNLABELLED, values.dtype
    )
    array[is_labelled] = values
    unused = sorted(labels.keys() - set(keys))
    return array, [key for key in unused if not (path.parent / key).exists()]
