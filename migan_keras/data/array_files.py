"""`.npy` and `.npz` files. Headers are checked before data is read, and nothing is unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from migan_keras.utils.errors import InputError, MissingLabelsError, create_unknown_name_error

MAX_BYTES = 8 * 2**30

_LABEL_KEYS = ("labels", "label", "y", "targets", "target")
_CORRUPTION_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def read_array(file: IO[bytes], description: str, max_bytes: int = MAX_BYTES) -> np.ndarray:
    """Reads one `.npy` array of at most `max_bytes`. Error messages name it by `description`."""
    major_version, _ = np.lib.format.read_magic(file)
    read_header = (
        np.lib.format.read_array_header_1_0
        if major_version == 1
        else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{description} contains pickled Python objects, which are never loaded. Save one "
            "numeric array, as np.save(path, np.stack(images)) does."
        )
    if (byte_count := math.prod(shape) * dtype.itemsize) > max_bytes:
        raise InputError(
            f"{description} is {byte_count / 2**30:,.1f} GiB, over the limit of "
            f"{max_bytes / 2**30:g} GiB for an array. Save it as uint8, or as a directory of "
            "images, which has no limit."
        )
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _select_keys(names: list[str], split: str, path: Path) -> tuple[str, str | None]:
    """Returns the keys of the examples and of the labels among an archive's array `names`."""
    names_by_lowercase = {name.lower(): name for name in names}
    splits = [name[2:] for name in names_by_lowercase if name.startswith("x_")]
    if split not in (splits or ["train"]):
        raise create_unknown_name_error("split", split, splits or ["train"])
    if splits:
        return names_by_lowercase[f"x_{split}"], names_by_lowercase.get(f"y_{split}")
    labels_key = next(
        (names_by_lowercase[key] for key in _LABEL_KEYS if key in names_by_lowercase), None
    )
    candidates = [name for name in names if name != labels_key]
    candidates = [name for name in candidates if name.lower() in ("images", "x")] or candidates
    if len(candidates) != 1:
        raise InputError(
            f"Cannot determine which array in {path} contains the examples. Save them with "
            f"np.savez(path, x_train=images, y_train=labels). Received: keys={names}"
        )
    return candidates[0], labels_key


def load_arrays(path: Path, split: str, with_labels: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the examples of `split` and, if `with_labels`, their labels."""
    missing_labels_error = MissingLabelsError(
        f"{path} has no labels. Save them as np.savez(path, x_train=images, y_train=labels)."
    )
    try:
        if path.suffix.lower() == ".npy":
            _select_keys(["images"], split, path)
            if with_labels:
                raise missing_labels_error
            with path.open("rb") as file:
                return read_array(file, str(path)), None
        with zipfile.ZipFile(path) as archive:

            def read_member(key: str) -> np.ndarray:
                with archive.open(f"{key}.npy") as file:
                    return read_array(file, f"{key} in {path}")

            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            examples_key, labels_key = _select_keys(names, split, path)
            if with_labels and not labels_key:
                raise missing_labels_error
            examples = read_member(examples_key)
            return examples, read_member(labels_key) if with_labels and labels_key else None
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is corrupted, or is not a NumPy file ({error}).") from None
