"""Builds the generator, encoder and discriminators of any family as functional Keras models."""

from typing import Any

import keras
from keras import layers, ops

from migan_keras.networks.architecture import Architecture
from migan_keras.networks.families import Family, LayerConfig, get_family
from migan_keras.networks.families.base import Shape, Tensor
from migan_keras.networks.layers import Dense
from migan_keras.networks.row_sampler import RowSampler
from migan_keras.utils.errors import InputError

_LABEL_EMBEDDING_SIZE = 32


def _get_family_for_shape(shape: Shape, architecture: Architecture) -> Family:
    family = get_family(architecture.family)
    if family.validate_shape:
        family.validate_shape(shape, architecture)
    return family


def _describe_outputs(outputs: Any) -> str:
    if isinstance(outputs, keras.KerasTensor):
        return f"shape={outputs.shape}"
    return f"outputs={outputs!r}"


def _extract_features(
    examples: Tensor, architecture: Architecture, layer_config: LayerConfig
) -> Tensor:
    family = _get_family_for_shape(examples.shape[1:], architecture)
    features = family.build_feature_extractor(examples, architecture, layer_config)
    if not isinstance(features, keras.KerasTensor) or features.ndim != 2:
        raise InputError(
            f"build_feature_extractor of the family {architecture.family!r} must return a tensor "
            "of shape (None, feature_count). End it with a Flatten or a global pooling layer. "
            f"Received: {_describe_outputs(features)}"
        )
    return features


def _create_label_inputs(classes: int) -> list[Tensor]:
    return [keras.Input((), dtype="int32", name="labels")] if classes else []


def _append_label_embedding(
    x: Tensor, labels: list[Tensor], classes: int, layer_config: LayerConfig
) -> Tensor:
    if not labels:
        return x
    # Embeddings with the norm of z supply all the variance that batch normalization enforces, and
    # then each class collapses to one example.
    constraint = keras.constraints.MaxNorm(1.0, axis=1) if layer_config.batch_norm else None
    initializer = keras.initializers.RandomNormal(stddev=0.1 if layer_config.batch_norm else 1.0)
    embedding = layers.Embedding(
        classes, _LABEL_EMBEDDING_SIZE, initializer, embeddings_constraint=constraint
    )
    return layers.Concatenate()([x, embedding(labels[0])])


def _create_model(inputs: list[Tensor], outputs: Any, name: str) -> keras.Model:
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs, name=name)


def _create_discriminator_config(architecture: Architecture) -> LayerConfig:
    # No batch normalization: batch statistics can reveal whether an example is real, which
    # invalidates the mutual information lower bound.
    is_supported = get_family(architecture.family).supports_spectral_norm
    gain = architecture.spectral_gain if is_supported else 0
    return LayerConfig("leaky_relu", spectral_gain=gain or None, is_discriminator=True)


def _apply_logit_head(
    features: Tensor, labels: list[Tensor], classes: int, layer_config: LayerConfig
) -> Tensor:
    """Returns one logit, including the label's projection term (Miyato and Koyama 2018)."""
    gain = layer_config.spectral_gain
    logits = Dense(1, spectral_gain=gain)(features)
    if not labels:
        return logits
    class_logits = Dense(classes, spectral_gain=gain, use_bias=False)(features)
    projection = layers.Dot(axes=1)([class_logits, ops.one_hot(labels[0], classes)])
    return layers.Add()([logits, projection])


def build_generator(
    shape: Shape, architecture: Architecture, classes: int = 0, sampler: RowSampler | None = None
) -> keras.Model:
    """Builds a generator.

    Args:
        shape: The shape of one example.
        architecture: The family and its size.
        classes: The number of classes. If positive, the last input is the integer labels.
        sampler: For a table, the last layer. It takes the last latents, one for each column.

    Returns:
        A model from latents to examples. Images are in -1..1.

    Example:

    >>> mk.networks.build_generator((8, 8, 1), mk.networks.Architecture()).output_shape
    (None, 8, 8, 1)
    """
    family = _get_family_for_shape(shape, architecture)
    latents = keras.Input((architecture.latent_dim,), name="z")
    labels = _create_label_inputs(classes)
    activation = "relu" if architecture.batch_norm else "leaky_relu"
    layer_config = LayerConfig(activation, architecture.batch_norm)
    body_inputs = latents[:, : -len(sampler.frequencies)] if sampler else latents
    body_inputs = _append_label_embedding(body_inputs, labels, classes, layer_config)
    if architecture.modulation:
        layer_config = layer_config._replace(condition=body_inputs)
    examples = family.build_generator_body(body_inputs, shape, architecture, layer_config)
    if not isinstance(examples, keras.KerasTensor) or examples.shape[1:] != tuple(shape):
        raise InputError(
            f"build_generator_body of the family {architecture.family!r} must return a tensor of "
            f"shape {(None, *shape)}. Received: {_describe_outputs(examples)}"
        )
    if sampler:
        examples = sampler([examples, latents[:, -len(sampler.frequencies) :]])
    return _create_model([latents, *labels], examples, "generator")


