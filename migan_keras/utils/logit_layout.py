"""How a discriminator's outputs are arranged in one tensor of logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

Tensor = Any


@dataclasses.dataclass(frozen=True)
class LogitLayout:
    """Describes logits of shape (rows, positions), whose positions are grouped into heads.

    A GAN has one head. ALI has a second, marginal head for x alone. Losses are summed over heads.
    Within a head, every output of the discriminator has the same weight, which its positions share.

    Args:
        output_sizes: For each head, the number of positions in each of its outputs.
        generator_head_count: The generator is trained against this many leading heads.
        has_shared_trunk: Whether another head also has a gradient with respect to the inputs.
    """

    output_sizes: Sequence[Sequence[int]] = ((1,),)
    generator_head_count: int = 1
    has_shared_trunk: bool = False

    def count_positions(self, head_count: int | None = None) -> int:
        """Returns the number of positions in the first `head_count` heads; by default, in all."""
        return sum(map(sum, self.output_sizes[:head_count]))

    @property
    def generator_position_count(self) -> int:
        return self.count_positions(self.generator_head_count)

    @property
    def has_scalar_heads(self) -> bool:
        return self.count_positions() == len(self.output_sizes)

    @property
    def head_weights(self) -> np.ndarray:
        """A matrix of shape (heads, positions). Each row averages the positions of one head."""
        weights = np.zeros((len(self.output_sizes), self.count_positions()), np.float32)
        for index, sizes in enumerate(self.output_sizes):
            positions = slice(self.count_positions(index), self.count_positions(index + 1))
            weights[index, positions] = 1 / len(sizes) / np.repeat(sizes, sizes)
        return weights

    def get_position_weights(self, position_count: int) -> np.ndarray:
        """Returns the weights of the first `position_count` positions."""
        return self.head_weights.sum(axis=0)[:position_count]

    def average_heads(self, values: Tensor) -> Tensor:
        """Reduces the last axis of `values` from positions to heads."""
        if self.has_scalar_heads:
            return values
        return ops.sum(ops.expand_dims(values, -2) * self.head_weights, axis=-1)

    def select_generator_positions(self, logits: Tensor) -> Tensor:
        """Returns the columns of `logits` that the generator is trained against."""
        count = self.generator_position_count
        return logits if count == logits.shape[1] else logits[:, :count]
