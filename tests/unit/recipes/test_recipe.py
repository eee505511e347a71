import json
from pathlib import Path

import numpy as np
import pytest
from support import SMALL_MODEL_FIELDS, build_small_model, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.networks.families import ali_paper
from migan_keras.recipes.recipe import FORMAT_VERSION, Recipe, parse_recipe

BASE_TOML = """pi = 0.3
[data]
shape = [8, 8, 1]
[objective]
r1 = [1.0, 0.1]
[training]
generator_learning_rate = 0.001
"""
INLINE_AUGMENTATION = '{name = "RandomZoom", height_factor = [-0.1, 0.2]}'


def write_and_load_recipe(content):
    Path("recipe.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return mk.load_recipe("recipe.toml")


@pytest.mark.parametrize("name", mk.list_recipes())
def test_zoo_recipe_is_valid_and_round_trips_through_toml(name):
    recipe = mk.load_recipe(name)
    recipe.validate_names()
    assert parse_recipe(recipe.to_toml()) == recipe


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + BASE_TOML.replace("\n", "  # note\r\n"),
        BASE_TOML.replace("0.001", "1e-3").replace("1.0", "1"),
        BASE_TOML.replace("0.3", '"0.3"'),
        'format_version = "1"\nmodel = "GAN"\n' + BASE_TOML + 'optimizer = "Adam"',
        BASE_TOML.replace("pi = 0.3\n", "") + "pi = 0.3",
    ],
)
def test_equivalent_spellings_parse_to_same_recipe(content):
    assert write_and_load_recipe(content) == parse_recipe(BASE_TOML)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            BASE_TOML.replace("generator_learning_rate", "generator-rate"),
            "Did you mean 'generator_learning_rate'",
        ),
        (BASE_TOML.replace("[training]", "[trainig]"), "Did you mean 'training'"),
        (BASE_TOML.replace("0.3", "0,3"), "line 1"),
        (BASE_TOML.replace("0.3", "30"), "between 0 and 1"),
        (BASE_TOML + "pi = 0.4", "set twice"),
        (BASE_TOML + "batch_size = 0", "batch_size=0"),
        (BASE_TOML.replace("shape = [8, 8, 1]", ""), "'shape' is missing"),
        (BASE_TOML.replace("8, 8, 1", "8, 8, 1, 1"), "height, width, channels"),
        (f"format_version = {FORMAT_VERSION + 1}\n" + BASE_TOML, "Upgrade"),
        ("format_version = 2\n" + BASE_TOML.replace("objective", "game"), "Unknown table 'game'"),
        (BASE_TOML + "generator_rate = 0.1", "earlier name of 'generator_learning_rate'"),
        (BASE_TOML.encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_recipe_error_names_cause(content, message):
    with pytest.raises(mk.InputError, match=message):
        write_and_load_recipe(content)


@pytest.mark.parametrize("version_line", ["", "format_version = 1\n"])
@pytest.mark.parametrize(
    "tables",
    [
        "[game]\nr1 = 2\ndiscriminator_steps = 3\nrate_factor = [1, 0]\naverage_momentum = 0.5\n"
        "[training]\ngenerator_rate = 0.1\ndiscriminator_rate = 0.2",
        "[objective]\nr1 = 2\n[training]\ndiscriminator_steps = 3\nlearning_rate_factor = [1, 0]\n"
        "ema_momentum = 0.5\ngenerator_learning_rate = 0.1\ndiscriminator_learning_rate = 0.2",
    ],
    ids=["format_1_names", "current_names"],
)
def test_format_1_and_unversioned_recipes_accept_both_field_names(version_line, tables):
    assert parse_recipe(f"{version_line}[data]\nshape = [2]\n{tables}") == Recipe.from_fields(
        shape=(2,),
        r1=2,
        discriminator_steps=3,
        learning_rate_factor=(1, 0),
        ema_momentum=0.5,
        generator_learning_rate=0.1,
        discriminator_learning_rate=0.2,
    )


@pytest.mark.parametrize(
    "text",
    [
        f"[objective]\naugment = {INLINE_AUGMENTATION}",
        f"augment = {INLINE_AUGMENTATION}",
        '[objective.augment]\nname = "RandomZoom"\nheight_factor = [-0.1, 0.2]',
        '[game.augment]\nname = "RandomZoom"\nheight_factor = [-0.1, 0.2]',
    ],
)
def test_component_parses_from_inline_table_or_subtable(text):
    recipe = parse_recipe(f"{text}\n[data]\nshape = [8, 8, 1]")
    assert recipe.objective.augment == {"name": "RandomZoom", "height_factor": [-0.1, 0.2]}


@pytest.mark.parametrize(
    "fields",
    [
        {"augment": {"name": "RandomZoom", "height_factor": (-0.1, 0.2)}},
        {"loss": {"name": "my>Loss", "options": {"margin": 2}}},
        {"penalties": ["my>First", {"name": "my>Second", "weight": (1.0, 0.0)}]},
        {"penalties": [{"name": "my>First", "note": "x" * 100}, {"name": "my>Second"}]},
    ],
)
def test_components_round_trip_through_replace_and_toml(fields):
    recipe = parse_recipe(BASE_TOML).replace(**fields)
    ((name, value),) = fields.items()
    assert json.dumps(recipe.get_fields()[name]) == json.dumps(value)
    assert recipe.replace(seed=1).replace(seed=0) == recipe
    assert parse_recipe(recipe.to_toml()) == recipe


@pytest.mark.parametrize("value", [None, object()])
def test_component_argument_without_toml_type_raises(value):
    with pytest.raises(mk.InputError, match="stored as TOML"):
        parse_recipe(BASE_TOML).replace(augment={"name": "RandomFlip", "seed": value})


@pytest.mark.parametrize(
    "fields", [{"loss": "hinje"}, {"penalties": ["hinje"]}, {"augment": {"name": "hinje"}}]
)
def test_unknown_component_parses_but_fails_name_validation(fields):
    recipe = parse_recipe(BASE_TOML).replace(**fields)
    with pytest.raises(mk.InputError, match=r"Unknown \w+ 'hinje'"):
        recipe.validate_names()


def test_seed_determines_initial_weights():
    first, same_seed, other_seed = (
        build_small_model("gaussians_gan", shape=(2,), depth=1, seed=seed).generator.get_weights()[
            0
        ]
        for seed in (1, 1, 2)
    )
    assert (first == same_seed).all() and (first != other_seed).all()


def list_structurally_distinct_recipes():
    """Returns one zoo recipe for each combination of networks, objective terms and optimizer."""
    name_by_structure = {}
    for name in mk.list_recipes():
        recipe = mk.load_recipe(name)
        # The ALI paper's families differ only in their layer sizes and in the use of maxout.
        paper_config = ali_paper.PAPER.get(recipe.networks.family)
        structure = (
            recipe.model,
            paper_config.maxout if paper_config else recipe.networks.family,
            bool(recipe.data.classes),
            recipe.training.optimizer,
            str(recipe.objective.loss),
            *(bool(value) for _, value in recipe.objective),
        )
        name_by_structure.setdefault(structure, name)
    return list(name_by_structure.values())


def reduce_paper_channels(monkeypatch, family):
    config = ali_paper.PAPER[family]
    specs = {
        name: tuple((kernel_size, stride, 4) for kernel_size, stride, _ in getattr(config, name))
        for name in ("trunk", "encoder_top", "decoder")
    }
    monkeypatch.setitem(ali_paper.PAPER, family, config._replace(**specs, z_units=4, joint_units=4))


@pytest.mark.slow
@pytest.mark.parametrize("name", list_structurally_distinct_recipes())
def test_zoo_recipe_trains_one_step(monkeypatch, name):
    recipe = mk.load_recipe(name).replace(**SMALL_MODEL_FIELDS, depth=1, discriminator_steps=1)
    shape = recipe.data.shape
    if recipe.networks.family in ali_paper.PAPER:
        reduce_paper_channels(monkeypatch, recipe.networks.family)
    elif len(shape) == 3:
        shape = (8, 8, shape[2])
    model = recipe.replace(shape=shape).build()
    optimizers = (model.optimizer.generator, model.optimizer.discriminator)
    copies = (optimizer.from_config(optimizer.get_config()) for optimizer in optimizers)
    model.compile(*copies, run_eagerly=True, jit_compile=False)
    examples = create_noise_images(2, shape) if len(shape) == 3 else create_vectors(2, shape[0])
    initial_kernel = model.generator.weights[0].numpy()
    history = model.fit(examples, [0, 1], verbose=0).history
    assert np.isfinite(history["d_loss"] + history["g_loss"]).all()
    if recipe.objective.loss == "mutual_information":
        assert -3 < history["bound_bits"][0] < 1
    assert (model.generator.weights[0].numpy() != initial_kernel).any()
