"""Training from arrays on an accelerator: the compiled loop gathers its batches by index."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from migan_keras.backend import backend, device
from migan_keras.data.batch_stream import BatchStream

MAX_DEVICE_BYTES = 2**30


@dataclasses.dataclass
class DeviceBatches:
    """The device arrays, and one row of example indices for each step of an execution."""

    arrays: tuple[Any, ...]
    indices: np.ndarray


def can_keep_on_device(model: Any, stream: BatchStream) -> bool:
    """Returns whether `stream` is in memory, fits the limit, and feeds XLA on one accelerator."""
    return (
        device.prefers_device_data()
        and model.jit_compile
        and not (model.run_eagerly or backend.is_distributed(model))
        and all(type(array) is np.ndarray for array in stream.arrays)
        and sum(array.nbytes for array in stream.arrays) <= MAX_DEVICE_BYTES
    )


class DeviceBatchCallback(keras.callbacks.Callback):
    """Copies the arrays of `stream` to the device, and sets the indices of each execution.

    Keras's own iterator over `stream` only counts the steps: nothing reads batches from it.
    """

    def __init__(self, model: Any, stream: BatchStream) -> None:
        super().__init__()
        # On JAX, each read of `self.model` would copy the training state back to the variables.
        self._target_model, self._stream = model, stream
        self._arrays = tuple(map(backend.copy_to_device, stream.arrays))

    def __enter__(self) -> "DeviceBatchCallback":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._arrays, self._target_model.device_batches = (), None

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step_count = min(self._target_model.steps_per_execution, len(self._stream) - batch)
        indices = self._stream.compute_indices(batch, step_count)
        self._target_model.device_batches = DeviceBatches(self._arrays, indices)


def create_train_function(model: Any) -> Callable[..., Any]:
    """Wraps `model.train_function`, to train on `model.device_batches` when they are set."""
    train_on_iterator, train_on_indices = model.train_function, backend.compile_train_loop(model)

    def run_execution(*arguments: Any) -> Any:
        batches = model.device_batches
        if batches is None:
            return train_on_iterator(*arguments)
        model.device_batches = None
        # XLA compiles a loop for each length, so an epoch's remainder runs one step at a time.
        is_full = len(batches.indices) == model.steps_per_execution
        loops = [batches.indices] if is_full else list(batches.indices[:, None])
        return train_on_indices(batches.arrays, loops, *arguments)

    return run_execution
