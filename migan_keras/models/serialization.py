"""The configuration and the extra variables that a model stores in a `.keras` file."""

import dataclasses
import json
import tomllib
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tomli_w

from migan_keras.backend import keras_internals
from migan_keras.data.spec import DataSpec
from migan_keras.models.anomaly_calibration import AnomalyCalibration
from migan_keras.utils import migrations
from migan_keras.utils.config import validate_format_version
from migan_keras.utils.errors import InputError

FORMAT_VERSION = 3

_HDF5_MESSAGE = (
    "Keras's legacy HDF5 format cannot hold this model. End the path with .keras, or use "
    "save_weights with a path that ends in .weights.h5."
)


@dataclasses.dataclass(frozen=True)
class CompileSettings:
    """The arguments of `compile`, apart from optimizers and metrics.

    Args:
        overrides: The loss, penalties and augmentation that replace those of the options.
    """

    overrides: dict[str, Any] = dataclasses.field(default_factory=dict)
    precision: str | None = None
    jit_compile: bool | str = "auto"
    steps_per_execution: int | str = "auto"
    run_eagerly: bool = False


def validate_model_path(path: Any) -> None:
    if Path(str(path)).suffix in (".h5", ".hdf5"):
        raise InputError(_HDF5_MESSAGE)


def replace_source(recipe_text: str | None, source_name: str | None) -> str | None:
    """Names the training data in a model's recipe, where `mk.evaluate` reads it."""
    recipe = tomllib.loads(recipe_text or "")
    if "data" not in recipe or recipe["data"].pop("source", None) == source_name:
        return recipe_text
    recipe["data"] |= {"source": source_name} if source_name else {}
    return tomli_w.dumps(recipe)


def get_random_states(model: Any) -> list[Any]:
    """Returns the seed states of layers such as dropout, which Keras does not save."""
    weight_ids = set(map(id, model.weights))
    variables = (v for network in model.get_networks() for v in network.variables)
    return [v for v in variables if id(v) not in weight_ids and "int" in v.dtype]


def restore_data_spec(model: Any, statistics: np.ndarray) -> None:
    model.set_data_spec(model.data_spec.decode_statistics(statistics))


def load_configured_statistics(model: Any, path: Any) -> None:
    """Takes the data's statistics from a file that holds them only in its configuration."""
    if fields := migrations.read_data_spec(Path(path)):
        statistics = DataSpec(**fields).encode_statistics()
        if statistics.shape == tuple(model.data_statistics.shape):
            restore_data_spec(model, statistics)


def _list_subclass_variables(model: Any) -> list[Any]:
    """Returns the variables that a user's subclass added to the model."""
    base_ids = set(map(id, [model.data_statistics, *model.moving_average.averages]))
    return [v for v in keras_internals.list_own_variables(model) if id(v) not in base_ids]


def save_variables(model: Any, store: Any) -> None:
    store["format_version"] = np.array(FORMAT_VERSION)
    store["data_statistics"] = model.data_statistics.numpy()
    for index, variable in enumerate([*model.moving_average.averages, *get_random_states(model)]):
        store[str(index)] = variable.numpy()
    for index, variable in enumerate(_list_subclass_variables(model)):
        store[f"subclass_{index}"] = variable.numpy()
    if calibration := model.anomaly_calibration:
        for name, array in calibration.to_arrays().items():
            store[name] = array


def load_variables(model: Any, store: Any) -> None:
    keys = store.keys()
    if "format_version" in keys:
        validate_format_version(store["format_version"][()], FORMAT_VERSION, "This model")
        restore_data_spec(model, store["data_statistics"][()])
    else:
        model.lacks_statistics = migrations.check_missing_statistics(model.data_spec)
    for index, variable in enumerate([*model.moving_average.averages, *get_random_states(model)]):
        variable.assign(store[str(index)][()].astype(variable.dtype))
    for index, variable in enumerate(_list_subclass_variables(model)):
        if f"subclass_{index}" in keys:  # A subclass may load the weights of its base class.
            variable.assign(store[f"subclass_{index}"][()].astype(variable.dtype))
    model.anomaly_calibration = AnomalyCalibration.from_arrays(store)


def create_config(model: Any) -> dict[str, Any]:
    if keras_internals.is_saving_legacy_format():
        raise InputError(_HDF5_MESSAGE)
    names = (*model.generator_network_names, "discriminator")
    return {
        "format_version": FORMAT_VERSION,
        **{name: keras.saving.serialize_keras_object(getattr(model, name)) for name in names},
        "pi": model.pi,
        "latent_dim": model.latent_dim,
        "name": model.name,
        "schedule_steps": max(1, round(float(model.training_state.schedule_steps.numpy()))),
        "batch_size": model.batch_size,
        "recipe_text": model.recipe_text,
        "data_spec": model.data_spec.model_dump(mode="json"),
        **model.options.model_dump(mode="json"),
    }


def parse_config(
    config: dict[str, Any], network_names: tuple[str, ...], custom_objects: Any
) -> dict[str, Any]:
    """Returns the constructor's arguments for a result of `create_config` of any format."""
    config = dict(config)
    version = validate_format_version(config.pop("format_version"), FORMAT_VERSION, "This model")
    config = migrations.upgrade_model_config(config, version)
    for name in network_names:
        config[name] = keras.saving.deserialize_keras_object(config[name], custom_objects)
    return config | {"data_spec": DataSpec(**config["data_spec"])}


def create_compile_config(model: Any) -> dict[str, Any]:
    """Returns arguments for `compile`. Keras serialises the objects among them."""
    settings = dict(vars(model.compile_settings))
    names = (*model.generator_network_names, "discriminator")
    optimizers = {f"{name}_optimizer": getattr(model.optimizer, name) for name in names}
    config = settings.pop("overrides") | settings | optimizers
    return keras.saving.serialize_keras_object(config | {"metrics": model.step_metrics.compiled})


def describe_components(value: Any) -> Any:
    """Returns JSON data that is equal for equally configured components in any process."""
    if isinstance(value, dict):
        return {k: describe_components(v) for k, v in value.items() if k not in ("name", "dtype")}
    if isinstance(value, list | tuple):
        return [describe_components(item) for item in value]
    if hasattr(value, "get_config"):
        return {type(value).__name__: describe_components(value.get_config())}
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return json.loads(json.dumps(value, default=str))
