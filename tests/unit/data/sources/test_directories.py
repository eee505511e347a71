"""Splits, classes and skipped files of a directory source."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import migan_keras as mk
from migan_keras.data import load_for_spec
from migan_keras.data.spec import DataSpec
from migan_keras.utils.errors import MissingLabelsError, UnknownNameError


def write_images(*names):
    """Writes constant images under data/. Each one's pixel value is its index in `names`."""
    for index, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), index).save(Path("data", name), "PNG")


def load_classes(split="train", model_names=()):
    """Each loaded image's class, by its index in the call to `write_images`."""
    spec = DataSpec(shape=(8, 8, 1), class_names=model_names)
    data = load_for_spec("data", spec, split, labels=True)
    return dict(
        zip(data.examples[:][:, 0, 0, 0].tolist(), data.get_label_names().tolist(), strict=True)
    )


@pytest.mark.parametrize(
    ("train", "held_out", "split"),
    [
        ("train/{}", "test/{}", "test"),
        ("Training/{}", "Testing/{}", "test"),
        ("training_set/{}", "test_set/{}", "test"),
        ("TrainData/{}", "Valid Images/{}", "validation"),
        ("trainset/{}", "dev/{}", "val"),
        ("train2017/{}", "val2017/{}", "val2017"),
        ("train/{}", "test_v2/{}", "test"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("archive/pets/train/{}", "archive/pets/test/{}", "test"),
        ("train_test_split/train/{}", "train_test_split/test/{}", "test"),
        ("{}/train", "{}/test", "test"),
        ("train_{}", "test_{}", "test"),
    ],
)
def test_held_out_split_is_not_training_data(train, held_out, split, capsys):
    directories = [train.format("cat"), train.format("dog"), held_out.format("dog")]
    write_images(
        *(f"{directory}/1.png" for directory in directories), "preview.png", "figures/loss.png"
    )
    Path("data/logs/train").mkdir(parents=True)
    Path("data/README").write_text("BM is also how a bitmap starts.")
    assert load_classes() == {0: "cat", 1: "dog"}
    message = capsys.readouterr().err
    assert "Skipped 2" in message and "figures/loss.png (outside the splits)" in message
    assert load_classes(split) == {2: "dog"}


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["bus", "train", "van"], {0: "bus", 1: "train", 2: "van"}),
        (["toy_train", "test_tube", "a", "b"], {0: "toy_train", 1: "test_tube", 2: "a", 3: "b"}),
        (["valid", "invalid"], {0: "valid", 1: "invalid"}),
        (["cat", "dog", "test/cat"], {0: "cat", 1: "dog"}),
        (["train/train", "train/bus", "test/train"], {0: "train", 1: "bus"}),
        (["train/cat", "train/dog", "unlabelled"], {0: "cat", 1: "dog"}),
        (["train/cat", "train_masks/cat", "test/cat"], {0: "cat"}),
        (["trainA", "trainB", "testA", "testB"], {0: "A", 1: "B"}),
        (["images/cat", "images/dog/puppy", "images/dog"], {0: "cat", 1: "dog", 2: "dog"}),
        (["cat/images", "dog/images"], {0: "cat", 1: "dog"}),
    ],
)  # fmt: skip
def test_training_classes(directories, expected):
    write_images(*(f"{directory}/1.png" for directory in directories))
    assert load_classes() == expected


def test_missing_split_or_class_raises():
    write_images("images/cat/1.png", "images/dog/1.png", "images/unlabelled.png")
    with pytest.raises(UnknownNameError):
        load_classes("test")
    with pytest.raises(MissingLabelsError, match=r"unlabelled\.png is directly"):
        load_classes()
    Path("data/images").rename("data/test")
    Path("data/train").mkdir()
    with pytest.raises(mk.InputError, match="train contains no images"):
        mk.load_data("data")


def test_model_class_name_is_not_an_enclosing_directory():
    write_images("cat/2023/1.png", "cat/2024/1.png")
    assert load_classes(model_names=("cat", "dog")) == {0: "cat", 1: "cat"}


def test_integer_class_names_sort_as_numbers():
    names = tuple(map(str, range(12)))
    write_images(*(f"{name}/1.png" for name in names))
    data = mk.load_data("data", labels=True)
    assert data.class_names == names
    np.testing.assert_array_equal(data.labels, data.examples[:][:, 0, 0, 0])
    spec = DataSpec(shape=(8, 8, 1), class_names=tuple(sorted(names)))
    indices = spec.encode_labels(load_for_spec("data", spec).get_label_names(), 12)
    assert [int(spec.class_names[index]) for index in indices] == data.labels.tolist()


