"""Files of format 1 load, resume, and reproduce the outputs of the code that wrote them.

The run and the preset at the top level are from release 0.1.0, and the rest from commit 7ef3290.
"""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from support import ROOT, build_joint_discriminator, build_mlp, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.runs.directory import RunDirectory

FIXTURES = ROOT / "tests/fixtures/format_1"
TRAINING_DATA = {
    "conditional": (create_noise_images(360), np.minimum(np.arange(360) % 16, 11).astype(str)),
    "vectors": (create_vectors(2500) * [1, 10, 100] + 1000, None),
    "side_observer": (create_vectors(), None),
}


def assert_stored_samples(model, name, key="samples"):
    expected = np.load(FIXTURES / name / "outputs.npz")[key]
    tolerance = 1 if expected.dtype == np.uint8 else 1e-3
    np.testing.assert_allclose(model.sample(4, seed=0).astype(float), expected, atol=tolerance)


@pytest.mark.both_backends
@pytest.mark.parametrize("source", ["run", "preset"])
def test_stored_model_reproduces_its_outputs(source):
    model, expected = mk.from_preset(FIXTURES / source), np.load(FIXTURES / "outputs.npz")
    np.testing.assert_allclose(model.sample(4, seed=0), expected["samples"], atol=1)
    np.testing.assert_allclose(model.encode(create_noise_images(4)), expected["latents"], atol=1e-4)


@pytest.mark.slow
def test_stored_run_resumes_with_its_own_recipe(capsys):
    shutil.copytree(FIXTURES / "run", "run")
    Path("run/model.keras").rename("run/best.keras")  # Resumes from the checkpoint.
    model = mk.train("run", create_noise_images(), "run", steps=6)
    assert "Resuming at step 4" in capsys.readouterr().err
    assert int(model.optimizer.iterations.numpy()) == 6
    assert not isinstance(model.optimizer.generator, mk.Muon)


@pytest.mark.both_backends
@pytest.mark.parametrize(
    "source",
    [
        *(f"{name}/{file}" for name in ("conditional", "vectors") for file in ("run", "preset")),
        "side_observer/preset",
        "side_observer/checkpoints/step-0000000003.keras",
    ],
)
def test_each_model_type_reproduces_its_outputs(source):
    name, model = source.split("/")[0], mk.from_preset(FIXTURES / source)
    assert_stored_samples(model, name)
    examples, labels = TRAINING_DATA[name]
    logits = model.logits(examples[:4], None if labels is None else labels[:4])
    np.testing.assert_allclose(
        logits, np.load(FIXTURES / name / "outputs.npz")["logits"], atol=1e-4
    )
    assert model.training_state.schedule_steps.numpy() == (10_000 if name == "side_observer" else 4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conditional", "vectors"])
def test_a_resumed_run_keeps_its_classes_and_held_out_examples(name):
    shutil.copytree(FIXTURES / name / "run", "run")
    examples, labels = TRAINING_DATA[name]
    data = examples if labels is None else (examples, labels)
    assert_stored_samples(mk.train("run", data, "run", steps=6), name, "resumed_samples")
    data = examples if labels is None else (examples + 0.25, labels)  # Format 1 rounded pixels.
    assert mk.train("run", data, "run", steps=6).step == 6
    loaded = mk.load_data(examples)
    indices = np.sort(np.random.default_rng(0).permutation(len(examples))[: len(examples) // 10])
    held_out = RunDirectory(Path("run")).hold_out(loaded)[1]
    np.testing.assert_array_equal(held_out.examples, loaded.examples[indices])
    with pytest.raises(mk.InputError, match="different data"):
        mk.train("run", examples[1:] if labels is None else (examples, labels[::-1]), "run")


def test_a_stored_checkpoint_resumes():
    shutil.copytree(FIXTURES / "side_observer/checkpoints", "checkpoints")
    model = mk.ALI(
        build_mlp(2, 3, keras.layers.Dropout(0.2)), build_mlp(3, 4), build_joint_discriminator(3, 2)
    )
    model.compile()
    options = {"epochs": 2, "verbose": 0, "callbacks": [mk.callbacks.Checkpoint("checkpoints")]}
    with pytest.raises(mk.InputError, match="differs in its data"):
        model.fit(create_vectors(seed=1), **options)
    model.fit(create_vectors(), **options)
    assert_stored_samples(model, "side_observer", "resumed_samples")


def test_a_stored_checkpoint_recognises_data_that_was_split_by_position():
    examples, checkpoint = create_vectors(400), mk.callbacks.Checkpoint("checkpoints")
    training_examples = examples[np.sort(np.random.default_rng(0).permutation(400)[40:])][:180]
    digest = hashlib.sha256(
        training_examples[np.linspace(0, 179, 64).astype(int)].tobytes()
    ).hexdigest()
    (original,) = FIXTURES.glob("side_observer/checkpoints/*.keras")
    checkpoint.directory.mkdir()
    with zipfile.ZipFile(original) as old, zipfile.ZipFile("checkpoints/step-3.keras", "w") as new:
        progress = json.loads(old.read("progress.json"))
        progress["identity"]["data"] = digest
        for name in old.namelist():
            new.writestr(name, json.dumps(progress) if name == "progress.json" else old.read(name))
    model = mk.ALI(
        build_mlp(2, 3, keras.layers.Dropout(0.2)), build_mlp(3, 4), build_joint_discriminator(3, 2)
    )
    model.compile()
    train = mk.load_data(examples).hold_out()[0]
    model.fit(train, validation_split=0.5, callbacks=[checkpoint], verbose=0)
    assert_stored_samples(model, "side_observer")


@pytest.mark.parametrize("entry_point", ["train", "fit"])
def test_checkpoint_with_renamed_options_is_restored(entry_point):
    shutil.copytree(FIXTURES / "vectors/run", "run", ignore=shutil.ignore_patterns("model.keras"))
    with zipfile.ZipFile("run/checkpoints/step-0000000004.keras") as archive:
        options = json.loads(archive.read("progress.json"))["identity"]["options"]
    assert {"average_momentum", "rate_factor"} < set(options)
    examples = TRAINING_DATA["vectors"][0]
    if entry_point == "train":
        model = mk.train("run", examples, "run")
    else:
        model, checkpoint = mk.from_recipe("run"), mk.callbacks.Checkpoint("run/checkpoints")
        model.fit(mk.load_data(examples).hold_out()[0], callbacks=[checkpoint], verbose=0)
    assert model.step == 4 and model.options.ema_momentum == 0.995
    assert_stored_samples(model, "vectors")


def test_stored_weights_get_their_scale_from_the_file_or_from_the_next_fit(capsys):
    model = mk.from_recipe(FIXTURES / "vectors/run")
    model.load_weights(FIXTURES / "vectors/run/model.keras")
    assert_stored_samples(model, "vectors")
    model = mk.from_recipe(FIXTURES / "vectors/run")
    model.load_weights(FIXTURES / "vectors/model.weights.h5")
    assert capsys.readouterr().err.count("standardised units") == 1
    examples = TRAINING_DATA["vectors"][0]
    model.fit(examples[np.random.default_rng(0).permutation(2500)[250:]], epochs=0)
    assert_stored_samples(model, "vectors")
