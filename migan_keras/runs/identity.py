"""Identifies a model that the user built, so that a run directory can reject a different one."""

import json
from typing import Any

from migan_keras.backend import keras_internals
from migan_keras.callbacks.checkpoint import get_model_identity

# Not the complete configs: these contain generated names, and gain keys with new Keras releases.
_LAYER_KEYS = ("activation", "negative_slope", "rate", "strides", "padding", "momentum")
_OPTIMIZER_KEYS = ("learning_rate", "beta_1", "beta_2", "momentum", "weight_decay")


def _describe_object(value: Any, keys: tuple[str, ...]) -> str:
    """Returns the class name of `value`, with its plain config entries among `keys`."""
    try:
        config = value.get_config()
    except (NotImplementedError, TypeError, OSError):
        config = {}
    entries = [
        f"{key}={json.dumps(config[key])}"
        for key in keys
        if isinstance(config.get(key), str | int | float | tuple | list)
    ]
    return f"{type(value).__name__}({', '.join(entries)})"


def get_custom_model_identity(model: Any) -> dict[str, Any]:
    """Returns JSON data that is equal for two executions of the script that builds `model`.

    It excludes the weights and the seed, which differ unless the script sets a random seed.
    """
    layers = keras_internals.list_layers(*model.get_networks())
    return {
        "class": type(model).__name__,
        **get_model_identity(model),
        "layers": [_describe_object(layer, _LAYER_KEYS) for layer in layers],
        "optimizers": {
            name: _describe_object(getattr(model.optimizer, name), _OPTIMIZER_KEYS)
            for name in model.optimizer.get_learning_rates()
        },
    }
