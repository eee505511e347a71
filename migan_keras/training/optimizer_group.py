"""One optimizer for each network, behind the single `model.optimizer` that Keras expects."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from migan_keras.backend import backend
from migan_keras.utils.errors import InputError

Tensor = Any


class OptimizerGroup(keras.optimizers.Optimizer):
    """Holds the optimizers `generator`, `discriminator` and, for ALI, `encoder`.

    Its `learning_rate` is the generator's. Setting it scales every learning rate by one factor, so
    `LearningRateScheduler` and `ReduceLROnPlateau` keep their ratios.

    Args:
        optimizers: The optimizer of each network, by name.
        weights: The trainable weights of each network, by name.
        list_objective_variables: Returns the state of the loss, penalties and augmentation, which
            is traced and saved with the optimizers' own.
    """

    def __init__(
        self,
        optimizers: dict[str, Any],
        weights: dict[str, list[Any]],
        list_objective_variables: Callable[[], list[Any]],
    ) -> None:
        super().__init__(learning_rate=lambda: 0.0, name="optimizer_group")
        self.names, self._list_objective_variables = tuple(optimizers), list_objective_variables
        if len(set(map(id, optimizers.values()))) < len(optimizers):
            raise InputError("Two networks were given the same optimizer. Create one for each.")
        for name, optimizer in optimizers.items():
            if optimizer.use_ema or isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
                raise InputError(
                    f"The model keeps its own EMA and loss scale. Give the {name} a plain "
                    "optimizer, without use_ema or LossScaleOptimizer."
                )
            optimizer.build(weights[name])
            setattr(self, name, optimizer)
        self.built = True

    @property
    def variables(self) -> list[Any]:
        variables = [v for name in self.names for v in getattr(self, name).variables]
        return variables + self._list_objective_variables()

    @property
    def iterations(self) -> Any:
        return self.generator.iterations

    @property
    def learning_rate(self) -> Any:
        return self.generator.learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float) -> None:
        previous = self.get_learning_rates()
        for name in self.names:
            ratio = previous[name] / previous["generator"] if previous["generator"] else 1.0
            getattr(self, name).learning_rate = float(learning_rate) * ratio

    def get_learning_rates(self) -> dict[str, float]:
        """Returns each network's current learning rate."""
        return {
            name: float(ops.convert_to_numpy(getattr(self, name).learning_rate))
            for name in self.names
        }

    def update_network(
        self, name: str, gradients: list[Tensor], weights: list[Any], is_finite: Any, factor: Any
    ) -> None:
        """Changes `weights` by `factor` times the optimizer's update.

        Unless `is_finite`, the weights and the optimizer's variables keep their values.
        """
        optimizer = getattr(self, name)

        def apply_update() -> None:
            previous_weights = [ops.copy(weight) for weight in weights]
            optimizer.apply(gradients, weights)
            for weight, previous in zip(weights, previous_weights, strict=True):
                weight.assign(previous + factor * (weight - previous))

        backend.update_if(is_finite, apply_update, [*weights, *optimizer.variables])

    def save_own_variables(self, store: Any) -> None:
        """Stores the objective's state. Each network's optimizer stores its own."""
        for index, variable in enumerate(self._list_objective_variables()):
            store[str(index)] = variable.numpy()

    def load_own_variables(self, store: Any) -> None:
        """Weights may be loaded under another objective, which then keeps its initial state."""
        variables = self._list_objective_variables()
        values = [store[str(index)][()] for index in range(len(store.keys()))] if variables else []
        if [value.shape for value in values] == [tuple(v.shape) for v in variables]:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value.astype(variable.dtype))
