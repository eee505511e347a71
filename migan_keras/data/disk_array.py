"""An array-like view of images in a file."""

import copy
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np


class DiskImageArray:
    """A subset of the uint8 images in a flat file, read on demand.

    Unlike a memory map, reads keep the resident memory independent of the file size. The open
    handle remains valid after the cache replaces the file.

    Args:
        path: The file of concatenated images.
        stored_shape: The shape of one stored image.
        indices: The index in the file of each image.
        channels: The number of leading channels to return.
        bit_depth: The bit depth that 16-bit samples were scaled with, if there were any.
        has_class_indices: Whether the source defines its own class indices, as TFDS does.
    """

    dtype = np.dtype(np.uint8)

    def __init__(
        self,
        path: Path,
        stored_shape: tuple[int, ...],
        indices: np.ndarray,
        channels: int,
        bit_depth: int | None = None,
        has_class_indices: bool = False,
    ) -> None:
        self.bit_depth, self.has_class_indices = bit_depth, has_class_indices
        self._file = _SharedFile(path)
        self._stored_shape, self._indices, self._channels = stored_shape, indices, channels

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._stored_shape[:2], self._channels)

    def __len__(self) -> int:
        return len(self._indices)

    def select_subset(self, indices: np.ndarray, channels: int | None = None) -> "DiskImageArray":
        """Returns a view of the images at `indices`, without reading them."""
        subset = copy.copy(self)
        subset._indices, subset._channels = self._indices[indices], channels or self._channels
        return subset

    def __getitem__(self, key: Any) -> np.ndarray:
        indices = np.asarray(self._indices[key])
        images = np.empty((indices.size, *self._stored_shape), np.uint8)
        with self._file.lock:
            for image, index in zip(images, indices.ravel().tolist(), strict=True):
                self._file.handle.seek(index * image.nbytes)
                self._file.handle.readinto(image.data)
        images = images.reshape(*indices.shape, *self._stored_shape)
        return np.ascontiguousarray(images[..., : self._channels])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


class _SharedFile:
    """A file handle and its lock. The handle is closed when the last view is collected."""

    def __init__(self, path: Path) -> None:
        self.handle, self.lock = path.open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self.handle.close)
