"""Private Keras names. Check this module and `iterable_adapter` before raising Keras's bound."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.saving.serialization_lib import SafeModeScope


def list_layers(*networks: Any) -> list[Any]:
    """Returns every layer of `networks`, including themselves and nested layers."""
    return [layer for network in networks for layer in network._flatten_layers()]


def list_own_metrics(layer: Any) -> list[Any]:
    """Returns the metrics that are attributes of `layer`, except those that `compile` made."""
    compiled = [getattr(layer, name, None) for name in ("_loss_tracker", "_compile_metrics")]
    return [metric for metric in layer._metrics if metric not in compiled]


def list_own_variables(layer: Any) -> list[Any]:
    """Returns the variables that are attributes of `layer` itself, and not of its sublayers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def build_sequential(network: keras.Model) -> None:
    """Builds a `Sequential` from its `Input`. Keras defers that while it loads a model."""
    if isinstance(network, keras.Sequential) and not network.built:
        network._maybe_rebuild()


def disable_automatic_build(model: keras.Model) -> None:
    """Marks `model` as built, and passes the arguments of `call` through unconverted.

    Keras's symbolic build on the first batch fails under a multi-worker strategy.
    """
    model.built, model._convert_input_args = True, False
    vars(model)["_maybe_symbolic_build"] = _skip_symbolic_build


def _skip_symbolic_build(iterator: Any = None, data_batch: Any = None) -> None:
    """Replaces `Trainer._maybe_symbolic_build`."""


def validate_compiled(model: keras.Model, method_name: str) -> None:
    model._assert_compile_called(method_name)


def set_initial_epoch(model: keras.Model, epoch: int | None) -> None:
    """Overrides `initial_epoch` in the running `fit`, as `BackupAndRestore` does."""
    model._initial_epoch = epoch


def is_validation_call(evaluate_arguments: dict[str, Any]) -> bool:
    """Returns whether `fit` is the caller of `evaluate`."""
    return bool(evaluate_arguments.get("_use_cached_eval_dataset"))


def set_validation_steps_per_execution(model: keras.Model, step_count: int) -> None:
    model._eval_epoch_iterator.steps_per_execution = step_count


def is_profiling(callback: keras.callbacks.TensorBoard) -> bool:
    return bool(callback._should_trace)


def is_saving_legacy_format() -> bool:
    """Returns whether `keras.saving.save_model` is writing an HDF5 file."""
    return bool(get_global_attribute("use_legacy_config"))


def get_scope_values() -> dict[int, Any]:
    """Returns the active `StatelessScope`'s mutable mapping from variable ids to values."""
    scope = get_stateless_scope()
    return {} if scope is None else scope.state_mapping


@contextlib.contextmanager
def discard_assignments() -> Iterator[None]:
    """A scope that reads the current variable values, and drops every assignment on exit."""
    values = get_scope_values()
    with keras.StatelessScope():
        get_scope_values().update(values)
        yield


def clone_network(network: keras.Model) -> keras.Model:
    """Returns a copy of `network` with new weights. Its `Lambda` layers are already trusted."""
    with SafeModeScope(False):
        if hasattr(network, "inputs"):
            return keras.models.clone_model(network, recursive=True)
        return keras.models.clone_model(network)


class GroupUpdateAdam(keras.optimizers.Adam):
    """Adam with a public hook that receives all clipped gradients at once."""

    def get_first_moment(self, variable: Any) -> Any:
        """Returns the optimizer's variable for the moving average of `variable`'s gradient."""
        return self._momentums[self._get_variable_index(variable)]

    def update_variables(self, gradients: list[Any], variables: list[Any], rate: Any) -> None:
        super()._backend_update_step(gradients, variables, rate)

    def _backend_update_step(self, gradients: list[Any], variables: list[Any], rate: Any) -> None:
        self.update_variables(gradients, variables, rate)
