"""The `Backend` protocol on TensorFlow."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from migan_keras.backend import allocator, device
from migan_keras.backend.protocol import Cluster, Pullback
from migan_keras.backend.variables import restore_unless

Tensor = Any

allocator.pad_heaps()


def compute_vjp(
    function: Callable[..., tuple[Any, Any]], variables: Sequence[Any], inputs: Any
) -> tuple[Any, Any, Pullback]:
    sources = ([variable.value for variable in variables], list(inputs))
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs, extras = function(*inputs)

    def pull_back(cotangents: Any) -> tuple[list[Tensor], list[Tensor]]:
        gradients = tape.gradient(outputs, sources, cotangents, tf.UnconnectedGradients.ZERO)
        return tf.nest.map_structure(tf.convert_to_tensor, gradients)

    return outputs, extras, pull_back


def draw_normal(shape: Sequence[Any], key: Tensor) -> Tensor:
    return tf.random.stateless_normal(shape, key, alg="philox")


def draw_uniform(shape: Sequence[Any], key: Tensor) -> Tensor:
    return tf.random.stateless_uniform(shape, key, alg="philox")


def compute_squared_norm(tensors: Sequence[Tensor]) -> Tensor:
    """One operation per tensor, since their number bounds the speed of a small step."""
    return 2 * tf.add_n([tf.zeros(()), *map(tf.nn.l2_loss, tensors)])


def get_replica() -> tuple[Tensor, int]:
    context = tf.distribute.get_replica_context()
    if context is None:  # In a strategy's scope, but outside a step.
        return 0, 1
    return context.replica_id_in_sync_group, context.num_replicas_in_sync


def sum_replicas(value: Tensor) -> Tensor:
    if get_replica()[1] == 1:
        return value
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


def max_replicas(value: Tensor) -> Tensor:
    index, count = get_replica()
    if count == 1:
        return value
    return tf.reduce_max(sum_replicas(tf.where(tf.range(count) == index, value, 0.0)))


def update_if(condition: Tensor, update: Callable[[], None], variables: Sequence[Any]) -> None:
    """Uses selects under XLA, which fuses them, and under a strategy, which forbids branches."""
    if device.is_tracing_xla() or tf.distribute.has_strategy():
        with restore_unless(condition, variables):
            update()
        return
    # This executor type keeps one `If` operation. TensorFlow would otherwise lower it to a
    # `Switch` for every variable, which slows a small step.
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        tf.cond(condition, update, lambda: None)


def list_output_keys(function: Callable[[], dict[str, Any]]) -> list[str]:
    return list(function())


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """TensorFlow reads the setting when it compiles and runs a function, not when it traces one."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


def compile_inference(
    function: Callable[..., Tensor],
    variable_mapping: Sequence[tuple[Any, Any]],
    supports_jit: bool = True,
) -> Callable[..., np.ndarray]:
    @tf.function(autograph=False, jit_compile=supports_jit and device.prefers_xla_inference())
    def run_stateless(*arrays: Tensor) -> Tensor:
        with keras.StatelessScope(variable_mapping):
            return function(*arrays)

    concrete_functions: dict[Any, Any] = {}

    def run_inference(*arrays: np.ndarray) -> np.ndarray:
        key = tuple((array.shape[1:], array.dtype) for array in arrays)
        if key not in concrete_functions:
            specs = (tf.TensorSpec((None, *shape), dtype) for shape, dtype in key)
            concrete_functions[key] = run_stateless.get_concrete_function(*specs)
        return concrete_functions[key](*map(tf.constant, arrays)).numpy()

    return run_inference


