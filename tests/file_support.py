"""Helpers for tests of failed writes."""

import contextlib
import resource
from pathlib import Path


def read_files(directory):
    """Returns the content of every file under `directory`, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Makes writes past `max_bytes` fail in the kernel, as they do on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
