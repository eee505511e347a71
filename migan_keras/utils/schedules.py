"""Values that change over a training run."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from keras import ops
from pydantic import Field

Tensor = Any
_NonNegative = Annotated[float, Field(ge=0)]
Scheduled = _NonNegative | tuple[_NonNegative, _NonNegative]


def get_scheduled_value(value: float | Sequence[float], progress: Tensor) -> Tensor:
    """Returns a constant `value`, or interpolates a `(start, end)` pair along a half cosine.

    Args:
        value: A number, or a pair `(start, end)`.
        progress: The completed fraction of the schedule, from 0 to 1.
    """
    if not isinstance(value, Sequence):
        return value
    start, end = value
    return end + (start - end) * (1 + ops.cos(math.pi * progress)) / 2
