"""The recipe of TensorFlow's DCGAN tutorial, for 28 x 28 greyscale images at batch size 256."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers

from baselines import keras_gan
from baselines.keras_gan import compute_cross_entropy


class SimultaneousGAN(keras_gan.AlternatingGAN):
    def train_step(self, real: Any) -> dict[str, Any]:
        with tf.GradientTape(persistent=True) as tape:
            logits = self.discriminator(self.generate_examples(real.shape[0]), training=True)
            generator_loss = compute_cross_entropy(True, logits)
            loss = compute_cross_entropy(True, self.discriminator(real, training=True))
            loss += compute_cross_entropy(False, logits)
        generator_gradients = tape.gradient(generator_loss, self.generator.trainable_weights)
        self.discriminator_optimizer.apply(
            tape.gradient(loss, self.discriminator.trainable_weights)
        )
        self.generator_optimizer.apply(generator_gradients)
        return {"generator_loss": generator_loss}


class Trainer(keras_gan.Trainer):
    def build_model(self, job: dict[str, Any]) -> SimultaneousGAN:
        generator = [keras.Input((100,)), layers.Dense(7 * 7 * 256, use_bias=False)]
        generator += [layers.BatchNormalization(), layers.LeakyReLU(), layers.Reshape((7, 7, 256))]
        for filter_count, stride in ((128, 1), (64, 2)):
            generator.append(
                layers.Conv2DTranspose(filter_count, 5, stride, "same", use_bias=False)
            )
            generator += [layers.BatchNormalization(), layers.LeakyReLU()]
        generator.append(layers.Conv2DTranspose(1, 5, 2, "same", use_bias=False, activation="tanh"))
        discriminator = [keras.Input((28, 28, 1))]
        for filter_count in (64, 128):
            discriminator += [
                layers.Conv2D(filter_count, 5, 2, "same"),
                layers.LeakyReLU(),
                layers.Dropout(0.3),
            ]
        discriminator += [layers.Flatten(), layers.Dense(1)]
        return SimultaneousGAN(keras.Sequential(generator), keras.Sequential(discriminator), 1e-4)
