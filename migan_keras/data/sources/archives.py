"""Extracts a zip archive into the cache, from where it is loaded as a directory."""

import lzma
import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from migan_keras.data.sources.cache import hash_key
from migan_keras.utils import files
from migan_keras.utils.console import create_progress_bar
from migan_keras.utils.errors import InputError

MAX_MEMBER_COUNT = 1_000_000
MAX_EXTRACTED_BYTES = 64 * 2**30
# Images hardly compress, so a large archive with a higher ratio is a decompression bomb.
MAX_COMPRESSION_RATIO, _MIN_RATIO_CHECK_BYTES = 100, 2**30

_ENCRYPTION_FLAG = 0x1
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)


def _validate_members(path: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    """Checks the declared sizes, which `zipfile` never reads beyond, before any is extracted."""
    advice = "Extract it yourself, and pass the directory."
    if len(members) > MAX_MEMBER_COUNT:
        raise InputError(
            f"{path} has {len(members):,} members, over the limit of {MAX_MEMBER_COUNT:,}. {advice}"
        )
    byte_count = sum(member.file_size for member in members)
    ratio_limit = max(_MIN_RATIO_CHECK_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    for limit, description in (
        (MAX_EXTRACTED_BYTES, f"the limit of {MAX_EXTRACTED_BYTES / 2**30:g} GiB"),
        (ratio_limit, f"the limit of {MAX_COMPRESSION_RATIO} times its size"),
        (free_bytes, "the free space of the cache, which MIGAN_CACHE relocates"),
    ):
        if byte_count > limit:
            raise InputError(
                f"{path} expands to {byte_count / 2**30:,.1f} GiB, over {description}. {advice}"
            )
    for member in members:
        if member.flag_bits & _ENCRYPTION_FLAG:
            raise InputError(f"{path} is encrypted. {advice}")
        if ".." in PureWindowsPath(member.filename).parts:
            raise InputError(
                f"{path} has a member outside its root. Received: name={member.filename!r}"
            )


def _extract_members(path: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive, create_progress_bar() as progress_bar:
            members = archive.infolist()
            _validate_members(path, members, shutil.disk_usage(directory.parent).free)
            directory.mkdir()
            for member in progress_bar.track(members, description="Extracting"):
                member.filename = member.filename.replace("\\", "/")  # From Windows tools.
                archive.extract(member, directory)
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is corrupted, or is not a zip archive ({error}).") from None


def extract_archive(path: Path) -> Path:
    """Returns a directory with the content of `path`. It is extracted again only if it changes."""
    root = files.get_cache_directory("archives") / hash_key(str(path.resolve()))
    root.mkdir(exist_ok=True)
    directory, version_path, status = root / path.name, root / "version", path.stat()
    version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with FileLock(root / "lock"):
        if not (
            directory.exists() and version_path.exists() and version_path.read_text() == version
        ):
            version_path.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            _extract_members(path, directory)
            files.write_text(version_path, version)
    return directory
