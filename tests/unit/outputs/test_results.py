import csv
import os
from pathlib import Path

import numpy as np
import pytest
from file_support import limit_file_size, read_files
from PIL import Image
from support import build_small_model

import migan_keras as mk
from migan_keras import outputs


def read_csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))[1:]


def test_samples_are_saved_in_every_format_without_overwriting():
    model = build_small_model(shape=(8, 12, 3))
    expected = model.sample(6, seed=1)
    for output_path in ("grid.png", "samples.npz", "samples/"):
        outputs.save_samples(model, output_path, 6, seed=1)
        with pytest.raises(mk.InputError, match="already exists"):
            outputs.save_samples(model, output_path)
    np.testing.assert_array_equal(np.load("samples.npz")["images"], expected)
    np.testing.assert_array_equal(mk.load_data("samples").examples, expected)
    np.testing.assert_array_equal(np.asarray(Image.open("grid.png"))[:40:5, :60:5], expected[0])
    for image in (outputs.show_samples(model, 6, seed=1), outputs.show_samples(expected)):
        np.testing.assert_array_equal(image, Image.open("grid.png"))
    assert outputs.show_samples("samples", 4, columns=4).size == (4 * 62 - 2, 40)
    with pytest.raises(mk.InputError, match="Only a model"):
        outputs.show_samples(expected, seed=1)


def test_conditional_samples_are_saved_with_their_classes():
    class_names = ("dog", "=1+1", "-1")
    model = build_small_model("gaussians_gan", shape=(2,), classes=class_names)
    samples, labels = model.sample(12, seed=0, truncation=0.5, return_labels=True)
    for output_path in ("samples.npz", "samples.csv"):
        outputs.save_samples(model, output_path, 12, seed=0, truncation=0.5)
    data = mk.load_data("samples.npz", labels=True)
    np.testing.assert_array_equal(data.examples, samples)
    assert data.get_label_names().tolist() == [class_names[index] for index in labels]
    cells = [row[-1] for row in read_csv_rows("samples.csv")]
    assert cells == [("dog", "'=1+1", "-1")[index] for index in labels]


def test_a_conditional_gan_projects_where_an_ali_encodes():
    model = build_small_model(family="mlp", classes=("a", "b"))
    outputs.save_samples(model, "samples/", 2, seed=0, labels=["a", "b"])
    images, paths = model.sample(2, 0, ["a", "b"]), sorted(Path("samples").glob("*/*.png"))
    expected = model.project(images, ["a", "b"])
    for function in (outputs.save_encodings, outputs.save_projections):
        function(model, "samples", "latents.npz", overwrite=True)
        np.testing.assert_array_equal(np.load("latents.npz")["latents"], expected)
    with pytest.raises(mk.InputError, match="--label"):
        outputs.save_reconstructions(model, paths[1], "reconstructions.npz")
    outputs.save_reconstructions(model, paths[1], "reconstructions.npz", labels="b")
    np.testing.assert_allclose(np.load("reconstructions.npz")["images"], images[1:], atol=3)

    outputs.save_interpolation(model, "images.png", paths, steps=3, labels=("a", "b"))
    strip = np.asarray(Image.open("images.png"))
    np.testing.assert_allclose(strip[::7, -56::7], images[1, ..., 0], atol=3)
    outputs.save_interpolation(model, "classes.png", seed=1, labels=("a", "b"), truncation=0.5)
    z = 0.5 * np.random.default_rng(1).standard_normal((1, 4))
    strip = np.asarray(Image.open("classes.png"))
    np.testing.assert_allclose(strip[::7, -56::7], model.generate(z, "b")[0, ..., 0], atol=1)


def test_outputs_apply_the_training_preprocessing_and_escape_file_names():
    model, names = build_small_model("mnist_ali"), ["=1+1.png", 'a,"b".png', "é.png"]
    Path("photos").mkdir()
    for name, level in zip(names, (0, 250, 100), strict=True):
        Image.new("RGB", (30, 20), (level,) * 3).save(Path("photos", name))
    expected_images = np.uint8([0, 250, 100]).repeat(64).reshape(3, 8, 8, 1)

    outputs.save_encodings(model, "photos", "latents.csv")
    assert [row[0] for row in read_csv_rows("latents.csv")] == ["./=1+1.png", *names[1:]]
    np.testing.assert_allclose(
        np.float32([row[1:] for row in read_csv_rows("latents.csv")]),
        model.encode(expected_images),
        atol=1e-6,
    )
    scores = outputs.save_scores(model, "photos", "scores.csv")
    assert [name for name, _ in scores] == [
        names[i] for i in np.argsort(-model.anomaly_score(expected_images))
    ]
    assert read_csv_rows("scores.csv")[0][0] == names[1] and Path("scores.png").exists()
    outputs.save_reconstructions(model, "photos", "pairs.png")
    assert Image.open("pairs.png").size == (3 * 58 - 2, 2 * 58 - 2)
    outputs.save_interpolation(
        model, "strip.png", [Path("photos", name) for name in names[:2]], steps=5
    )
    assert Image.open("strip.png").size == (5 * 58 - 2, 56)
    outputs.save_interpolation(model, "loop.gif", steps=4, seed=0)
    assert Image.open("loop.gif").n_frames == 6


@pytest.mark.parametrize(
    ("save_function", "arguments", "message"),
    [
        (outputs.save_samples, {"out": "grid.doc"}, "Use: .png.*Received: out='grid.doc'"),
        (outputs.save_samples, {"out": "grid.png", "count": 5000}, "Received: count=5000"),
        (outputs.save_interpolation, {"out": "row.png", "steps": 5000}, "Received: steps=5000"),
        (outputs.save_interpolation, {"out": "row.png", "ends": ["a.png"]}, "two images or none"),
    ],
)
def test_invalid_arguments_raise_input_error(save_function, arguments, message):
    with pytest.raises(mk.InputError, match=message):
        save_function(build_small_model(family="mlp"), **arguments)


def test_overwrite_replaces_all_samples_and_keeps_other_files():
    model = build_small_model(family="mlp")
    outputs.save_samples(model, "samples/", 5, seed=0)
    Path("samples/notes.txt").write_text("notes")
    outputs.save_samples(model, "samples/", 2, seed=1, overwrite=True)
    assert sorted(os.listdir("samples")) == ["000000.png", "000001.png", "notes.txt"]
    np.testing.assert_array_equal(Image.open("samples/000001.png"), model.sample(2, 1)[1, ..., 0])

    expected = read_files("samples")
    with limit_file_size(50), pytest.raises(OSError, match="too large"):
        outputs.save_samples(model, "samples/", 3, seed=2, overwrite=True)
    assert read_files("samples") == expected

    Image.new("L", (8, 8)).save("samples/000007.png")
    expected = read_files("samples")
    with pytest.raises(mk.InputError, match=r"000007\.png is not marked"):
        outputs.save_samples(model, "samples/", 8, overwrite=True)
    with pytest.raises(mk.InputError, match="is a file"):
        outputs.save_samples(model, "samples/notes.txt/", overwrite=True)
    assert read_files("samples") == expected
