"""Image files, decoded in parallel into a cache that detects changed files."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from migan_keras.data import images
from migan_keras.data.disk_array import DiskImageArray
from migan_keras.data.sources.cache import PixelCache, lock_cache
from migan_keras.utils.console import create_progress_bar

_KEY_VERSION = 1
_FILES_PER_TASK = 32


class CacheEntry(NamedTuple):
    """The result of decoding one file. Both bit depths are 0 unless it has 16-bit samples."""

    row: int
    error: str = ""
    is_color: bool = False
    required_bit_depth: int = 0  # The smallest depth that fits this file's samples.
    applied_bit_depth: int = 0  # The depth that its row was scaled with.


def _compute_file_key(root: Path, name: str) -> str:
    """Returns a key that changes whenever the file is modified."""
    try:
        status = os.stat(os.path.join(root, name))
    except OSError as error:
        return f"{name}/{error.errno}"
    return f"{name}/{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def decode_files(
    root: Path, names: list[str], shape: tuple[int, int, int], crop: float, bit_depth: int = 0
) -> tuple[DiskImageArray, list[CacheEntry]]:
    """Returns a row and an entry for each of `names`, decoding only the files that are not cached.

    16-bit files are scaled with `bit_depth`. If it is 0, each may have any depth that fits it.
    """
    file_keys = [_compute_file_key(root, name) for name in names]
    with lock_cache("images", _KEY_VERSION, str(root.resolve()), shape, crop) as cache:
        cached = {file_key: CacheEntry(*fields) for file_key, fields in cache.metadata.items()}
        if bit_depth:
            cached = {
                file_key: entry
                for file_key, entry in cached.items()
                if entry.applied_bit_depth in (0, bit_depth)
            }
        if not all(file_key in cached for file_key in file_keys):
            sources = [
                cached.get(file_key) or root / name
                for file_key, name in zip(file_keys, names, strict=True)
            ]
            cached = {}
            _write_generation(cache, cached, file_keys, sources, shape, crop, bit_depth)
        entries = [cached[file_key] for file_key in file_keys]
        indices = np.array([entry.row for entry in entries])
        examples = DiskImageArray(cache.pixels_path, shape, indices, shape[2], bit_depth or None)
        return examples, entries


def _write_generation(
    cache: PixelCache,
    entries: dict[str, CacheEntry],
    file_keys: list[str],
    sources: list[CacheEntry | Path],
    shape: tuple[int, int, int],
    crop: float,
    bit_depth: int,
) -> None:
    """Fills `entries` and the cache, copying each `CacheEntry`'s row and decoding each `Path`."""
    if cache.metadata:
        previous_rows = DiskImageArray(
            cache.pixels_path, shape, np.arange(len(cache.metadata)), shape[2]
        )

    def decode_row(row: int) -> tuple[np.ndarray, CacheEntry]:
        # Starting from the largest depth so far avoids decoding most darker files twice.
        nonlocal bit_depth
        source, min_bit_depth = sources[row], bit_depth
        if isinstance(source, CacheEntry):
            return previous_rows[source.row], source._replace(row=row)
        try:
            pixels, required = images.read_image(source, shape[:2], shape[2], crop, min_bit_depth)
        except images.DECODING_ERRORS as error:
            reason = "not in a known format" if "cannot identify" in str(error) else str(error)
            return np.zeros(shape, np.uint8), CacheEntry(row, reason or type(error).__name__)
        bit_depth = max(bit_depth, required)
        is_color = bool((pixels != pixels[..., :1]).any())
        applied = max(required, min_bit_depth) if required else 0
        return pixels, CacheEntry(row, "", is_color, required, applied)

    with cache.write_generation(entries) as file:
        for pixels, entry in _map_in_parallel(decode_row, len(sources)):
            file.write(pixels.tobytes())
            entries[file_keys[entry.row]] = entry


def _map_in_parallel(
    decode_row: Callable[[int], tuple[np.ndarray, CacheEntry]], row_count: int
) -> Iterator[tuple[np.ndarray, CacheEntry]]:
    """Yields `decode_row` of every row in order, with a bounded number of results in memory."""
    worker_count = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(worker_count) as pool, create_progress_bar() as progress_bar:
        chunk_size = worker_count * _FILES_PER_TASK * 4
        starts = range(0, row_count, chunk_size)
        for start in progress_bar.track(starts, description=f"Decoding {row_count:,} files"):
            rows = np.arange(start, min(start + chunk_size, row_count))
            tasks = np.array_split(rows, worker_count * 4)
            for results in pool.map(lambda task: list(map(decode_row, task.tolist())), tasks):
                yield from results
