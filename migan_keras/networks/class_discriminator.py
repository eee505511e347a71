"""Builds the discriminator of a semi-supervised ALI, in any family."""

import keras

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.builders import build_joint_discriminator
from migan_keras.networks.families.base import Shape
from migan_keras.networks.layers import Dense


def build_class_discriminator(
    shape: Shape, architecture: Architecture, class_count: int
) -> keras.Model:
    """Builds `build_joint_discriminator`'s network, with class logits as its first output.

    Args:
        shape: The shape of one example.
        architecture: The family and its size.
        class_count: The number of classes.

    Returns:
        A model from `[x, z]` to the class logits of x and `b(x, z)`. The ALI paper's families
        output only class logits, which depend on the pair.
    """
    network = build_joint_discriminator(shape, architecture)
    features = network.get_layer(network.output_names[0]).input
    # Spectral normalization of this layer would limit the confidence of the predictions.
    class_logits = Dense(class_count, name="class_logits")(features)
    outputs = [class_logits, *network.outputs[1:]] if network.outputs[1:] else class_logits
    return keras.Model(network.inputs, outputs, name="discriminator")