def test_every_skipped_file_is_listed(monkeypatch, capsys):
    hidden = [f".thumbnails/{index}.png" for index in range(25)]
    write_images("a/1.png", ".secret.png", "private/1.png", "run/samples.png", *hidden)
    for name in ("run/run.json", "run/recipe.toml", "._1.png", "corrupted.png"):
        Path("data", name).write_text("not an image")
    for name, target in {
        "broken.png": "missing",
        "unmounted": "missing",
        "b": "a",
        "c.png": "c.png",
    }.items():
        Path("data", name).symlink_to(target)
    scandir = os.scandir

    def deny_private(path):
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_private)
    assert mk.load_data("data").names == ["a/1.png"]
    message = capsys.readouterr().err
    assert "Skipped 33" in message
    lines = Path(re.search(r"listed in (.*)", message)[1]).read_text().splitlines()
    assert {line.split(" (")[0] for line in lines} == {
        *hidden, ".secret.png", "private/", "run/samples.png", "corrupted.png", "broken.png",
        "unmounted", "b/1.png", "c.png",
    }  # fmt: skip


def test_nested_directories_belong_to_the_top_level_class():
    write_images("train/dog/1.png", "train/cat/x/2.png", "train/cat/3.png", "test/dog/4.png")
    assert mk.load_data("data", labels=True).get_label_names().tolist() == ["cat", "cat", "dog"]
    assert mk.load_data("data", "test", labels=True).get_label_names().tolist() == ["dog"]
    write_images("train/unlabelled.png")
    with pytest.raises(mk.InputError, match=r"unlabelled\.png is directly"):
        mk.load_data("data", labels=True)


def test_too_many_unreadable_images_raise():
    write_images("valid.png")
    for index in range(6):
        Path(f"data/{index}.heic").write_bytes(b"x")
    with pytest.raises(mk.InputError, match=r"6 of the 7 images(.|\n)*5\.heic"):
        mk.load_data("data")


SHARD_PATHS = ["00000/img00000000.png", "00000/img00000001.png", "00001/img00000002.png"]


def write_label_file(labels, encoding="utf-8"):
    Path("data/dataset.json").write_text(json.dumps({"labels": labels}), encoding)


def test_labels_from_dataset_json(capsys):
    write_images(*SHARD_PATHS)
    pairs = list(zip(SHARD_PATHS, [2, 0, 1], strict=True))
    for labels, encoding in (
        (pairs[::-1], "utf-8-sig"),
        (dict(pairs), "utf-16"),
        ([(".\\" + path.replace("/", "\\"), str(label)) for path, label in pairs], "utf-8"),
        ([(path, np.eye(3)[label].tolist()) for path, label in pairs], "utf-8"),
        ([*pairs, ("00001/deleted.png", 0)], "utf-8"),
    ):
        write_label_file(labels, encoding)
        assert load_classes() == {0: 2, 1: 0, 2: 1}
    assert "00001/deleted.png (listed in dataset.json, but not found)" in capsys.readouterr().err
    assert load_classes(model_names=("00000", "00001")) == {0: "00000", 1: "00000", 2: "00001"}
    write_label_file(list(zip(SHARD_PATHS, ["glider", "747", "glider "], strict=True)))
    assert load_classes() == {0: "glider", 1: "747", 2: "glider"}
    for labels, message in (
        (None, "has no labels"),
        (pairs[:2], "no label for 1 of 3 images, such as 00001/img00000002.png"),
        ([*pairs, (SHARD_PATHS[0], 1)], "both 2 and 1"),
        ([*pairs[:2], (SHARD_PATHS[2], "cat")], "mixes label types"),
        ([(path, [0.3, 0.9]) for path in SHARD_PATHS], "not classes"),
    ):
        write_label_file(labels)
        with pytest.raises(MissingLabelsError, match=message):
            load_classes()


def test_dataset_json_beside_class_directories():
    write_images("cat/1.png", "dog/1.png")
    write_label_file({"background": 0})
    assert load_classes() == {0: "cat", 1: "dog"}
    write_label_file([["cat/1.png", 1], ["dog/1.png", 0]])
    data = mk.load_data("data", labels=True)
    assert (data.labels.tolist(), data.class_names) == ([1, 0], ("dog", "cat"))
    assert load_classes(model_names=("cat", "dog")) == {0: "cat", 1: "dog"}
    write_label_file([["cat/1.png", "dog"], ["dog/1.png", "cat"]])
    assert load_classes() == load_classes(model_names=("cat", "dog")) == {0: "dog", 1: "cat"}
