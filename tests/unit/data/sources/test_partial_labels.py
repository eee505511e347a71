import json

import numpy as np
import pytest
from PIL import Image

from migan_keras.data import load_data, load_for_spec
from migan_keras.data.spec import DataSpec
from migan_keras.utils.errors import InputError, MissingLabelsError

VECTORS = np.arange(8.0).reshape(4, 2)


def write_images(root, paths):
    for index, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), index).save(root / path)


@pytest.mark.parametrize(
    ("labels", "class_names"),
    [
        ([1, -1, 0, -1], ()),
        ([1, None, 0, np.nan], ()),
        ([1, np.nan, 0, -1], ()),
        (["dog", "", "cat", None], ("cat", "dog")),
        (["10", -1, "9", ""], ("9", "10")),
    ],
)
def test_missing_labels_become_minus_one_only_on_request(labels, class_names):
    data = load_data((VECTORS, labels), labels="partial")
    assert (data.labels.tolist(), data.class_names) == ([1, -1, 0, -1], class_names)
    with pytest.raises(InputError, match="class names or non-negative integers"):
        load_data((VECTORS, labels), labels=True)


def test_names_subsets_and_fingerprints_distinguish_unlabelled_examples():
    data = load_data((VECTORS, ["dog", "", "cat", "dog"]), labels="partial")
    assert data.get_label_names().tolist() == ["dog", "", "cat", "dog"]
    assert data.select_subset(np.array([1, 2])).get_label_names().tolist() == ["", "cat"]
    labelled = load_data((VECTORS, ["dog", "dog", "cat", "dog"]), labels=True)
    assert data.compute_fingerprint() != labelled.compute_fingerprint()
    spec = DataSpec(shape=(2,), class_names=("dog", "cat"))
    names = load_for_spec(data, spec, labels="partial").get_label_names()
    assert spec.encode_labels(names, 4, allow_unlabelled=True).tolist() == [0, -1, 1, 0]
    with pytest.raises(InputError, match="example 1 is unlabelled"):
        spec.encode_labels(names, 4)


@pytest.mark.parametrize(
    "paths",
    [
        ["cat/a.png", "dog/b.png", "c.png", "unlabelled/d.png"],
        ["labelled/cat/a.png", "labelled/dog/b.png", "c.png", "Unlabeled/more/d.png"],
        ["all/cat/a.png", "all/dog/b.png", "all/c.png", "all/d.png"],
        ["train/cat/a.png", "train/dog/b.png", "train/c.png", "unlabeled/d.png", "test/cat/e.png"],
    ],
)
def test_images_outside_class_directories_are_unlabelled(tmp_path, paths):
    write_images(tmp_path, paths)
    data = load_data(tmp_path, labels="partial")
    labels = {name[-5]: label for name, label in zip(data.names, data.labels, strict=True)}
    assert (labels, data.class_names) == ({"a": 0, "b": 1, "c": -1, "d": -1}, ("cat", "dog"))


def test_label_file_may_omit_images_but_a_source_needs_one_label(tmp_path):
    write_images(tmp_path, ["a.png", "b.png", "c.png"])
    with pytest.raises(MissingLabelsError):
        load_data(tmp_path, labels="partial")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": [["a.png", 1], ["c.png", 0]]}))
    assert load_data(tmp_path, labels="partial").labels.tolist() == [1, -1, 0]
