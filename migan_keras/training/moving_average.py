"""The exponential moving average (EMA) of the generator's and the encoder's weights."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

Tensor = Any


class MovingAverage:
    """Keeps an EMA of every float weight of `networks`, including batch-norm statistics.

    Args:
        networks: The generator and, for ALI, the encoder.
        momentum: The limit of the momentum, which starts at 0 and grows with the step.
        add_weight: The owning model's method, which creates and tracks the averages.
    """

    def __init__(
        self, networks: Sequence[Any], momentum: float, add_weight: Callable[..., Any]
    ) -> None:
        self._networks, self._momentum = networks, momentum
        self.averages = [
            add_weight(w.shape, "zeros", w.dtype, trainable=False, name=f"average_{index}")
            for index, w in enumerate(self._list_weights())
        ]

    def _list_weights(self) -> list[Any]:
        return [w for network in self._networks for w in network.weights if "float" in w.dtype]

    def update_averages(self, step: Tensor) -> None:
        step = ops.cast(step, "float32")
        momentum = ops.minimum(self._momentum, step / (step + 9))
        for average, weight in zip(self.averages, self._list_weights(), strict=True):
            average.assign(weight + momentum * (average - weight))

    def substitute_averages(self, variables: Sequence[Any]) -> list[Any]:
        """Returns `variables`, with its average in place of each one that has an average."""
        averages = dict(zip(map(id, self._list_weights()), self.averages, strict=True))
        return [averages.get(id(variable), variable) for variable in variables]
