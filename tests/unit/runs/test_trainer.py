import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pytest
from support import (
    SMALL_MODEL_FIELDS,
    assert_same_state,
    build_mlp,
    create_environment,
    create_noise_images,
    create_vectors,
)

import migan_keras as mk
from migan_keras.callbacks.checkpoint import lock_directory
from migan_keras.callbacks.events import read_curves
from migan_keras.models import checkpoint_files
from migan_keras.recipes.recipe import parse_recipe
from migan_keras.runs.directory import RunDirectory

FIELDS = {"width": 8, "depth": 1, "r1": 0, "r2": 0, "batch_size": 16}
POINTS = create_vectors(400, 2)


def train_run(**options):
    return mk.train("gaussians_gan", **{"data": POINTS, "out": "run"} | FIELDS | options)


def list_checkpoints():
    return checkpoint_files.list_checkpoints(Path("run/checkpoints"))


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture(scope="module")
def template_project(tmp_path_factory):
    """A directory with `points.npy` and a run of 4 steps on it, under a relative path."""
    directory = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        np.save("points.npy", POINTS)
        model = train_run(data="points.npy", steps=4)
    assert "points" not in model.recipe_text
    return directory


@pytest.fixture
def completed_run(template_project):
    shutil.copytree(template_project, ".", dirs_exist_ok=True)


@pytest.mark.slow
def test_run_killed_during_a_save_resumes_to_the_same_weights():
    np.save("images.npy", create_noise_images(400))
    recipe = mk.load_recipe("quickstart").replace(
        **SMALL_MODEL_FIELDS, family="mlp", shape=(8, 8, 1), augment=True, steps=200
    )
    Path("recipe.toml").write_text(recipe.to_toml())
    command = "-m migan_cli train recipe.toml --data images.npy --out run --checkpoint-seconds 0"
    process = subprocess.Popen([sys.executable, *command.split()], env=create_environment())
    while process.poll() is None and not (
        list_checkpoints() and any(Path("run/checkpoints").glob(".partial-*"))
    ):
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    resumed = mk.train("recipe.toml", "images.npy", "run")
    assert_same_state(resumed, mk.train("recipe.toml", "images.npy", "uninterrupted"))
    assert not list(Path("run").rglob(".partial-*"))
    steps = [step for step, _ in read_curves(Path("run/logs"))["bits/bound"]]
    assert steps == sorted(set(steps)) and steps[-1] == 200


def test_run_directory_belongs_to_one_run(completed_run):
    expected_names = "recipe.toml run.json model.keras best.keras samples.png checkpoints logs"
    expected_names += " progress.gif"
    assert {path.name for path in Path("run").glob("[!.]*")} == set(expected_names.split())
    saved_bytes = Path("run/model.keras").read_bytes()
    for options, message in (
        ({"pi": 0.3}, "pi = 0.5, not 0.3"),
        ({"data": POINTS[1:]}, "different data"),
        ({"out": "."}, "not a run's"),
    ):
        with pytest.raises(mk.InputError, match=message):
            train_run(steps=4, **options)
    with pytest.raises(mk.InputError, match="holds a run of a recipe"):
        mk.train(mk.GAN(build_mlp(2, 2), build_mlp(2, 1)), POINTS, "run")
    assert train_run(steps=2).step == mk.load_recipe("run").training.steps == 4
    assert Path("run/model.keras").read_bytes() == saved_bytes
    lock = lock_directory(Path("run"))
    with pytest.raises(mk.InputError, match="in use by another process"):
        train_run(steps=8)
    lock.release()


@pytest.mark.slow
def test_run_uses_its_highest_intact_step(completed_run, capsys):
    flip_bit(list_checkpoints()[-1])
    os.truncate("run/best.keras", 1000)
    assert train_run(steps=8).step == keras.saving.load_model("run/best.keras").step == 8
    messages = capsys.readouterr().err
    assert messages.count("is corrupted") == 2 and "Resuming at step 4" in messages

    os.utime("run/checkpoints/step-0000000004.keras", (2**32, 2**32))
    os.truncate("run/model.keras", 1000)
    assert mk.from_preset("run").step == 8
    train_run(steps=8)  # Writes model.keras again, from the checkpoint.
    shutil.rmtree("run/checkpoints")
    assert mk.from_preset("run").step == 8
    for content, message in (
        ("{", "is corrupted"),
        ('{"format_version": 99}', "was saved by a newer"),
    ):
        Path("run/run.json").write_text(content)
        with pytest.raises(mk.InputError, match=rf"run\.json {message}"):
            mk.from_preset("run")


@pytest.mark.slow
def test_evaluate_finds_and_verifies_the_data_of_a_run(template_project, completed_run):
    np.save("points.npy", POINTS[:100])  # The absolute path of the run's data takes precedence.
    report = mk.evaluate("run", count=500)
    assert report.results["features"]["real_count"] == 360
    assert report.title == "run on points.npy"
    assert "Held-out distance" in report.save_html("report.html").read_text()

    run = RunDirectory(Path("run"))
    run.write_record(run.read_record() | {"data_path": str(template_project / "moved.npy")})
    for model_path in ("run", "run/best.keras"):
        with pytest.raises(mk.InputError, match="has changed since"):
            mk.evaluate(model_path)
    np.save("points.npy", POINTS)
    assert mk.evaluate("run", count=500).results["features"]["real_count"] == 360


@pytest.mark.slow
def test_timed_run_completes_its_schedules_and_records_no_source_for_arrays():
    model = train_run(minutes=0.005, profile=True)
    assert float(model.training_state.compute_progress()) == 1
    assert json.loads(Path("run/run.json").read_text())["steps"] == model.step
    assert list(Path("run/logs").rglob("*.xplane.pb"))
    for evaluated in ("run", model):
        with pytest.raises(mk.InputError, match="--data"):
            mk.evaluate(evaluated)
    model.fit(mk.load_data("gaussians").sample_subset(100), epochs=0)
    assert parse_recipe(model.recipe_text).data.source == "gaussians"


@pytest.mark.jax_only
def test_timed_run_on_jax_allocates_little_memory():
    tracemalloc.start()
    try:
        assert train_run(minutes=0.001).step > 0
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


def test_fine_tuning_starts_from_the_weights_in_an_available_directory(completed_run, capsys):
    shutil.copytree("run", "runs/run")
    tuned = mk.train(data=POINTS, start_from="run", steps=1, generator_learning_rate=1e-9)
    np.testing.assert_allclose(tuned.sample(8, 0), mk.from_preset("run").sample(8, 0), atol=1e-4)
    assert "different initial weights, so this run goes to runs/run-2" in capsys.readouterr().err
    assert Path("runs/run-2/model.keras").exists()


def test_encoder_run_is_calibrated_on_its_held_out_split():
    model = mk.train("gaussians_ali", POINTS, "run", steps=1, **FIELDS)
    held_out = mk.load_data(POINTS).hold_out()[1]
    # Of 40 held-out scores, the threshold for a rate of 2 / 41 is the second highest.
    expected = np.sort(model.anomaly_score(held_out))[-2]
    assert mk.from_preset("run").anomaly_threshold(0.05) == pytest.approx(expected, rel=1e-4)
