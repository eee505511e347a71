import numpy as np
import pytest
from support import create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.recipes import Recipe
from migan_keras.recipes.defaults import (
    AUGMENTATION_EXAMPLE_THRESHOLD,
    describe_recipe,
    select_recipe,
)


def test_defaults_depend_on_image_shape_and_count(capsys):
    model = mk.for_data(create_noise_images(20, (3, 12, 20)) / 255)
    assert model.data_spec.shape == (12, 20, 3) and model.options.augment
    assert isinstance(model.optimizer.generator, mk.Muon)
    assert "20 examples of 12 x 20 x 3" in capsys.readouterr().err
    recipe = select_recipe(mk.load_data(create_noise_images(AUGMENTATION_EXAMPLE_THRESHOLD)))
    assert not recipe.objective.augment and recipe.training.optimizer == "muon"


def test_fit_uses_model_batch_size_unless_dataset_sets_one():
    model = mk.for_data(create_vectors(24), batch_size=8, depth=1, r1=0, r2=0)
    model.compile(run_eagerly=True, jit_compile=False)
    model.fit(mk.load_data(create_vectors(24)), verbose=0)
    assert model.step == 3
    model.fit(mk.load_data(create_vectors(24), batch_size=12), verbose=0)
    assert model.step == 5


def test_vector_samples_have_original_units():
    data = create_vectors(64) * [1, 1000, 0] + [0, 5000, 7]
    model = mk.for_data(data)
    model.fit(data, epochs=0)
    np.testing.assert_allclose(
        np.std(model.data_spec.normalize_examples(data), axis=0), [1, 1, 0], atol=1e-4
    )
    samples = model.sample(50)
    assert (samples[:, 2] == 7).all() and 4000 < samples[:, 1].mean() < 8000


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({}, ""),
        ({"spectral_gain": 1, "loss": "hinge"}, "hinge loss, spectral norm, "),
        ({"loss": {"name": "my>Loss", "margin": 2}, "mirror": True}, "my>Loss loss, mirroring, "),
        ({"gradient_penalty": 10, "r1": (0, 0)}, "WGAN-GP penalty, "),
        (
            {"r1": 1, "r2": (1, 0), "lecam": 0.1, "penalties": ["a", {"name": "b"}]},
            "R1 + R2 + LeCam + a + b penalties, ",
        ),
        ({"augment": True, "instance_noise": 0.1}, "instance noise, adaptive augmentation, "),
        ({"augment": "RandomFlip", "augment_probability": 0.5}, "augmentation, "),
    ],
)
def test_description_names_enabled_techniques(fields, expected_text):
    recipe = Recipe.from_fields(shape=(8, 8, 1), spectral_gain=0).replace(**fields)
    assert describe_recipe(recipe, 1000) == (
        "GAN on 1,000 examples of 8 x 8 x 1: fast networks of width 32, 64 latents, batch 32, "
        f"{expected_text}pi 0.5."
    )


@pytest.mark.parametrize(
    ("shape", "encoder", "has_heads"),
    [
        ((32, 48, 3), False, True),
        ((32, 48, 3), True, False),
        ((32, 32, 1), False, False),
        ((16, 64, 3), False, False),
    ],
)
def test_feature_heads_are_the_default_for_a_gan_of_colour_images(shape, encoder, has_heads):
    recipe = select_recipe(mk.load_data(np.zeros((8, *shape), "uint8")), encoder)
    assert recipe.objective.feature_heads == has_heads and not recipe.objective.mirror
    recipe.replace(augment=False).validate_names()
