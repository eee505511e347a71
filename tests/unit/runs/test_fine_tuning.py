from pathlib import Path

import pytest
from PIL import Image
from support import build_small_model, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.runs import arguments, fine_tuning
from migan_keras.runs.directory import RunDirectory

IMAGES = create_noise_images(8)


def resolve_recipe(model, data=IMAGES, image_size=None, encoder=False, conditional=False, **fields):
    return arguments.resolve_recipe(None, data, model, image_size, encoder, conditional, fields)[0]


@pytest.fixture(scope="module")
def conditional_model():
    return build_small_model(classes=["dog", "cat"], shape=(32, 32, 1), width=16)


@pytest.mark.parametrize(
    ("labels", "fields", "expected"),
    [
        (["cat"] * 8, {}, ("dog", "cat")),
        ([0, 1] * 4, {}, ("dog", "cat")),
        ([0, 2] * 4, {}, ("0", "1", "2")),
        (["cat"] * 8, {"classes": ["cat"]}, ("cat",)),
        (["cat"] * 8, {"classes": []}, ()),
        (None, {}, ()),
    ],
)
def test_classes_follow_the_data(conditional_model, labels, fields, expected):
    assert resolve_recipe(conditional_model, (IMAGES, labels), **fields).data.classes == expected


def test_a_directory_sets_or_removes_the_classes(conditional_model):
    for index, image in enumerate(create_noise_images(16)):
        directory = Path("photos", ("cat", "fox")[index % 2])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(directory / f"{index}.png")
    assert resolve_recipe(conditional_model, "photos").data.classes == ("cat", "fox")
    assert resolve_recipe(conditional_model, "photos/fox").data.classes == ()
    with pytest.raises(mk.InputError, match="Move each image"):
        resolve_recipe(conditional_model, "photos/fox", conditional=True)


@pytest.mark.parametrize(("image_size", "width"), [(16, 32), (28, 32), (48, 16), (64, 8), (256, 8)])
def test_the_width_follows_the_image_size(conditional_model, image_size, width):
    recipe = resolve_recipe(conditional_model, image_size=image_size)
    assert (recipe.data.shape, recipe.networks.width) == ((image_size, image_size, 1), width)
    assert resolve_recipe(conditional_model, image_size=image_size, width=5).networks.width == 5


def test_encoder_options_follow_the_model(conditional_model):
    recipe = resolve_recipe(conditional_model, encoder=True)
    assert recipe.model == "ali" and recipe.objective.reconstruction_weight == 1
    recipe = arguments.resolve_recipe(
        None, IMAGES, recipe.build(), None, False, False, {"model": "gan"}
    )[0]
    assert isinstance(recipe.build(), mk.GAN)


def test_unrelated_networks_are_rejected_before_any_file_is_created():
    with pytest.raises(mk.InputError, match=r"0% of the generator.*remove --from"):
        mk.train("mnist_gan", IMAGES, start_from="gaussians_ali", width=64, hidden=0)
    assert not Path("runs").exists()


def test_compile_components_are_cloned_unless_a_field_replaces_them():
    initial_model, model = build_small_model(), build_small_model()
    initial_model.compile(loss="hinge", penalties=[mk.penalties.LeCam(0.3)], augmentation=True)
    names = fine_tuning.list_inherited_components(initial_model, None, {"loss": "wasserstein"})
    assert names == ["penalties", "augmentation"]
    fine_tuning.initialize_model(model, mk.load_recipe("fashion_mnist_gan"), initial_model, names)
    (penalty,), (initial_penalty,) = model.objective.penalties, initial_model.objective.penalties
    assert penalty is not initial_penalty and penalty.get_config() == initial_penalty.get_config()
    assert model.objective.augmentation and not isinstance(model.loss, mk.losses.Hinge)


def test_a_run_with_new_networks_keeps_the_compiled_loss_and_resumes(capsys):
    initial_model = mk.from_recipe("gaussians_gan", width=8, depth=1, r1=0, r2=0, batch_size=8)
    initial_model.compile(loss="hinge")
    initial_model.save("initial.keras")
    data = (create_vectors(16, 2), ["a", "b"] * 8)
    options = {"out": "run", "start_from": "initial.keras", "steps": 1}
    model = mk.train(data=data, conditional=True, **options)
    assert isinstance(model.loss, mk.losses.Hinge) and model.data_spec.class_names == ("a", "b")
    assert "% of the generator" in capsys.readouterr().err
    model = mk.train("run", data, **options)
    assert isinstance(model.loss, mk.losses.Hinge) and model.step == 1
    assert RunDirectory(Path("run")).read_record()["inherited_components"] == ["loss"]
