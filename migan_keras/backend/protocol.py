"""The operations that Keras does not abstract, and that each backend module implements."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np

Tensor = Any
Pullback = Callable[[Any], tuple[list[Tensor], list[Tensor]]]


class Cluster(NamedTuple):
    """The devices that a distributed run uses."""

    replicas: int = 1
    processes: int = 1
    is_chief: bool = True


class Backend(Protocol):
    """Implemented by the modules `tensorflow_backend` and `jax_backend`."""

    def compute_vjp(
        self, function: Callable[..., tuple[Any, Any]], variables: Sequence[Any], inputs: Any
    ) -> tuple[Any, Any, Pullback]:
        """Runs `outputs, extras = function(*inputs)`, and returns both and the pullback.

        The pullback maps gradients of `outputs` to gradients of `variables` and of `inputs`.
        """

    def draw_normal(self, shape: Sequence[Any], key: Tensor) -> Tensor:
        """Returns standard normal values that depend only on `key`, a pair of integers."""

    def draw_uniform(self, shape: Sequence[Any], key: Tensor) -> Tensor:
        """Returns uniform values in 0..1 that depend only on `key`."""

    def compute_squared_norm(self, tensors: Sequence[Tensor]) -> Tensor:
        """Returns the sum of the squares of all values in `tensors`."""

    def get_replica(self) -> tuple[Tensor, int]:
        """Returns this replica's index and the number of replicas."""

    def sum_replicas(self, value: Tensor) -> Tensor:
        """Returns the sum of `value` over all replicas."""

    def max_replicas(self, value: Tensor) -> Tensor:
        """Returns the maximum of the scalar `value` over all replicas."""

    def update_if(
        self, condition: Tensor, update: Callable[[], None], variables: Sequence[Any]
    ) -> None:
        """Runs `update`, which assigns to `variables`, with no effect unless `condition`."""

    def list_output_keys(self, function: Callable[[], dict[str, Any]]) -> list[str]:
        """Returns the keys of `function()`, without compiling its operations."""

    def disable_tf32(self) -> AbstractContextManager[Any]:
        """Returns a scope whose float32 products keep 23 mantissa bits on a GPU; TF32 keeps 10."""

    def compile_inference(
        self,
        function: Callable[..., Tensor],
        variable_mapping: Sequence[tuple[Any, Any]],
        supports_jit: bool = True,
    ) -> Callable[..., np.ndarray]:
        """Compiles `function`, which then reads each pair's second variable for the first."""

    def configure_compiler(
        self, model: keras.Model, layers: Sequence[Any]
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Applies `jit_compile="auto"` to `model`. Returns a decorator for its weight updates."""

    def make_step_function(
        self, model: keras.Model, kind: str, make_default: Callable[..., Any]
    ) -> None:
        """Sets the model's `train_function` or `test_function` from its one-argument step method.

        Args:
            model: Has a `train_step(data)` and a `test_step(data)` that assign to variables.
            kind: `"train"` or `"test"`.
            make_default: Keras's own `make_train_function` or `make_test_function`.
        """

    def is_distributed(self, model: keras.Model) -> bool:
        """Returns whether a strategy or a distribution assigns `model` to its devices."""

    def copy_to_device(self, array: np.ndarray) -> Tensor:
        """Returns `array` as a tensor on the default device."""

    def compile_train_loop(self, model: keras.Model) -> Callable[..., Any]:
        """Returns `train(arrays, loops, *arguments)`, which acts as `train_function(*arguments)`.

        Each of `loops` is a matrix of indices into the device tensors `arrays`. One XLA program
        gathers the batch of each row, and runs `model.train_step` on it. `arrays` are arguments of
        that program, and not constants.
        """

    def skip_execution(self, step_count: int, *arguments: Any) -> Any:
        """Consumes the batches of one `train_function(*arguments)` call without training."""

    def create_epoch_dataset(self, stream: Any) -> Any:
        """Returns one epoch of a `BatchStream` in the form that `fit` reads fastest."""

    def distribute_over_devices(self) -> AbstractContextManager[Cluster]:
        """Returns a scope in which models are data-parallel over every device."""

    def start_profiler(self, directory: str) -> None:
        """Starts recording a trace for TensorBoard."""

    def stop_profiler(self) -> None:
        """Stops recording, and writes the trace."""
