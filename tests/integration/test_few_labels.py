import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import SMALL_MODEL_FIELDS, create_noise_images, create_vectors

import migan_keras as mk
from migan_cli import commands, usage
from migan_keras.reports import candidates


def run_command(name, *tokens):
    arguments, options = usage.parse(name, list(tokens))
    getattr(commands, name)(*arguments, **options)


@pytest.mark.slow
def test_partly_labelled_directory_trains_resumes_and_classifies(capsys):
    directories = ["=cmd", "=cmd", "dog", "dog", "unlabelled", *[""] * 35]
    for index, image in enumerate(create_noise_images(40)):
        Path("photos", directories[index]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[:, :, 0]).save(Path("photos", directories[index], f"{index}.png"))
    flags = ["--data", "photos", "--classifier", "--out", "run", "--set=augment=false"]
    flags += [f"--set={k}={v}" for k, v in (SMALL_MODEL_FIELDS | {"family": "mlp"}).items()]
    run_command("train", *flags, "--steps", "2")
    run_command("train", *flags, "--steps", "2")
    messages = capsys.readouterr().err
    assert "has completed its 2 steps" in messages
    assert "4 of the 40 training examples have labels: 2 per class." in messages

    model = mk.from_preset("run")
    model.save_preset("preset")
    run_command("classify", "preset", "--data", "photos", "--out", "classes.csv")
    with open("classes.csv", encoding="utf-8-sig") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert len(rows) == 40 and "./=cmd/0.png" in rows
    expected = model.classify(create_noise_images(40)[39:])[0]
    assert float(rows["39.png"]["p(dog)"]) == pytest.approx(expected[1], abs=1e-5)
    assert rows["39.png"]["class"] == ["'=cmd", "dog"][expected.argmax()]
    correct_count = sum(rows[f"./=cmd/{i}.png"]["class"] == "'=cmd" for i in (0, 1))
    correct_count += sum(rows[f"dog/{i}.png"]["class"] == "dog" for i in (2, 3))
    assert f"{correct_count / 4:.1%} of 4 labelled examples" in capsys.readouterr().err
    assert len(candidates.load_splits(model, None, Path("run")).train.examples) == 40

    Path("photos/39.png").rename("photos/dog/39.png")
    with pytest.raises(mk.InputError, match="different data"):
        run_command("train", *flags, "--steps", "4")


@pytest.mark.parametrize(("labels_per_class", "warp"), [(2, 1.0), (20, 0.5), (100, 0.15)])
def test_for_data_selects_a_classifier_for_the_label_minus_one(labels_per_class, warp):
    labels = np.where(np.arange(210) < 2 * labels_per_class, np.arange(210) % 2, -1)
    images = create_noise_images(210, (17, 30, 3))
    model = mk.for_data(images, labels=labels, **SMALL_MODEL_FIELDS)
    assert model.class_names == ("0", "1") and model.options.warp == warp
    assert not model.data_spec.class_names and model.discriminator.output_shape[0] == (None, 2)


def test_invalid_requests_name_their_cause():
    vectors = create_vectors(20)
    with pytest.raises(mk.InputError, match="at least 2 classes"):
        mk.train(data=(vectors, [0] + [-1] * 19), classifier=True)
    with pytest.raises(mk.InputError, match="Remove --conditional"):
        mk.train(data=vectors, classifier=True, conditional=True)
    with pytest.raises(mk.InputError, match="only with --classifier"):
        mk.for_data(vectors, warp=1.0)
    with pytest.raises(mk.InputError, match="no classifier"):
        run_command("classify", "gaussians_ali", "--data", "gaussians", "--out", "classes.csv")
    assert not Path("runs").exists()


@pytest.mark.slow
def test_report_has_the_accuracy_on_the_test_split():
    vectors, labels = create_vectors(400), np.arange(400) % 2
    partial_labels = np.where(np.arange(400) < 10, labels, -1)
    np.savez("data.npz", x_train=vectors, y_train=partial_labels, x_test=-vectors, y_test=labels)
    model = mk.for_data(vectors, labels=partial_labels, **SMALL_MODEL_FIELDS)
    report = mk.evaluate(model, "data.npz", count=400)
    expected = np.mean(model.classify(-vectors).argmax(axis=1) == labels)
    assert report.results["classifier"]["accuracy"] == pytest.approx(expected)
    assert "The classifier, on held-out examples" in str(report)
