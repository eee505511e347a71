"""A directory of numbered PNG files, with a subdirectory for each class of a conditional model."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from migan_keras.data.sources import label_file, splits
from migan_keras.data.sources.scanning import Directory
from migan_keras.data.spec import DataSpec, is_multispectral
from migan_keras.utils import files, plotting
from migan_keras.utils.console import create_progress_bar
from migan_keras.utils.errors import InputError

_SAMPLE_FILE_NAME = re.compile(r"\d{6,}\.png")
# Data sets number their images too, so a sample file is identified by its PNG "Software" field.
_SOFTWARE_NAME = "migan-keras"
# Distinguishes a class subdirectory from a nested output directory, which is not replaced.
_CLASS_FIELD = "Class index"
_LABEL_FILE_PREFIX = json.dumps({"software": _SOFTWARE_NAME})[:-1].encode()
# At 4 bytes per character, this fits the usual limit of 255 bytes.
_MAX_DIRECTORY_NAME_LENGTH = 60
_WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|(com|lpt)[\d¹²³]", re.IGNORECASE)


def create_directory_names(class_names: Sequence[str], indices: Iterable[int]) -> dict[int, str]:
    """Returns a portable directory name for each class in `indices`.

    If any name would be empty, reserved, repeated or read as a split, all are `class_INDEX`.
    """
    names = {}
    for index in indices:
        name = re.sub(r"[^\w -]", "_", unicodedata.normalize("NFC", class_names[index]))
        names[index] = name[:_MAX_DIRECTORY_NAME_LENGTH].strip(" _-")
    layout = splits.assign_splits([Directory((name,), name, ["0.png"]) for name in names.values()])
    is_usable = (
        all(name and not _WINDOWS_DEVICE_NAME.fullmatch(name) for name in names.values())
        and len({name.casefold() for name in names.values()}) == len(names)
        and all(member.split == "train" and not member.split_root for member in layout)
    )
    return names if is_usable else {index: f"class_{index}" for index in names}


def _list_numbered_files(directory: Path) -> list[Path]:
    return sorted(p for p in directory.glob("*.png") if _SAMPLE_FILE_NAME.fullmatch(p.name))


def _read_metadata(path: Path) -> dict[Any, Any]:
    try:
        with Image.open(path) as image:
            return image.info
    except UnidentifiedImageError:
        return {}


def _is_sample_file(path: Path, is_in_subdirectory: bool) -> bool:
    metadata = _read_metadata(path)
    has_class = _CLASS_FIELD in metadata
    return metadata.get("Software") == _SOFTWARE_NAME and (has_class or not is_in_subdirectory)


def _create_conflict_error(path: Path) -> InputError:
    return InputError(
        f"{path} is not marked as part of an earlier output to this directory, so it will not be "
        "overwritten. Choose another directory, or remove such files from this one."
    )


def _find_previous_files(directory: Path, subdirectory_names: set[str]) -> list[Path]:
    """Returns the earlier output's files. Raises if another file conflicts with the new output."""
    subdirectories = {path for path in directory.glob("[!.]*/") if not path.is_symlink()}
    destinations = {directory, *(directory / name for name in subdirectory_names)}
    previous_files = []
    for parent in sorted(subdirectories | destinations):
        for path in _list_numbered_files(parent):
            if _is_sample_file(path, parent != directory):
                previous_files.append(path)
            elif parent in destinations:
                raise _create_conflict_error(path)
    if (label_path := directory / label_file.FILE_NAME).is_file():
        with label_path.open("rb") as file:
            if file.read(len(_LABEL_FILE_PREFIX)) == _LABEL_FILE_PREFIX:
                previous_files.append(label_path)
            elif subdirectory_names:
                raise _create_conflict_error(label_path)
    return previous_files


def write_sample_files(
    directory: Path, samples: np.ndarray, labels: np.ndarray | None, spec: DataSpec
) -> None:
    """Writes one numbered PNG file per sample, and deletes the earlier output if that succeeds."""
    if spec.has_physical_units or is_multispectral(spec.shape):
        raise InputError(
            "PNG files cannot hold images in physical units or with more than 4 channels. Write "
            f"an .npz file, or a .png grid as a preview. Received: out={str(directory)!r}"
        )
    class_indices = [] if labels is None else np.unique(labels).tolist()
    names = create_directory_names(spec.class_names, class_indices) if class_indices else {}
    previous_files = _find_previous_files(directory, set(names.values()))
    with (
        files.stage_directory(directory, previous_files) as staging_directory,
        create_progress_bar() as bar,
    ):
        for name in names.values():
            (staging_directory / name).mkdir()
        entries = []
        for index in bar.track(range(len(samples)), description="Writing"):
            relative_path, metadata = f"{index:06}.png", PngImagePlugin.PngInfo()
            metadata.add_text("Software", _SOFTWARE_NAME)
            if labels is not None:
                relative_path = f"{names[labels[index]]}/{relative_path}"
                metadata.add_text(_CLASS_FIELD, str(labels[index]))
                entries.append((relative_path, spec.class_names[labels[index]]))
            image = plotting.convert_to_pil_image(spec.quantize(samples[index]))
            image.save(staging_directory / relative_path, pnginfo=metadata)
        if any(name != spec.class_names[index] for index, name in names.items()):
            document = json.dumps({"software": _SOFTWARE_NAME, "labels": entries})
            (staging_directory / label_file.FILE_NAME).write_text(document)
    for parent in {path.parent for path in previous_files} - {directory}:
        with contextlib.suppress(OSError):  # It is not empty.
            parent.rmdir()
