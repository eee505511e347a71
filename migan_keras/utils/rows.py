"""Operations on the rows of a batch, where real and generated examples alternate."""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

Tensor = Any


def interleave_rows(real: Tensor, generated: Tensor) -> Tensor:
    """Alternates the rows. Unlike concatenation, this keeps each device's rows on that device."""
    pairs = ops.stack([real, generated], axis=1)
    return ops.reshape(pairs, (-1, *pairs.shape[2:]))


def deinterleave_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the real and the generated rows of a result of `interleave_rows`."""
    real, generated = ops.unstack(ops.reshape(rows, (-1, 2, *rows.shape[1:])), axis=1)
    return real, generated


def broadcast_rows(values: Tensor, reference: Tensor) -> Tensor:
    """Reshapes one value per row so that it broadcasts against `reference`."""
    return ops.reshape(values, (-1,) + (1,) * (len(reference.shape) - 1))


def concatenate_flattened(tensors: Sequence[Tensor]) -> Tensor:
    """Returns a matrix whose rows hold all values of the same row of `tensors`."""
    matrices = [
        x if len(x.shape) == 2 else ops.reshape(x, (-1, math.prod(x.shape[1:]))) for x in tensors
    ]
    return matrices[0] if len(matrices) == 1 else ops.concatenate(matrices, axis=1)
