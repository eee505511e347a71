"""Writes a function of a model's networks as a `.keras` file of built-in Keras layers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from migan_keras.networks import layers


def _convert_layer(layer: Any) -> Any:
    """Returns the built-in equivalent of a layer of this package, or else `layer` itself."""
    layer_class = type(layer)
    if layer_class is layers.BatchNormalization:
        return keras.layers.BatchNormalization.from_config(layer.get_config())
    is_upsampling = layer_class is layers.UpsampleConv2D
    is_linear = is_upsampling or layer_class in (
        layers.Dense,
        layers.Conv2D,
        layers.Conv2DTranspose,
    )
    if not is_linear or layer.spectral_gain:
        return layer
    config = layer.get_config()
    del config["spectral_gain"]
    if layer_class is not layers.Dense:
        config |= {"filters": config.pop("units"), "padding": "same"}
    if is_upsampling:
        convolution = keras.layers.Conv2D.from_config(config | {"kernel_size": 3, "strides": 1})
        return keras.Sequential([keras.layers.UpSampling2D(), convolution], name=layer.name)
    return getattr(keras.layers, layer_class.__name__).from_config(config)


def write_keras_file(
    function: Callable[..., Any], inputs: list[Any], values: list[tuple[Any, Any]], path: Path
) -> None:
    """Saves `function(*inputs)` with the weights in `values`, a list of (variable, value)."""
    source = keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))
    converted = keras.models.clone_model(source, clone_function=_convert_layer, recursive=True)
    value_by_id = {id(variable): value for variable, value in values}
    weight_values = [
        (converted_weight, value_by_id[id(source_weight)])
        for converted_weight, source_weight in zip(converted.weights, source.weights, strict=True)
    ]
    # Unconverted layers are shared with the model, whose variables must not be assigned.
    with keras.StatelessScope(weight_values):
        converted.save(path)
