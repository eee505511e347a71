"""Finds the image files under a directory, and reports those that are skipped."""

import collections
import functools
import mimetypes
import os
from pathlib import Path
from typing import NamedTuple

from migan_keras.data import images
from migan_keras.data.sources.cache import hash_key
from migan_keras.utils import files
from migan_keras.utils.console import log_message

_MAX_LISTED_FILES = 20
_METADATA_DIRECTORIES = ("__MACOSX", "@eaDir")
# Whether `mimetypes` knows these depends on the Python version and the operating system.
_IMAGE_SUFFIXES = {
    ".webp", ".avif", ".jfif", ".heic", ".heif", ".jxl", ".jp2", ".j2k", ".tga", ".psd", ".dcm",
    ".exr", ".hdr", ".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2",
}  # fmt: skip


class Directory(NamedTuple):
    """A directory, with the names of the image files directly in it."""

    parts: tuple[str, ...]  # Relative to the source.
    real_path: str
    file_names: list[str]

    def list_paths(self, start_depth: int = 0) -> list[str]:
        """Returns the files' paths, relative to the ancestor `parts[:start_depth]`."""
        prefix = "".join(f"{part}/" for part in self.parts[start_depth:])
        return [prefix + name for name in self.file_names]


class SkippedFile(NamedTuple):
    """A path relative to the source, and why it is not loaded."""

    path: str
    reason: str


@functools.lru_cache(maxsize=256)
def _is_image_suffix(suffix: str) -> bool:
    media_type = mimetypes.guess_type(f"x{suffix}")[0] or ""
    return media_type.startswith("image/") or suffix.lower() in _IMAGE_SUFFIXES


def _has_image_suffix(name: str) -> bool:
    # macOS stores the metadata of NAME in ._NAME.
    return _is_image_suffix(os.path.splitext(name)[1]) and not name.startswith("._")


def scan_directory(source: Path) -> tuple[list[Directory], list[SkippedFile]]:
    """Returns the visible directories under `source` in sorted preorder, and the skipped files."""
    directories: list[Directory] = []
    skipped: list[SkippedFile] = []

    def visit_directory(parts: tuple[str, ...], ancestors: tuple[str, ...], exclusion: str) -> None:
        path = os.path.join(source, *parts)
        real_path = os.path.realpath(path)
        if real_path in ancestors:
            return
        try:
            with os.scandir(path) as iterator:
                entries = {entry.name: entry for entry in iterator}
        except OSError as error:
            entries = {}
            reason = f"unreadable directory: {error.strerror}"
            skipped.append(SkippedFile("/".join(parts or ".") + "/", reason))
        if "run.json" in entries and ("recipe.toml" in entries or "checkpoints" in entries):
            exclusion = exclusion or "in a run directory"
        directory = Directory(parts, real_path, [])
        if not exclusion:
            directories.append(directory)
        for name, entry in sorted(entries.items()):
            is_hidden = name.startswith(".") or name in _METADATA_DIRECTORIES
            reason = exclusion or ("hidden" if is_hidden else "")
            # Unlike os.path's, DirEntry's tests raise for a link that cannot be followed.
            is_broken_link = entry.is_symlink() and not os.path.exists(entry)
            if not is_broken_link and entry.is_dir():
                if not (reason and entry.is_symlink()):
                    visit_directory((*parts, name), (*ancestors, real_path), reason)
            elif is_broken_link or reason or not entry.is_file():
                # A broken link with no suffix may refer to a directory of images.
                if _has_image_suffix(name) or (is_broken_link and not reason and "." not in name):
                    file_error = "broken symbolic link" if is_broken_link else "not a regular file"
                    skipped.append(SkippedFile("/".join((*parts, name)), reason or file_error))
            elif _has_image_suffix(name) or images.has_image_header(entry.path):
                directory.file_names.append(name)

    visit_directory((), (), "")
    return directories, skipped


def format_skipped_files(source: Path, skipped: list[SkippedFile]) -> str:
    """Returns one indented line per skipped file. A long list is truncated and saved in full."""
    lines = [f"{path} ({reason})" for path, reason in skipped]
    if len(lines) > _MAX_LISTED_FILES:
        list_path = files.get_cache_directory("skipped") / f"{hash_key(str(source.resolve()))}.txt"
        files.write_text(list_path, "\n".join(lines) + "\n")
        counts = collections.Counter(reason for _, reason in skipped[_MAX_LISTED_FILES:])
        lines[_MAX_LISTED_FILES:] = [
            *(f"and {count:,} more ({reason})" for reason, count in counts.most_common(5)),
            f"All {len(skipped):,} are listed in {list_path}",
        ]
    return "".join(f"\n  {line}" for line in lines)


def report_skipped_files(source: Path, skipped: list[SkippedFile]) -> None:
    if skipped:
        log_message(
            f"Skipped {len(skipped):,} path(s) in {source}:{format_skipped_files(source, skipped)}"
        )
