"""Zip archives load as directories do, within their limits."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import create_noise_images

import migan_keras as mk
from migan_keras.data.sources import archives
from migan_keras.runs import arguments

IMAGES = create_noise_images(8, (8, 8, 4))


def write_archive(names):
    with zipfile.ZipFile("images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, image in zip(names, IMAGES, strict=False):
            with archive.open(name, "w") as file:
                Image.fromarray(image).save(file, "PNG")
    return "images.zip"


def test_archive_has_splits_and_partial_labels_and_is_extracted_again_after_a_change():
    path = write_archive(["train/a.png", "train\\cat\\b.png", "train/dog/c.png", "test/dog/d.png"])
    data = mk.load_data(path, labels="partial", channels=4)
    np.testing.assert_array_equal(data.examples, IMAGES[:3])
    assert (data.names, data.labels.tolist()) == (["a.png", "cat/b.png", "dog/c.png"], [-1, 0, 1])
    np.testing.assert_array_equal(mk.load_data(path, "test", channels=4).examples, IMAGES[3:4])
    assert mk.load_data(write_archive(["e.png"])).names == ["e.png"]


@pytest.mark.parametrize("recipe", [None, "quickstart"])
def test_train_keeps_alpha_on_request(recipe):
    path = write_archive([f"{index}.png" for index in range(8)])
    recipe, data = arguments.resolve_recipe(recipe, path, None, 8, False, False, {"channels": 4})
    assert recipe.data.shape == (8, 8, 4)
    np.testing.assert_array_equal(data.examples, IMAGES)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"MAX_MEMBER_COUNT": 1}, "has 2 members"),
        ({"MAX_EXTRACTED_BYTES": 100}, "expands to"),
        ({"_MIN_RATIO_CHECK_BYTES": 0}, "100 times its size"),
    ],
)
def test_archive_over_a_limit_is_rejected_before_extraction(limits, message, monkeypatch):
    with zipfile.ZipFile(write_archive(["a.png"]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.bmp", bytes(10**6))
    for name, value in limits.items():
        monkeypatch.setattr(archives, name, value)
    with pytest.raises(mk.InputError, match=message):
        mk.load_data("images.zip")
    assert not list(Path().rglob("a.png"))


def test_invalid_archives_are_rejected():
    with pytest.raises(mk.InputError, match="outside its root"):
        mk.load_data(write_archive(["../a.png"]))
    path = Path(write_archive(["a.png"]))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(mk.InputError, match="corrupted"):
        mk.load_data(path)
