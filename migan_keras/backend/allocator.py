"""A setting of glibc's allocator, from which TensorFlow's CPU kernels take every tensor."""

import ctypes
import os
import platform

_M_TOP_PAD = -2
_TOP_PAD_BYTES = 2**24


def pad_heaps() -> None:
    """Keeps 16 MiB of each heap mapped, unless the environment configures the allocator.

    Otherwise each tensor from 128 KiB may get its own mapping, and every step pays for its page
    faults. The padding must be set before TensorFlow's threads create their heaps.
    """
    is_configured = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_configured:
        ctypes.CDLL(None).mallopt(_M_TOP_PAD, _TOP_PAD_BYTES)
