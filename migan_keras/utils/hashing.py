"""Digests of examples, which identify data and assign held-out examples by content."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

_CHUNK_BYTES = 2**24
# 2^64 divided by the golden ratio: its multiples are evenly distributed modulo 2^64.
_DUPLICATE_STRIDE = np.uint64(0x9E3779B97F4A7C15)


def iterate_chunks(examples: Any) -> Iterator[np.ndarray]:
    """Yields consecutive slices of an array in memory or on disk, of at most 16 MiB each."""
    row_count = max(1, _CHUNK_BYTES // max(1, examples[:1].nbytes))
    return (examples[start : start + row_count] for start in range(0, len(examples), row_count))


def hash_examples(examples: Any) -> np.ndarray:
    """Returns a 64-bit digest of each example."""
    rows = (row for chunk in iterate_chunks(examples) for row in chunk + 0)  # -0.0 + 0 is 0.0.
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(b"".join(digests), "<i8")


def compute_fingerprint(hashes: np.ndarray, labels: np.ndarray | None = None) -> str:
    """Returns a digest of every example's hash and label, independent of the examples' order."""
    columns = [hashes]
    if labels is not None:
        classes, indices = np.unique(labels, return_inverse=True)
        digests = (hashlib.blake2b(ascii(str(name)).encode(), digest_size=8) for name in classes)
        columns.append(np.frombuffer(b"".join(d.digest() for d in digests), "<i8")[indices])
    return hashlib.sha256(np.stack(columns)[:, np.lexsort(columns)].tobytes()).hexdigest()


def split_by_content(examples: Any, held_out_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training and held-out indices. The examples with the lowest hashes are held out.

    Adding or removing one example therefore moves at most one other. Each duplicate of an example
    is assigned separately, so that a frequent value is never held out entirely.
    """
    hashes = hash_examples(examples).view(np.uint64)
    order = np.argsort(hashes, kind="stable")
    occurrences = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    order = order[np.argsort(hashes[order] + occurrences.astype(np.uint64) * _DUPLICATE_STRIDE)]
    return np.sort(order[held_out_count:]), np.sort(order[:held_out_count])
