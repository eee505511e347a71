"""Mixed precision as a property of training alone.

Layers change their dtype policy only while the training step is traced. Saved models therefore
stay float32, and sample and export identically on any machine.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import keras

from migan_keras.backend import device
from migan_keras.utils.errors import create_unknown_name_error

PRECISIONS = ("auto", "float32", "mixed_bfloat16", "mixed_float16")

# Below this many multiply-adds to generate a batch, casts cost more than they save.
_MIN_MIXED_PRECISION_MULTIPLY_ADDS = 2e8


def count_multiply_adds(network: keras.Model) -> int:
    """Counts per example, in the dense and convolutional layers of a functional network."""
    total = 0
    for layer in network.layers:
        if hasattr(layer, "kernel"):
            position_count = min(math.prod(t.shape[1:-1]) for t in (layer.input, layer.output))
            total += position_count * math.prod(layer.kernel.shape)
    return total


def resolve_policy(precision: str | None, generator: keras.Model, batch_size: int) -> str | None:
    """Returns the dtype policy to train float32 layers with, or `None` to keep theirs."""
    if precision is not None and precision not in PRECISIONS:
        raise create_unknown_name_error("precision", precision, PRECISIONS)
    if precision == "auto":
        is_small = (
            hasattr(generator, "inputs")
            and batch_size * count_multiply_adds(generator) < _MIN_MIXED_PRECISION_MULTIPLY_ADDS
        )
        return "mixed_bfloat16" if device.has_fast_bfloat16() and not is_small else None
    return None if precision == "float32" else precision


@contextlib.contextmanager
def override_dtype_policy(policy: str | None, layers: list[Any]) -> Iterator[None]:
    """Sets `policy` on those of `layers` that are float32, until the block ends."""
    changed = [layer for layer in layers if policy and layer.dtype_policy.name == "float32"]
    for layer in changed:
        layer.dtype_policy = policy
    try:
        yield
    finally:
        for layer in changed:
            layer.dtype_policy = "float32"
