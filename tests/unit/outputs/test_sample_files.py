import os
from pathlib import Path

import numpy as np
import pytest
from file_support import read_files

import migan_keras as mk
from migan_keras.data.spec import DataSpec
from migan_keras.outputs.sample_files import write_sample_files


def write_classes(class_names, directory="samples"):
    """Writes one image per class, whose pixels equal the class index."""
    labels = np.arange(max(len(class_names), 1))
    images = labels.astype(np.uint8).repeat(64).reshape(-1, 8, 8, 1)
    spec = DataSpec(shape=(8, 8, 1), class_names=class_names)
    write_sample_files(Path(directory), images, labels if class_names else None, spec)


@pytest.mark.parametrize(
    ("class_names", "expected_entries"),
    [
        (("Ankle boot", "é"), {"Ankle boot", "é"}),
        (("2", "10"), {"2", "10"}),
        (("T-shirt/top", "../up", ".x" * 200), {"T-shirt_top", "up", "x" + "_x" * 29}),
        (("a", "A"), {"class_0", "class_1"}),
        (("..", "b"), {"class_0", "class_1"}),
        (("NUL", "b"), {"class_0", "class_1"}),
        (("train", "test"), {"class_0", "class_1"}),
        (("train",), {"class_0"}),
    ],
)
def test_load_data_reads_the_classes_back(class_names, expected_entries):
    write_classes(class_names)
    label_files = set() if expected_entries == set(class_names) else {"dataset.json"}
    assert set(os.listdir("samples")) == expected_entries | label_files
    data = mk.load_data("samples", labels=True)
    assert dict(zip(data.examples[:][:, 0, 0, 0], data.get_label_names(), strict=True)) == dict(
        enumerate(class_names)
    )


def test_a_new_output_replaces_earlier_classes_and_keeps_nested_outputs():
    write_classes(("a/b", "c"))
    write_classes((), "samples/nested")
    write_classes(("d",))
    assert sorted(os.listdir("samples")) == ["d", "nested"]

    Path("samples/dataset.json").write_text("{}")
    expected = read_files("samples")
    for class_names, message in ((("nested",), r"000000\.png"), (("e",), r"dataset\.json")):
        with pytest.raises(mk.InputError, match=f"{message} is not marked"):
            write_classes(class_names)
    assert read_files("samples") == expected
