import functools
import json
import re
import shlex
import shutil
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SMALL_MODEL_FIELDS, create_noise_images, run_migan, run_python

import migan_keras as mk
from migan_cli import main


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Runs a command in this process, without a second import of Keras.

    The function returns the exit status, the standard output and the standard error.
    """
    monkeypatch.setattr(main, "suppress_framework_logs", lambda: None)

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["migan", *shlex.split(line)])
        return main.main(), *capsys.readouterr()

    return run_command


def test_help_imports_no_framework():
    result = run_python("-X", "importtime", "-m", "migan_cli", "train", "--help")
    assert "--image-size" in result.stdout
    assert " keras" not in result.stderr and " numpy" not in result.stderr


def test_train_passes_flags_and_overrides_as_fields(run_command, monkeypatch):
    calls = []
    monkeypatch.setattr(mk, "train", lambda recipe, **options: calls.append(options))
    exit_status, _, _ = run_command(
        "train --set loss=hinge --set=r1=[1,0] --set minutes=None --set source=gaussians "
        "--generator-learning-rate 1e-4 --discriminator-learning-rate 4e-4"
    )
    expected = {
        "loss": "hinge",
        "r1": [1, 0],
        "minutes": None,
        "source": "gaussians",
        "generator_learning_rate": 1e-4,
        "discriminator_learning_rate": 4e-4,
    }
    assert exit_status == 0 and expected.items() <= calls[0].items()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train --step 3", "Did you mean --steps?"),
        ("train --pi half", "--pi=half"),
        ("train --pi 1.5", "between 0 and 1"),
        ("train --steps 0", "steps=0"),
        ("train --steps 5 --minutes 1", "not both"),
        ("train --set r1", "NAME=VALUE"),
        ("train --set r1=high", "r1='high'"),
        ("train --set generator_rate=0.1", "Did you mean 'generator_learning_rate'"),
        ("train --set recipe=quickstart", "Unknown field 'recipe'"),
        ("train --set format_version=9", "Unknown field 'format_version'"),
        ("train gaussians_gan --set family=mpl", "Unknown family 'mpl'"),
        ("train --lecam 0.1", "--set NAME=VALUE"),
        ("train --image-size big", "like 64"),
        ("train mnist_gn", "Did you mean 'mnist_gan'"),
        ("train --data ./nowhere", "no file or "),
        ("train quickstart --data gaussians", "vectors"),
        ("train gaussians_gan --data fashion_mnist_10k", "works on N x 2"),
        ("sample", "Expected migan sample MODEL"),
        ("sample gaussians_ali", "--out is required"),
        ("sample gaussians_ali --out x.doc", "Use: .png"),
        ("sample gaussians_ali --truncation 3 --out x.png", "truncation=3.0"),
        ("interpolate mnist_cgan --to-label 3 --out x.png", "needs --label"),
        ("sample nowhere.keras --out x.png", "no .keras file"),
        ("sample svhn_gan --out x.png", "no pretrained weights"),
        ("export gaussians_ali --format tflite --out x", "litert"),
        ("export gaussians_ali --out g.h5", "Cannot export a .h5 file"),
        ("compare gaussians fashion_mnist_10k", "differ in shape"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_files(run_command, line, message):
    exit_status, stdout, stderr = run_command(line)
    assert exit_status in (1, 2) and not stdout and not list(Path().glob("[!.]*"))
    assert message in stderr and stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "expected_source", "expected_fid"),
    [
        ("a", "a", None),
        ("a b c --reference-fid", ["a", "b", "c"], True),
        ("a --reference-fid-weights weights.pth", "a", "weights.pth"),
    ],
)
def test_evaluate_passes_models_and_reference_fid(
    run_command, monkeypatch, line, expected_source, expected_fid
):
    monkeypatch.setattr(mk, "evaluate", lambda x, **options: [x, options.get("reference_fid")])
    assert run_command(f"evaluate {line}")[1] == f"{[expected_source, expected_fid]}\n"


def test_interpolate_passes_a_pair_of_labels(run_command, monkeypatch):
    model = types.SimpleNamespace(data_spec=types.SimpleNamespace(class_names=("cat", "dog")))
    monkeypatch.setattr(mk, "from_preset", lambda source: model)
    monkeypatch.setattr(mk.outputs, "save_interpolation", lambda _, labels, **options: labels)
    assert "('dog', 0)" in run_command("interpolate m --label dog --to-label 0 --out x.gif")[2]


def test_zoo_lists_and_shows_entries(run_command):
    pretrained, untrained = (
        re.findall(r"^  (\w+)", section, re.MULTILINE)
        for section in run_command("zoo")[1].split("Recipes without weights")
    )
    assert pretrained == mk.list_presets() and sorted(pretrained + untrained) == mk.list_recipes()
    assert "migan train gaussians_ali" in run_command("zoo show gaussians_ali")[1]
    assert 'family = "ali_svhn"' in run_command("zoo show svhn_ali")[1]


@pytest.mark.slow
def test_inference_and_compare_commands_on_pretrained_model(run_command, monkeypatch):
    monkeypatch.setattr(mk, "from_preset", functools.cache(mk.from_preset))
    np.save("points.npy", [[0, 0], [9, 9], [2, -4]])
    assert (
        run_command("score gaussians_ali --data points.npy --out scores.csv")[1].split()[1] == "1"
    )
    for line in (
        "encode gaussians_ali --data points.npy --out latents.npz",
        "reconstruct gaussians_ali --data points.npy --out reconstructions.npz",
        "project gaussians_ali --data points.npy --steps 5 --out projections.png",
        "interpolate gaussians_ali --truncation 0.5 --out path.png",
        "sample gaussians_ali --count 300 --out samples.npz",
    ):
        assert run_command(line)[0] == 0
    np.testing.assert_allclose(
        np.load("reconstructions.npz")["images"][[0, 2]], [[0, 0], [2, -4]], atol=0.3
    )
    np.save("shifted.npy", np.load("samples.npz")["images"] + 20)
    results = json.loads(
        run_command("compare gaussians shifted.npy --pile samples.npz --count 300 --json")[1]
    )
    assert results["information"]["bits"] > 0.9 and results["coin"]["high"] < 0.1


@pytest.mark.slow
def test_installed_wheel_trains_without_framework_logs():
    for name in ("migan_keras", "migan_cli", "zoo"):
        shutil.copytree(ROOT / name, f"source/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "source")
    shutil.rmtree("source")
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {
            "migan_keras",
            "migan_cli",
        }
        assert {"report.html", "fashion_mnist_10k.LICENSE"} < {
            Path(n).name for n in wheel.namelist()
        }
    # Without site processing, the editable install of the checkout cannot be found.
    package_paths = [path for path in sys.path if Path(path).name == "site-packages"]
    paths = f"import sys; sys.path[:] = ['site', *sys.path[3:], *{package_paths!r}]"
    script = f"{paths}; from migan_cli.main import main; sys.exit(main())"
    overrides = [f"--set={name}={value}" for name, value in SMALL_MODEL_FIELDS.items()]
    result = run_python(
        "-S", "-c", script, "train", "--steps=20", "--set=optimizer=adam", *overrides
    )
    assert result.stdout == ""
    assert {line.split()[0] for line in result.stderr.splitlines()} == {
        "GAN",
        "Training",
        "Step",
        "Done",
    }
    model = mk.from_preset("runs/quickstart")
    assert model.step == 20 and model.generator.input_shape == (
        None,
        SMALL_MODEL_FIELDS["latent_dim"],
    )
    assert Path("runs/quickstart/samples.png").exists()


@pytest.mark.slow
@pytest.mark.jax_only
def test_jax_backend_runs_without_tensorflow():
    Path("blocker").mkdir()
    Path("blocker/sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    environment = {"PYTHONPATH": [str(Path("blocker").absolute())]}
    assert run_python("-c", "import tensorflow", check=False, **environment).returncode
    np.save("images.npy", create_noise_images())
    Path("recipe.toml").write_text(
        mk.load_recipe("mnist_gan")
        .replace(**SMALL_MODEL_FIELDS, shape=(8, 8, 1), optimizer="adam")
        .to_toml()
    )
    run_migan("train", "recipe.toml", "--data=images.npy", "--steps=5", "--out=run", **environment)
    run_migan("sample", "run", "--out=samples.npz", "--seed=1", KERAS_BACKEND="tensorflow")
    expected = mk.from_preset("run").sample(seed=1)
    np.testing.assert_allclose(np.load("samples.npz")["images"], expected, atol=1)
    assert list(Path("run/logs").glob("events.*")) and list(Path("run/checkpoints").glob("step-*"))
    table = run_python(ROOT / "benchmarks/throughput.py", "--quick", **environment).stdout
    assert "migan-keras, defaults" in table and "usual Keras" not in table
