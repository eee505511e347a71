"""The cache directory, atomic writes and the validation of output paths."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

from migan_keras.utils.errors import InputError

PathLike = str | os.PathLike[str]


def get_cache_directory(kind: str) -> Path:
    """Creates and returns the subdirectory `kind` of `$MIGAN_CACHE` or of the user's cache."""
    cache_root = os.environ.get("MIGAN_CACHE") or platformdirs.user_cache_dir("migan-keras")
    directory = Path(cache_root, kind)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _create_temporary_name() -> str:
    return f".partial-{uuid.uuid4().hex[:8]}"


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path. If the block succeeds, it is synced and renamed to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(_create_temporary_name() + path.suffix)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def stage_directory(directory: Path, stale_files: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a staging directory, and moves its content into `directory` if the block succeeds.

    Files with the same relative path are replaced, `stale_files` are deleted, and all other files
    are kept. After an exception, the files in `directory` are unchanged.
    """
    is_update = directory.is_dir()
    # An existing directory may be a mount point, and a rename cannot cross file systems.
    staging_directory = (directory if is_update else directory.parent) / _create_temporary_name()
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
        if is_update:
            _merge_directory(staging_directory, directory, stale_files)
        else:
            staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _merge_directory(source: Path, destination: Path, stale_files: Iterable[Path]) -> None:
    """Moves the files of `source` into `destination`, and rolls back on any exception."""
    moves = {path: destination / path.relative_to(source) for path in sorted(source.rglob("*"))}
    previous_files = sorted(path for path in {*stale_files, *moves.values()} if path.is_file())
    # Not inside `source`: if the rollback fails too, the backups must outlive the cleanup.
    backup_directory = destination / f".backup-{uuid.uuid4().hex[:8]}"
    backups = {path: backup_directory / str(index) for index, path in enumerate(previous_files)}
    with contextlib.ExitStack() as rollback:
        backup_directory.mkdir()
        rollback.callback(backup_directory.rmdir)
        for old_path, new_path in (backups | moves).items():
            if old_path.is_dir():
                new_path.mkdir(exist_ok=True)
            else:
                rollback.callback(_undo_rename, old_path, new_path)
                old_path.rename(new_path)
        rollback.pop_all()
    shutil.rmtree(backup_directory)


def _undo_rename(old_path: Path, new_path: Path) -> None:
    if not old_path.exists():
        new_path.rename(old_path)


def write_text(path: Path, text: str) -> None:
    """Writes `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")


def remove_temporary_files(directory: Path) -> None:
    """Deletes the temporary files of interrupted writes. The caller must lock `directory`."""
    for temporary_path in directory.glob(".partial-*"):
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        else:
            temporary_path.unlink()


def validate_overwrite(path: PathLike, overwrite: bool) -> Path:
    """Returns `path`. Unless `overwrite`, raises if it is a file or a non-empty directory."""
    path = Path(path).expanduser()
    if not overwrite and path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
    return path


def has_trailing_separator(path: PathLike) -> bool:
    return os.fspath(path).endswith(("/", "\\"))


def validate_output_path(output_path: PathLike, overwrite: bool, is_directory: bool) -> Path:
    """Returns `output_path` as a `Path`, after checking its type and `validate_overwrite`."""
    path = Path(output_path).expanduser()
    if is_directory and path.is_file():
        raise InputError(
            f"{output_path} is a file, but the output is a directory. Choose another name."
        )
    if not is_directory and (path.is_dir() or has_trailing_separator(output_path)):
        raise InputError(
            f"{output_path} is a directory, but the output is a file. Choose another name."
        )
    return validate_overwrite(path, overwrite)
