"""The base class of losses, penalties and augmentations."""

import inspect
from typing import Any, Self

import keras


class Component:
    """A serializable part of the objective, with optional non-trainable state.

    The default `get_config` returns the constructor's arguments.

    Attributes:
        variables: The state that `add_variable` created. It is saved with the optimizers.
    """

    variables: list[Any]
    _arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        component = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        component._arguments = dict(zip(names, args, strict=False)) | kwargs
        component.variables = []
        return component

    def add_variable(
        self, shape: tuple[int, ...] = (), initializer: Any = "zeros", name: str | None = None
    ) -> Any:
        """Creates a float32 variable that the step may assign to.

        Args:
            shape: The variable's shape.
            initializer: A Keras initializer or its name.
            name: The variable's name.

        Returns:
            A non-trainable `keras.Variable`.
        """
        variable = keras.Variable(
            initializer, shape, "float32", trainable=False, autocast=False, name=name
        )
        self.variables.append(variable)
        return variable

    def get_config(self) -> dict[str, Any]:
        return dict(self._arguments)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{k: keras.saving.deserialize_keras_object(v) for k, v in config.items()})

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({arguments})"
