import math

import numpy as np
import pytest
from keras import layers
from support import build_small_model, create_noise_images

import migan_keras as mk
from migan_keras import networks
from migan_keras.networks.families import registry
from migan_keras.recipes import parse_recipe


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_user_families", {})


def build_generator_body(latents, shape, architecture, layer_config):
    return layers.Reshape(shape)(layers.Dense(math.prod(shape), "tanh", name="pixels")(latents))


def build_feature_extractor(examples, architecture, layer_config):
    return layer_config.apply_layer(
        networks.Dense, layers.Flatten()(examples), architecture.width, name="projection"
    )


def register_test_family(name="shallow", **overrides):
    functions = {
        "build_generator_body": build_generator_body,
        "build_feature_extractor": build_feature_extractor,
    }
    networks.register_family(name, **functions | overrides)


@pytest.mark.parametrize(("model_type", "classes"), [("gan", ()), ("ali", ("a", "b"))])
def test_registered_family_trains_and_loads_without_registration(model_type, classes):
    register_test_family()
    model = build_small_model(family="shallow", model=model_type, classes=classes, optimizer="adam")
    assert model.discriminator.get_layer("projection").spectral_gain == 1.1
    initial_kernel = model.generator.get_layer("pixels").kernel.numpy()
    model.compile(run_eagerly=True, jit_compile=False)
    model.fit(create_noise_images(2), [0, 1] if classes else None, verbose=0)
    assert (model.generator.get_layer("pixels").kernel.numpy() != initial_kernel).any()

    model.save("model.keras")
    registry._user_families.clear()
    restored = mk.from_preset("model.keras")
    assert parse_recipe(restored.recipe_text).networks.family == "shallow"
    np.testing.assert_array_equal(restored.generator.weights[-1], model.generator.weights[-1])


def test_unknown_family_parses_but_does_not_build():
    recipe = parse_recipe('[data]\nshape = [2]\n[networks]\nfamily = "residul"')
    for function in (recipe.build, recipe.validate_names):
        with pytest.raises(mk.InputError, match=r"Did you mean 'residual'.*register_family"):
            function()


def test_second_registration_replaces_first_in_any_case():
    register_test_family("Shallow", build_generator_body=lambda latents, *_: latents)
    register_test_family("SHALLOW")
    assert networks.list_families()[-2:] == ["ali_imagenet", "shallow"]
    architecture = networks.Architecture(family="Shallow")
    assert networks.build_generator((3,), architecture).get_layer("pixels")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "Fast"}, "built-in family"),
        ({"name": "ali_svhn"}, "built-in family"),
        ({"name": ""}, "non-empty string"),
        ({"build_generator_body": build_feature_extractor}, r"function of \(latents, shape, "),
        ({"build_feature_extractor": None}, r"function of \(examples, "),
    ],
)
def test_invalid_registration_raises(arguments, message):
    with pytest.raises(mk.InputError, match=message):
        register_test_family(**arguments)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"build_generator_body": lambda x, *_: x}, r"shape \(None, 8, 8, 1\).*shape=\(None, 4\)"),
        ({"build_generator_body": lambda x, *_: None}, "outputs=None"),
        ({"build_feature_extractor": lambda x, *_: x}, "End it with a Flatten"),
        (
            {
                "build_feature_extractor": lambda x, _, config: config.apply_layer(
                    layers.Dense, x, 2
                )
            },
            "Call other layers directly",
        ),
    ],
)
def test_invalid_family_function_raises_at_build(overrides, message):
    register_test_family(**overrides)
    with pytest.raises(mk.InputError, match=message):
        build_small_model(family="shallow")
