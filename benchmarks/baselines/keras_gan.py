"""The conventional Keras GAN: built-in layers, and a `train_step` with alternating updates."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def _create_norm_and_activation(activation: str = "relu") -> list[Any]:
    return [layers.BatchNormalization(momentum=0.9), layers.Activation(activation)]


def build_networks(job: dict[str, Any]) -> tuple[keras.Model, keras.Model]:
    """Builds the `fast` family's layers, without the dense hidden layer and spectral norm."""
    shape, channels = job["shape"], job["channels"]
    feature_map_shape = (shape[0] >> len(channels), shape[1] >> len(channels), channels[-1])
    generator = [
        keras.Input((job["latent_dim"],)),
        layers.Dense(int(np.prod(feature_map_shape)), use_bias=False),
    ]
    generator += [*_create_norm_and_activation(), layers.Reshape(feature_map_shape)]
    for filter_count in channels[-2::-1]:
        generator += [
            layers.Conv2DTranspose(filter_count, 4, 2, "same", use_bias=False),
            *_create_norm_and_activation(),
        ]
    generator.append(layers.Conv2DTranspose(shape[2], 4, 2, "same", activation="tanh"))
    convolutions = (
        layers.Conv2D(filter_count, 4, 2, "same", activation="leaky_relu")
        for filter_count in channels
    )
    discriminator = [keras.Input(shape), *convolutions, layers.Flatten(), layers.Dense(1)]
    return keras.Sequential(generator), keras.Sequential(discriminator)


def compute_cross_entropy(is_real: bool, logits: Any) -> Any:
    return tf.reduce_mean(tf.nn.softplus(tf.cast(-logits if is_real else logits, tf.float32)))


class AlternatingGAN(keras.Model):
    def __init__(
        self, generator: keras.Model, discriminator: keras.Model, learning_rate: float
    ) -> None:
        super().__init__()
        self.generator, self.discriminator, self.built = generator, discriminator, True
        self.generator_optimizer = keras.optimizers.Adam(learning_rate)
        self.discriminator_optimizer = keras.optimizers.Adam(learning_rate)
        self.generator_optimizer.build(generator.trainable_weights)
        self.discriminator_optimizer.build(discriminator.trainable_weights)

    def generate_examples(self, count: Any, training: bool = True) -> Any:
        z = tf.random.normal((count, self.generator.input_shape[1]))
        return tf.cast(self.generator(z, training=training), tf.float32)

    def train_step(self, real: Any) -> dict[str, Any]:
        count = real.shape[0]
        combined_batch = tf.concat([real, self.generate_examples(count)], axis=0)
        with tf.GradientTape() as tape:
            logits = self.discriminator(combined_batch, training=True)
            loss = compute_cross_entropy(True, logits[:count]) + compute_cross_entropy(
                False, logits[count:]
            )
        self.discriminator_optimizer.apply(
            tape.gradient(loss, self.discriminator.trainable_weights)
        )
        with tf.GradientTape() as tape:
            loss = compute_cross_entropy(
                True, self.discriminator(self.generate_examples(count), training=True)
            )
        self.generator_optimizer.apply(tape.gradient(loss, self.generator.trainable_weights))
        return {"generator_loss": loss}


class Trainer:
    def __init__(self, job: dict[str, Any], images: np.ndarray) -> None:
        keras.utils.set_random_seed(job.get("seed", 0))
        keras.mixed_precision.set_global_policy(job.get("policy", "float32"))
        self.model = self.build_model(job)
        self.model.compile(None, jit_compile=job.get("jit_compile", "auto"))
        data = tf.data.Dataset.from_tensor_slices(images.astype("float32") / 127.5 - 1)
        data = data.shuffle(len(images)).repeat().batch(job["batch_size"], drop_remainder=True)
        self.batches = iter(data.prefetch(2))
        self.model.make_train_function()
        self.generate_batch = tf.function(
            lambda: self.model.generate_examples(256, False), autograph=False
        )

    def build_model(self, job: dict[str, Any]) -> AlternatingGAN:
        return AlternatingGAN(*build_networks(job), 2e-4)

    def train_steps(self, step_count: int) -> None:
        """Calls the train function as `fit` does, without the per-epoch overhead of `fit`."""
        float(
            [self.model.train_function(self.batches) for _ in range(step_count)][-1][
                "generator_loss"
            ]
        )

    def generate_images(self, count: int) -> np.ndarray:
        images = np.concatenate([self.generate_batch() for _ in range(0, count, 256)])[:count]
        return (images * 127.5 + 128).astype(np.uint8)