def configure_compiler(
    model: keras.Model, layers: Sequence[Any]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """On a CPU, oneDNN runs the convolutions and XLA the updates; without oneDNN, XLA runs all."""
    is_single_cpu = model.distribute_strategy.num_replicas_in_sync == 1
    is_single_cpu &= not device.has_accelerator()
    supports_jit = not model.run_eagerly and all(layer.supports_jit for layer in layers)
    kernels = (getattr(layer, "kernel", np.empty(0)) for layer in layers)
    if is_single_cpu and supports_jit and any(len(kernel.shape) > 2 for kernel in kernels):
        model.jit_compile = not device.has_onednn()
        if device.has_onednn():
            return functools.partial(tf.function, autograph=False, jit_compile=True)
    return lambda function: function


def make_step_function(model: keras.Model, kind: str, make_default: Callable[..., Any]) -> None:
    strategy, step = model.distribute_strategy, getattr(model, f"{kind}_step")
    if strategy.num_replicas_in_sync == 1 and not model.jit_compile:
        make_default(force=True)
        return

    # Keras's in-graph loop fails under a strategy, and halves the speed of an XLA step.
    @tf.function(autograph=False, jit_compile=model.jit_compile)
    def run_step(data: Any) -> Any:
        # Every replica has the same logs.
        return strategy.experimental_local_results(strategy.run(step, (data,)))[0]

    def run_execution(iterator: Any) -> Any:
        logs = run_step(next(iterator))
        for data in itertools.islice(iterator, model.steps_per_execution - 1):
            logs = run_step(data)
        return logs

    setattr(model, f"{kind}_function", run_execution)


def is_distributed(model: keras.Model) -> bool:
    return tf.distribute.has_strategy() or model.distribute_strategy != tf.distribute.get_strategy()


def copy_to_device(array: np.ndarray) -> Tensor:
    """`tf.constant` alone stays on the host, and would be copied in every call."""
    return tf.identity(tf.constant(array))


def compile_train_loop(model: keras.Model) -> Callable[..., Any]:
    step = model.train_step

    @tf.function(autograph=False, jit_compile=True)
    def run_step(arrays: tuple[Tensor, ...], rows: Tensor) -> Any:
        batch = tuple(tf.gather(array, rows) for array in arrays)
        return model.distribute_strategy.run(step, (batch,))

    @tf.function(autograph=False, jit_compile=True)
    def run_loop(arrays: tuple[Tensor, ...], indices: Tensor) -> Any:
        outputs = run_step.get_concrete_function(arrays, indices[0]).structured_outputs
        initial_logs = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), outputs)
        return tf.while_loop(
            lambda index, logs: index < indices.shape[0],
            lambda index, logs: (index + 1, run_step(arrays, tf.gather(indices, index))),
            (0, initial_logs),
        )[1]

    def run_loops(arrays: tuple[Tensor, ...], loops: Any, iterator: Any) -> Any:
        for indices in loops:
            logs = run_loop(arrays, tf.constant(indices))
        return logs

    return run_loops


def skip_execution(step_count: int, *arguments: Any) -> Any:
    (iterator,) = arguments
    for _ in range(step_count):
        iterator.get_next_as_optional()
    return {}


def create_epoch_dataset(stream: Any) -> Any:
    """The generator yields many batches at a time, which keeps Python's overhead small."""
    signature = tf.nest.map_structure(
        lambda array: tf.TensorSpec((None, *array.shape), array.dtype), stream[0]
    )
    options = tf.data.Options()
    # There is nothing to tune, and each epoch would wait for the autotuner's sleep interval.
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    chunks = tf.data.Dataset.from_generator(stream.iterate_chunks, output_signature=signature)
    # A CPU has no idle cores to prefetch on, and TensorFlow warns about a long-buffered chunk.
    batches = (chunks.prefetch(1) if device.has_accelerator() else chunks).unbatch()
    return batches.apply(tf.data.experimental.assert_cardinality(len(stream))).with_options(options)


@contextlib.contextmanager
def distribute_over_devices() -> Iterator[Cluster]:
    if "TF_CONFIG" in os.environ:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    else:
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        strategy = tf.distribute.MirroredStrategy(devices)
    replica_count, extended = strategy.num_replicas_in_sync, strategy.extended
    with strategy.scope():
        process_count = replica_count // len(extended.worker_devices)
        yield Cluster(replica_count, process_count, extended.should_checkpoint)


def start_profiler(directory: str) -> None:
    tf.profiler.experimental.start(directory)


def stop_profiler() -> None:
    tf.profiler.experimental.stop()
