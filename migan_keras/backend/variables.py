"""Conditional assignment without a branch."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras import ops

Tensor = Any


def create_restore_point(variables: Sequence[Any]) -> Callable[[Tensor], None]:
    """Returns `restore_unless(condition)`, which gives `variables` their current values back."""
    previous_values = [ops.copy(variable) for variable in variables]

    def restore_unless(condition: Tensor) -> None:
        for variable, previous in zip(variables, previous_values, strict=True):
            variable.assign(ops.where(condition, variable.value, previous))

    return restore_unless


@contextlib.contextmanager
def restore_unless(condition: Tensor, variables: Sequence[Any]) -> Iterator[None]:
    """Undoes the block's assignments to `variables` if the scalar `condition` is false."""
    restore = create_restore_point(variables)
    yield
    restore(condition)
