"""Decoded pixels on disk, in generations, so that a file that may be open is never replaced."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from migan_keras.utils import files

_LOCK_NAME, _MANIFEST_NAME = "lock", "manifest.json"


class PixelCache:
    """A directory with a manifest and the pixel file that it refers to. Use `lock_cache`.

    Attributes:
        pixels_path: The current generation's pixel file.
        metadata: The generation's JSON metadata. Empty if there is no complete generation.
    """

    def __init__(self, directory: Path) -> None:
        self._manifest_path = directory / _MANIFEST_NAME
        self.pixels_path = directory / "missing"
        self.metadata: dict[str, Any] = {}
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            manifest = json.loads(self._manifest_path.read_bytes())
            if (directory / manifest["file_name"]).stat().st_size == manifest["byte_count"]:
                self.pixels_path = directory / manifest["file_name"]
                self.metadata = manifest["metadata"]

    @contextlib.contextmanager
    def write_generation(self, metadata: dict[str, Any]) -> Iterator[IO[bytes]]:
        """Yields a new pixel file. On exit it becomes current, and `metadata` is stored."""
        path = self.pixels_path.with_name(f"pixels-{uuid.uuid4().hex}")
        with files.write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            yield file
        manifest = {"file_name": path.name, "byte_count": path.stat().st_size, "metadata": metadata}
        files.write_text(self._manifest_path, json.dumps(manifest))
        self.pixels_path, self.metadata = path, metadata

    def remove_stale_files(self) -> None:
        """Deletes earlier generations and the temporary files of interrupted writes."""
        for path in self._manifest_path.parent.iterdir():
            if path.name not in (_LOCK_NAME, _MANIFEST_NAME, self.pixels_path.name):
                # Windows cannot delete an open file. The first load after it is closed does.
                with contextlib.suppress(PermissionError):
                    path.unlink()


def hash_key(*key: Any) -> str:
    """Returns a file name that identifies `key`."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


@contextlib.contextmanager
def lock_cache(kind: str, *key: Any) -> Iterator[PixelCache]:
    """Yields the cache for `key`, locked against other processes."""
    directory = files.get_cache_directory(kind) / hash_key(*key)
    directory.mkdir(exist_ok=True)
    with FileLock(directory / _LOCK_NAME):
        cache = PixelCache(directory)
        cache.remove_stale_files()
        yield cache
        cache.remove_stale_files()