def build_encoder(shape: Shape, architecture: Architecture, classes: int = 0) -> keras.Model:
    """Builds the encoder of an ALI.

    Args:
        shape: The shape of one example.
        architecture: The family and its size.
        classes: The number of classes. If positive, the last input is the integer labels.

    Returns:
        A model from examples to the mean of q(z|x). With `stochastic_encoder`, the log standard
        deviation is concatenated to the mean.

    Example:

    >>> mk.networks.build_encoder((8, 8, 1), mk.networks.Architecture(latent_dim=4)).output_shape
    (None, 8)
    """
    examples, labels = keras.Input(shape, name="x"), _create_label_inputs(classes)
    layer_config = LayerConfig("leaky_relu", architecture.batch_norm)
    features = _extract_features(examples, architecture, layer_config)
    features = layers.Identity(name="features")(features)
    if labels:
        features = _append_label_embedding(features, labels, classes, layer_config)
        features = layer_config.apply_layer(Dense, features, architecture.hidden or 256)
    output_size = architecture.latent_dim * (2 if architecture.stochastic_encoder else 1)
    return _create_model([examples, *labels], Dense(output_size)(features), "encoder")


def build_discriminator(shape: Shape, architecture: Architecture, classes: int = 0) -> keras.Model:
    """Builds the discriminator of a GAN.

    Args:
        shape: The shape of one example.
        architecture: The family and its size.
        classes: The number of classes. If positive, the last input is the integer labels.

    Returns:
        A model from examples to one logit each, which is high for real examples.

    Example:

    >>> mk.networks.build_discriminator((8, 8, 1), mk.networks.Architecture()).output_shape
    (None, 1)
    """
    examples, labels = keras.Input(shape, name="x"), _create_label_inputs(classes)
    layer_config = _create_discriminator_config(architecture)
    features = _extract_features(examples, architecture, layer_config)
    logits = _apply_logit_head(features, labels, classes, layer_config)
    return _create_model([examples, *labels], logits, "discriminator")


def build_joint_discriminator(
    shape: Shape, architecture: Architecture, classes: int = 0
) -> keras.Model:
    """Builds the discriminator of an ALI.

    Args:
        shape: The shape of one example.
        architecture: The family and its size.
        classes: The number of classes. If positive, the last input is the integer labels.

    Returns:
        A model from `[x, z]` to `[a(x), b(x, z)]`, whose sum is the logit of the pair. The ALI
        paper's families output only the logit of the pair.

    Example:

    >>> architecture = mk.networks.Architecture(family="mlp")
    >>> mk.networks.build_joint_discriminator((2,), architecture).output_shape
    [(None, 1), (None, 1)]
    """
    examples = keras.Input(shape, name="x")
    latents = keras.Input((architecture.latent_dim,), name="z")
    labels, layer_config = _create_label_inputs(classes), _create_discriminator_config(architecture)
    features = _extract_features(examples, architecture, layer_config)
    if build_joint_features := get_family(architecture.family).build_joint_features:
        joint_features = build_joint_features(features, latents, architecture)
        logits = _apply_logit_head(joint_features, labels, classes, layer_config)
    else:
        units = architecture.hidden or architecture.get_channel_count(3)
        latent_features = layer_config.apply_layer(Dense, latents, units)
        joint_features = layers.Concatenate()([features, latent_features])
        for _ in range(2):
            joint_features = layer_config.apply_layer(Dense, joint_features, units)
        logits = [
            _apply_logit_head(head_inputs, labels, classes, layer_config)
            for head_inputs in (features, joint_features)
        ]
    return _create_model([examples, latents, *labels], logits, "discriminator")
