import functools

import keras
import numpy as np
import pytest
from keras import layers
from support import (
    build_joint_discriminator,
    build_mlp,
    build_small_gan,
    build_small_model,
    create_noise_images,
    create_vectors,
)

import migan_keras as mk


def build_bounded_gan():
    model = mk.GAN(build_mlp(2, 3, activation="tanh"), build_mlp(3, 1))
    model.compile()
    return model


def create_unbatched_dataset(array):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(array)


@functools.cache
def get_shared_image_model():
    """Returns one model for all the cases that raise before they change its state."""
    return build_small_model()


CASES = [
    *(
        (lambda pi=pi: build_small_gan(pi=pi), "strictly between 0 and 1")
        for pi in (0, 1, np.nan, "0.5")
    ),
    (
        lambda: build_small_gan(generator_loss="hinge"),
        "'normalized', 'minimax' or 'non_saturating'",
    ),
    (lambda: build_small_gan(instance_nose=1), "Did you mean 'instance_noise'"),
    (lambda: build_small_gan(r1=-1), "r1=-1"),
    (lambda: build_small_gan(latent_weight=1), "needs an encoder"),
    (
        lambda: mk.GAN(build_mlp(2, 3), build_mlp(4, 1)),
        r"discriminator cannot take inputs of shapes \[\(3,\)\]",
    ),
    (lambda: mk.GAN(build_mlp(2, 3), build_mlp(3, 2, activation="softmax")), "ends in a softmax"),
    (lambda: mk.GAN(keras.Sequential([layers.Dense(3)]), build_mlp(3, 1)), "latent_dim="),
    (
        lambda: mk.ALI(build_mlp(2, 3), build_mlp(3, 5), build_joint_discriminator(3, 2)),
        "must return 2 values, or 4",
    ),
    (
        lambda: mk.ALI(build_mlp(2, 3), build_mlp(3, 4), build_mlp(3, 1)),
        "discriminator cannot take",
    ),
    (lambda: build_bounded_gan().fit(create_vectors()), "Scale the data"),
    (lambda: build_small_gan().fit(create_vectors(size=4)), "works on N x 3"),
    (lambda: build_small_gan().fit(np.zeros((0, 3))), "empty"),
    (lambda: build_small_gan().fit(np.where(create_vectors() > 3, np.nan, 1)), "NaN or infinite"),
    (
        lambda: build_small_gan().fit(create_vectors(), validation_data=create_vectors(size=2)),
        "validation_data has",
    ),
    (lambda: build_small_gan().fit(create_vectors(), sample_weight=np.ones(96)), "sample_weight"),
    (lambda: build_small_gan().fit(create_unbatched_dataset(create_vectors())), r"\.batch\(64\)"),
    (
        lambda: get_shared_image_model().fit(create_unbatched_dataset(create_noise_images())),
        r"\.batch\(64\)",
    ),
    (
        lambda: build_small_gan().fit(create_unbatched_dataset(create_vectors()).batch(500, True)),
        "empty",
    ),
    (
        lambda: get_shared_image_model().predict(np.random.normal(size=(32, 8, 8))),
        "0..1, -1..1 or 0..255",
    ),
    (lambda: get_shared_image_model().fit(create_noise_images() // 128), "Multiply them by 255"),
    (lambda: get_shared_image_model().sample(0), "at least 1"),
    (lambda: get_shared_image_model().sample(10**12), "over the limit"),
    (lambda: get_shared_image_model().sample(2, labels=1), "not conditional"),
    (lambda: get_shared_image_model().generate(np.zeros((2, 5))), "N x 4"),
    (lambda: build_small_gan().compile(keras.optimizers.Adam(use_ema=True)), "without use_ema"),
    (lambda: mk.from_recipe("fashon_mnist_gan"), "Did you mean 'fashion_mnist_gan'"),
    (lambda: mk.from_recipe("quickstart", bach_size=3), "Did you mean 'batch_size'"),
    (lambda: mk.from_recipe("svhn_ali", shape=(28, 28, 1)), "32 x 32 images"),
    (lambda: mk.for_data(create_noise_images(2)), "at least 8"),
    (lambda: mk.for_data(create_noise_images(8, (300, 300, 1))), "--image-size"),
]


@pytest.mark.parametrize(("action", "message"), CASES, ids=[message for _, message in CASES])
def test_invalid_input_raises_input_error(action, message):
    with pytest.raises(mk.InputError, match=message):
        action()


def test_linear_logit_with_initial_value_in_unit_interval_is_accepted():
    discriminator = build_mlp(3, 1)
    discriminator.layers[-1].set_weights([np.zeros((8, 1)), np.full(1, 0.5)])
    assert mk.GAN(build_mlp(2, 3), discriminator).predict(create_vectors(2)) == pytest.approx(
        [0.3775] * 2, abs=1e-4
    )
