"""What `fit` and `evaluate` do around Keras's own loops."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from migan_keras.backend import backend, device, keras_internals
from migan_keras.data import adapters, batches
from migan_keras.data.spec import DataSpec
from migan_keras.data.training_inputs import TrainingInputs
from migan_keras.models import device_batches, serialization
from migan_keras.models.input_pipeline import create_pipeline
from migan_keras.models.step_checks import DivergenceCheck, StreamPositionCallback
from migan_keras.training.metrics import LOSS_LOGS
from migan_keras.utils.errors import InputError

_VALUES_PER_EXECUTION = 2**20
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def _needs_every_batch(callback: Any) -> bool:
    if isinstance(callback, keras.callbacks.TensorBoard) and (
        callback.update_freq != "epoch"
        or callback.write_steps_per_second
        or keras_internals.is_profiling(callback)
    ):
        return True
    is_built_in = type(callback).__module__.startswith(("keras.", "migan_keras."))
    has_batch_hook = any(
        getattr(type(callback), hook) is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )
    return (
        getattr(callback, "save_freq", "epoch") != "epoch"
        or any(hook in vars(callback) for hook in _BATCH_HOOKS)
        or (has_batch_hook and not is_built_in)
    )


def select_steps_per_execution(batch_size: int, spec: DataSpec, callbacks: list[Any]) -> int:
    """Returns enough steps to amortise Python's overhead, unless a callback needs every batch."""
    if any(map(_needs_every_batch, callbacks)):
        return 1
    if device.has_accelerator():
        return 32
    if spec.is_image and not device.ON_TENSORFLOW:
        return 1  # XLA's CPU convolutions are much slower inside a loop.
    return int(np.clip(_VALUES_PER_EXECUTION // (batch_size * math.prod(spec.shape)), 1, 128))


@contextlib.contextmanager
def _override_steps_per_execution(model: Any, step_count: int) -> Iterator[None]:
    """Sets `steps_per_execution` for one call, and caches the traced functions for the next."""

    def switch_functions(count: int) -> None:
        cache = model.compiled_function_cache
        cache[f"steps {model.steps_per_execution}"] = model.train_function, model.test_function
        model.train_function, model.test_function = cache.get(f"steps {count}", (None, None))
        model.steps_per_execution = count

    previous_count = model.steps_per_execution
    switch_functions(step_count)
    try:
        yield
    finally:
        switch_functions(previous_count)


def _prepare_callbacks(
    model: Any, callbacks: list[Any], inputs: TrainingInputs, validation: Any, batch_size: int
) -> list[Any]:
    """Passes the data to callbacks that take it. Those that add logs run before the others."""
    select_inputs = create_pipeline(model).select_network_inputs
    for callback in callbacks:
        if hasattr(callback, "set_inputs"):
            callback.set_inputs(inputs)
        if hasattr(callback, "set_data"):
            callback.set_model(model)
            callback.set_data(select_inputs(inputs.train), select_inputs(validation), batch_size)
    return sorted(callbacks, key=lambda callback: not getattr(callback, "adds_logs", False))


def skip_to_position(model: Any, epoch: int, step_count: int) -> None:
    """Makes the starting `fit` resume `step_count` steps into `epoch`."""
    keras_internals.set_initial_epoch(model, epoch)
    model.steps_to_skip = step_count
    if not step_count:
        return
    if step_count % model.steps_per_execution:
        raise InputError(
            "The checkpoint was saved with another steps_per_execution. Resume with the same "
            "callbacks and compile settings, or with steps_per_execution=1."
        )
    train_function = model.train_function

    def skip_execution(*arguments: Any) -> Any:
        model.steps_to_skip -= model.steps_per_execution
        model.device_batches = None
        model.train_function = skip_execution if model.steps_to_skip else train_function
        return backend.skip_execution(model.steps_per_execution, *arguments)

    model.train_function = skip_execution


def _reset_position(model: Any) -> None:
    if model.steps_to_skip:
        model.train_function = None
    model.steps_to_skip = 0
    keras_internals.set_initial_epoch(model, None)


def run_fit(
    model: Any,
    keras_fit: Callable[..., keras.callbacks.History],
    x: Any,
    y: Any,
    *,
    batch_size: int | None,
    epochs: int,
    callbacks: Any,
    validation_split: float,
    validation_data: Any,
    shuffle: bool,
    initial_epoch: int,
    steps_per_epoch: int | None,
    **kwargs: Any,
) -> keras.callbacks.History:
    """Validates the arguments of `model.fit`, converts its data, and calls `keras_fit`."""
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size must be at least 1. Received: {batch_size=}")
    is_single_pass, is_loaded = adapters.is_single_pass(x), adapters.is_loaded_dataset(x)
    if is_single_pass and steps_per_epoch is None and epochs - initial_epoch > 1:
        raise InputError(
            f"A generator cannot restart, so it has no batches for epochs={epochs}. Make it "
            "endless and pass steps_per_epoch, or pass a PyDataset or a tf.data.Dataset."
        )
    callbacks = keras.tree.flatten(callbacks or [])
    is_first_fit = model.step == 0 or model.lacks_statistics
    pipeline = create_pipeline(model)
    inputs = pipeline.create_training_inputs(
        x,
        y,
        validation_split=validation_split if validation_data is None else 0.0,
        shuffle=shuffle,
        steps_per_epoch=steps_per_epoch,
        epochs=epochs,
        check_range=not is_first_fit,
        with_identity=any(hasattr(callback, "set_inputs") for callback in callbacks),
    )
    if is_first_fit:
        model.adapt_data_spec(inputs.summary)
    batch_size = batch_size or (x.batch_size if is_loaded else 0) or model.batch_size
    if validation_data is None:
        validation_data = inputs.validation
    else:
        if kwargs.get("validation_steps") is None:
            validation_data = batches.require_finite(validation_data, "Pass validation_steps.")
        arrays = adapters.unpack_batch(validation_data)
        validation_data = pipeline.validate_inputs(*arrays, "validation_data")
    callbacks = _prepare_callbacks(model, callbacks, inputs, validation_data, batch_size)
    source_name = x.source_name if is_loaded else None
    model.recipe_text = serialization.replace_source(model.recipe_text, source_name)
    if isinstance(validation_data, tuple):
        size = kwargs.pop("validation_batch_size", None) or adapters.EVALUATION_BATCH_SIZE
        validation_data = adapters.create_sequential_dataset(validation_data, size)
    data, stream = inputs.train, None
    if isinstance(data, tuple):
        stream = pipeline.create_stream(data, batch_size, steps_per_epoch, shuffle)
        stream.seek(int(model.training_state.seed.numpy()), model.step)
        data, steps_per_epoch = backend.create_epoch_dataset(stream), None

    with contextlib.ExitStack() as stack:
        if model.compile_settings.steps_per_execution == "auto":
            count = select_steps_per_execution(batch_size, model.data_spec, callbacks)
            count = math.gcd(count, steps_per_epoch or count)
            stack.enter_context(_override_steps_per_execution(model, count))
        # Keras does not notify callbacks of an exception, and some hold resources.
        for callback in callbacks:
            if isinstance(callback, contextlib.AbstractContextManager):
                stack.enter_context(callback)
        stack.callback(_reset_position, model)
        checks = [StreamPositionCallback(stream, is_single_pass), DivergenceCheck()]
        if stream is not None and device_batches.can_keep_on_device(model, stream):
            # It runs last, so that a `train_on_batch` in another callback reads its own batch.
            callbacks.append(stack.enter_context(device_batches.DeviceBatchCallback(model, stream)))
        return keras_fit(
            data,
            epochs=epochs,
            callbacks=[*checks, *callbacks],
            validation_data=validation_data,
            shuffle=shuffle and isinstance(x, keras.utils.PyDataset) and stream is None,
            initial_epoch=initial_epoch,
            steps_per_epoch=steps_per_epoch,
            **kwargs,
        )


def run_evaluate(
    model: Any,
    keras_evaluate: Callable[..., dict[str, float]],
    x: Any,
    y: Any,
    batch_size: int | None,
    return_dict: bool = False,
    **kwargs: Any,
) -> Any:
    """Validates the data of `model.evaluate`, and calls `keras_evaluate`."""
    with contextlib.ExitStack() as stack:
        if not keras_internals.is_validation_call(kwargs):
            if kwargs.get("steps") is None:
                x = batches.require_finite(x, "Pass steps.")
            x = create_pipeline(model).validate_inputs(x, y)
            if isinstance(x, tuple):
                size = batch_size or adapters.EVALUATION_BATCH_SIZE
                x = adapters.create_sequential_dataset(x, size)
        elif model.compile_settings.steps_per_execution == "auto":
            # Keras rounds `validation_steps` up to a multiple of `steps_per_execution`.
            stack.enter_context(_override_steps_per_execution(model, 1))
            keras_internals.set_validation_steps_per_execution(model, 1)
        logs = keras_evaluate(x, return_dict=True, **kwargs)
    return logs if return_dict else flatten_logs(model, logs)


def flatten_logs(model: Any, logs: dict[str, float]) -> float | list[float]:
    """Returns the values of `model.metrics_names`, followed by any other metrics."""
    names = [name for name in model.metrics_names if name in logs]
    names += sorted(set(logs) - {*names, *LOSS_LOGS})
    return logs[names[0]] if len(names) == 1 else [logs[name] for name in names]
