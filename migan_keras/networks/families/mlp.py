"""The `mlp` family: dense layers, for examples of any shape."""

import math

from keras import layers

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families.base import Family, LayerConfig, Shape, Tensor
from migan_keras.networks.families.image_layers import create_output_options
from migan_keras.networks.layers import Dense


def build_generator_body(
    latents: Tensor, shape: Shape, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    output_options = create_output_options(architecture) if len(shape) == 3 else {}
    output_layer = Dense(math.prod(shape), **output_options)
    x = output_layer(build_feature_extractor(latents, architecture, layer_config))
    return layers.Reshape(shape)(x)


def build_feature_extractor(
    examples: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    x = layers.Flatten()(examples)
    for _ in range(architecture.depth):
        x = layer_config.apply_layer(Dense, x, architecture.width)
    return x


FAMILY = Family(build_generator_body, build_feature_extractor)
