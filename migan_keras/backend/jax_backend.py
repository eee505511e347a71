"""The `Backend` protocol on JAX. Steps assign to variables; a stateless scope collects them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import keras
import numpy as np

from migan_keras.backend import keras_internals
from migan_keras.backend.protocol import Cluster, Pullback
from migan_keras.backend.variables import restore_unless

Tensor = Any


def compute_vjp(
    function: Callable[..., tuple[Any, Any]], variables: Sequence[Any], inputs: Any
) -> tuple[Any, Any, Pullback]:
    outer_values = keras_internals.get_scope_values()

    def run_stateless(values: list[Tensor], inputs: list[Tensor]) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True):
            scope_values = keras_internals.get_scope_values()
            initial_values = outer_values | scope_values
            scope_values.update(initial_values)
            outputs, extras = function(*inputs)
        updates = {k: v for k, v in scope_values.items() if v is not initial_values.get(k)}
        return outputs, (extras, updates)

    values = [variable.value for variable in variables]
    outputs, pullback, (extras, updates) = jax.vjp(
        run_stateless, values, list(inputs), has_aux=True
    )
    outer_values.update(updates)
    return outputs, extras, pullback


def draw_normal(shape: Sequence[Any], key: Tensor) -> Tensor:
    return jax.random.normal(key.astype("uint32"), shape)


def draw_uniform(shape: Sequence[Any], key: Tensor) -> Tensor:
    return jax.random.uniform(key.astype("uint32"), shape)


def compute_squared_norm(tensors: Sequence[Tensor]) -> Tensor:
    return sum((jax.numpy.square(x).sum() for x in tensors), jax.numpy.zeros(()))


def get_replica() -> tuple[Tensor, int]:
    """JAX traces one program over the global batch, for any number of devices."""
    return 0, 1


def sum_replicas(value: Tensor) -> Tensor:
    return value


def max_replicas(value: Tensor) -> Tensor:
    return value


def update_if(condition: Tensor, update: Callable[[], None], variables: Sequence[Any]) -> None:
    """XLA fuses a select into the update, whereas a branch makes a GPU wait for the host."""
    with restore_unless(condition, variables):
        update()


def list_output_keys(function: Callable[[], dict[str, Any]]) -> list[str]:
    keys: list[str] = []
    jax.eval_shape(lambda: keys.extend(function()))
    return keys


def disable_tf32() -> contextlib.AbstractContextManager[Any]:
    return jax.default_matmul_precision("highest")


def compile_inference(
    function: Callable[..., Tensor],
    variable_mapping: Sequence[tuple[Any, Any]],
    supports_jit: bool = True,
) -> Callable[..., np.ndarray]:
    variables = [variable for variable, _ in variable_mapping]

    def run_stateless(values: list[Tensor], *arrays: Tensor) -> Tensor:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(*arrays)

    compiled = jax.jit(run_stateless) if supports_jit else run_stateless
    # One copy of a replicated variable is enough.
    return lambda *arrays: np.asarray(
        compiled([source.value.addressable_data(0) for _, source in variable_mapping], *arrays)
    )


def configure_compiler(
    model: keras.Model, layers: Sequence[Any]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Keras's own choice, XLA for the whole step, is the fastest."""
    return lambda function: function


def _create_stateless_step(model: keras.Model, kind: str) -> Callable[[Any, Any], Any]:
    """Returns the model's step method as a function from `(state, data)` to `(logs, state)`."""
    step = getattr(model, f"{kind}_step")

    def run_stateless(state: Any, data: Any) -> Any:
        groups = [model.trainable_variables, model.non_trainable_variables]
        groups += [model.optimizer.variables] if kind == "train" else []
        groups += [model.metrics_variables]
        pairs = zip(keras.tree.flatten(groups), keras.tree.flatten(state), strict=True)
        with keras.StatelessScope(list(pairs)) as scope:
            logs = step(data)
        return logs, tuple([scope.get_current_value(v) for v in group] for group in groups)

    return run_stateless


def make_step_function(model: keras.Model, kind: str, make_default: Callable[..., Any]) -> None:
    # Keras reads the step method once, and expects the signature `(state, data)`.
    vars(model)[f"{kind}_step"] = _create_stateless_step(model, kind)
    try:
        make_default(force=True)
    finally:
        del vars(model)[f"{kind}_step"]


def is_distributed(model: keras.Model) -> bool:
    return keras.distribution.distribution() is not None


def copy_to_device(array: np.ndarray) -> Tensor:
    return jax.device_put(array)


def compile_train_loop(model: keras.Model) -> Callable[..., Any]:
    # Loops of different lengths share one trace of the step.
    run_step = jax.jit(_create_stateless_step(model, "train"))

    @functools.partial(jax.jit, donate_argnums=0)
    def run_loop(state: Any, arrays: tuple[Tensor, ...], indices: Tensor) -> Any:
        def run_iteration(state: Any, rows: Tensor) -> Any:
            batch = tuple(jax.numpy.take(array, rows, axis=0, mode="clip") for array in arrays)
            logs, state = run_step(state, batch)
            return state, logs

        state, logs = jax.lax.scan(run_iteration, state, indices)
        return jax.tree.map(lambda values: values[-1], logs), state

    def run_loops(arrays: tuple[Tensor, ...], loops: Any, state: Any, iterator: Any) -> Any:
        for indices in loops:
            logs, state = run_loop(state, arrays, indices)
        return logs, state

    return run_loops


def skip_execution(step_count: int, *arguments: Any) -> Any:
    state, iterator = arguments
    next(iterator)
    return {}, state


def create_epoch_dataset(stream: Any) -> Any:
    return stream


@contextlib.contextmanager
def distribute_over_devices() -> Iterator[Cluster]:
    with keras.distribution.DataParallel().scope():
        yield Cluster(len(keras.distribution.list_devices()))


def start_profiler(directory: str) -> None:
    jax.profiler.start_trace(directory)


def stop_profiler() -> None:
    jax.profiler.stop_trace()
