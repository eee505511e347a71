import random

import numpy as np
import pytest
from support import (
    build_joint_discriminator,
    build_mlp,
    build_small_gan,
    create_noise_images,
    create_vectors,
)

import migan_keras as mk
from migan_keras.data.spec import DataSpec
from migan_keras.evaluation import encoder_quality, evaluate_encoder


def test_results_are_reproducible_and_the_global_random_state_is_preserved():
    random.seed(2)  # The baseline's seed is 0, which would reproduce these initial weights.
    model = mk.ALI(build_mlp(2, 3), build_mlp(3, 4), build_joint_discriminator(3, 2))
    train, test = (mk.load_data(create_vectors(seed=seed)) for seed in (0, 1))
    results = evaluate_encoder(model, train, test)
    assert results["untrained latent"] != results["latent"]
    random.seed(1)
    encoder_quality._build_untrained_baseline(model)
    assert random.getstate() == random.Random(1).getstate()
    assert evaluate_encoder(model, train, test) == results


def test_the_raw_data_error_uses_the_normalization_of_the_spec(monkeypatch):
    monkeypatch.setattr(encoder_quality, "_MAX_BATCH_ELEMENTS", 200)
    images, vectors = create_noise_images(100), create_vectors(100)
    for examples, spec, scale in (
        (images, DataSpec(shape=(8, 8, 1)), 127.5),
        (images / 255, DataSpec(shape=(8, 8, 1), float_range=(0, 1)), 0.5),
        (vectors, DataSpec(shape=(3,), mean=(5,) * 3, standard_deviation=(4,) * 3), 4),
    ):
        train, test = examples[:70], examples[70:]
        expected = np.mean((test - train.mean(axis=0)) ** 2) / scale**2
        actual = encoder_quality._compute_mean_example_error(train, test, spec)
        assert actual == pytest.approx(expected, rel=1e-5)


def test_a_gan_raises_input_error():
    data = mk.load_data(create_vectors())
    with pytest.raises(mk.InputError, match="no encoder"):
        evaluate_encoder(build_small_gan(), data, data)
