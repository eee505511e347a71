"""Reads and writes checkpoint files, and finds the latest model of a run directory."""

import functools
import json
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import keras

from migan_keras.utils import files, migrations
from migan_keras.utils.config import validate_format_version
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

PROGRESS_FORMAT_VERSION = 3
RUN_FORMAT_VERSION = 2

# Entries of a run directory.
RUN_RECORD, FINAL_MODEL, CHECKPOINT_DIRECTORY = "run.json", "model.keras", "checkpoints"
# Members of a `.keras` archive.
PROGRESS_MEMBER, CONFIG_MEMBER, WEIGHTS_MEMBER = "progress.json", "config.json", "model.weights.h5"


class SavedModel(NamedTuple):
    """A `.keras` file that training can resume from.

    Attributes:
        path: The file.
        seconds_trained: The training time up to this file.
        progress: The content of a checkpoint's `progress.json`; `None` for a run's final model.
    """

    path: Path
    seconds_trained: float
    progress: dict[str, Any] | None = None


@functools.cache
def _log_once(message: str) -> None:
    log_message(message)


def _save_archive(model: keras.Model, path: Path) -> None:
    """Calls `model.save`, or archives only the weights if the model has no serializable config."""
    try:
        json.dumps(keras.saving.serialize_keras_object(model))
    except (NotImplementedError, TypeError, OSError) as error:
        reason = str(error).strip().partition("\n")[0]
        _log_once(
            "Saving weights only, because the model's config is not serializable. Resuming and "
            f"load_weights work; from_preset needs get_config() on every component. Cause: {reason}"
        )
    else:
        model.save(path)
        return
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(path, "w") as archive:
        model.save_weights(Path(directory, WEIGHTS_MEMBER))
        archive.write(Path(directory, WEIGHTS_MEMBER), WEIGHTS_MEMBER)


def save_atomically(model: keras.Model, path: Path, members: dict[str, Any] | None = None) -> None:
    """Saves `model` so that `path` is always either the previous file or the complete new one.

    Args:
        model: The model to save.
        path: The `.keras` file.
        members: Values to add to the archive as JSON, by member name.
    """
    with files.write_atomically(path) as temporary_path:
        _save_archive(model, temporary_path)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            for name, value in (members or {}).items():
                archive.writestr(name, json.dumps(value))


def is_intact(path: Path) -> bool:
    """Returns whether `path` is a `.keras` archive whose members all pass their checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None and WEIGHTS_MEMBER in archive.namelist()
    except (zipfile.BadZipFile, EOFError, OSError, ValueError, NotImplementedError, zlib.error):
        return False


def read_json_member(path: Path, name: str) -> Any:
    """Returns the parsed member `name` of the archive at `path`, or `None` if it is absent."""
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(name)) if name in archive.namelist() else None


def get_checkpoint_path(directory: Path, step: int) -> Path:
    return directory / f"step-{step:010}.keras"


def list_checkpoints(directory: Path) -> list[Path]:
    """Returns the checkpoint files in `directory`, sorted by step."""
    return sorted(directory.glob("step-*.keras"))


def find_latest_checkpoint(directory: Path) -> SavedModel | None:
    """Returns the intact checkpoint with the highest step, or `None` if there is none."""
    for path in reversed(list_checkpoints(directory)):
        progress = read_json_member(path, PROGRESS_MEMBER) if is_intact(path) else None
        if progress is None:
            log_message(f"The checkpoint {path} is corrupted; trying the previous one.")
            continue
        version = validate_format_version(
            progress.get("format_version"), PROGRESS_FORMAT_VERSION, path
        )
        progress = migrations.upgrade_progress(progress) if version < 3 else progress
        return SavedModel(path, progress["seconds"], progress)
    return None


def read_run_record(run_directory: Path) -> dict[str, Any]:
    """Returns the content of `run.json` in the current format; empty if there is no such file."""
    path = run_directory / RUN_RECORD
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        version = record["format_version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is corrupted. Restore it, or start a new run from this run's model.keras or "
            "a checkpoint with --from."
        ) from None
    version = validate_format_version(version, RUN_FORMAT_VERSION, path)
    return migrations.upgrade_run_record(record) if version == 1 else record


def find_latest_model(run_directory: Path) -> SavedModel | None:
    """Returns a run's intact final model or checkpoint with the highest step, if it saved any."""
    record, candidates = read_run_record(run_directory), {}
    model_path = run_directory / FINAL_MODEL
    checkpoint_directory = run_directory / CHECKPOINT_DIRECTORY
    if checkpoint := find_latest_checkpoint(checkpoint_directory):
        candidates[int(checkpoint.path.stem.removeprefix("step-"))] = checkpoint
    if is_intact(model_path):
        candidates[record.get("steps", 0)] = SavedModel(model_path, record.get("seconds", 0.0))
    elif model_path.exists():
        log_message(f"{model_path} is corrupted; trying the checkpoints.")
    if not candidates and (model_path.exists() or list_checkpoints(checkpoint_directory)):
        raise InputError(
            f"Every checkpoint in {run_directory} is corrupted. Delete them, and model.keras, to "
            "restart."
        )
    return candidates[max(candidates)] if candidates else None
