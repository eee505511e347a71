from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import build_small_model, create_noise_images

import migan_keras as mk
from migan_keras.recipes.recipe import parse_recipe
from migan_keras.runs import arguments


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        (None, {"image_size": 1024}, "8 to 256 px"),
        ("cifar10_gan", {"image_size": 1024}, "values in total"),
        (None, {"family": "fsat"}, "fsat"),
        (None, {"pi": 2}, "between 0 and 1"),
        (None, {"source": "gaussians"}, "Both --data and the field source"),
        (None, {"shape": [8, 8, 3], "image_size": 16}, "conflicts with the field shape"),
        (None, {"model": "gan", "encoder": True}, "conflicts with the field model"),
        (None, {"classes": [], "conditional": True}, "conflicts with the field classes"),
        (None, {"format_version": 1}, "cannot be set"),
        (np.zeros((8, 2)), {}, "Pass examples as data="),
    ],
)
def test_invalid_settings_are_rejected_before_decoding(recipe, options, message):
    Path("photos").mkdir()
    Image.new("RGB", (16, 16)).save("photos/0.png")
    with pytest.raises(mk.InputError, match=message):
        mk.train(recipe, "photos", **options)
    assert not Path(".cache").exists()


def test_invalid_data_creates_no_run_directory():
    with pytest.raises(mk.InputError, match="'cat'"):
        mk.train("mnist_cgan", (create_noise_images(), ["cat"] * 48), classes=["dog"])
    with pytest.raises(mk.InputError, match="only 0 and 1"):
        mk.train(data=create_noise_images() // 128)
    assert not Path("runs").exists()


def resolve_arguments(recipe=None, data=None, initial_model=None, **fields):
    source, fields = arguments.validate_fields(data, fields)
    return arguments.resolve_recipe(recipe, source, initial_model, None, False, False, fields)


@pytest.mark.parametrize("recipe_name", [None, "fashion_mnist_gan"])
def test_data_fields_apply_before_loading(recipe_name):
    np.savez("images.npz", x=create_noise_images(shape=(16, 16, 3)), y=np.arange(48) % 2)
    fields = {"source": "images.npz", "shape": [8, 8, 1], "classes": ["a", "b"], "model": "ALI"}
    recipe, data = resolve_arguments(recipe_name, **fields)
    assert (recipe.model, recipe.data.source) == ("ali", "images.npz")
    assert data.examples.shape[1:] == recipe.data.shape == (8, 8, 1)
    assert recipe.data.classes == ("a", "b") and data.labels.sum() == 24


def test_fine_tuning_augments_a_small_data_set_unless_a_recipe_is_given():
    model, images = build_small_model(family="mlp"), create_noise_images()
    recipe = parse_recipe(model.recipe_text)
    assert resolve_arguments(None, images, model)[0].objective.augment
    assert not resolve_arguments(None, images, model, augment=False)[0].objective.augment
    assert not resolve_arguments(recipe, images, model)[0].objective.augment
