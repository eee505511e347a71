"""Runs each benchmark with `--quick`.

A subprocess spends most of its time importing Keras, so the tests replace most subprocesses with
in-process calls. The worker protocol is tested separately, with a trainer that needs no Keras.
"""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import migan_keras as mk
from migan_cli import commands, usage

STUB_TRAINER = """
import os
import numpy as np

class Trainer:
    def __init__(self, job, images):
        self.images = images

    def train_steps(self, step_count):
        print("This line must not reach the response stream.")

    def generate_images(self, count):
        return self.images[:count]

    def get_metadata(self):
        prefixes = ("XLA_PYTHON_", "TF_FORCE_", "REMOVED_")
        return {"environment": {k: v for k, v in os.environ.items() if k.startswith(prefixes)}}

    def measure_matmul_rate(self):
        raise RuntimeError("stub failure")
"""


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def add_benchmarks_to_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


@pytest.fixture
def run_benchmark(monkeypatch, capsys, cache_directory):
    """Returns a function that runs a script, checks `column`, and returns the first table."""

    def run_script(script, column, *arguments):
        monkeypatch.setenv("MIGAN_CACHE", str(cache_directory))
        monkeypatch.setattr(sys, "argv", [script, "--quick", *arguments])
        importlib.import_module(script).main()
        record = json.loads(Path(f"benchmark-results/{script}.json").read_text())
        _, hardware, versions, rows, *_ = record.values()
        assert hardware and "keras" in versions
        assert rows and all(abs(row[column]) < 1e9 for row in rows)
        assert f"| {column}" in capsys.readouterr().out
        return rows

    return run_script


@pytest.fixture
def in_process_workers(monkeypatch):
    class InProcessWorker:
        def __init__(self, job, environment):
            self.session = importlib.import_module("common.worker_process").TrainingSession(
                json.loads(json.dumps(job))
            )

        def call_method(self, method_name, *arguments):
            return json.loads(json.dumps(getattr(self.session, method_name)(*arguments)))

        def close(self):
            pass

    monkeypatch.setattr("common.workers.BenchmarkWorker", InProcessWorker)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "column"),
    [
        ("anomalies", "PCA 32"),
        ("calibration", "error"),
        ("few_labels", "error %"),
        ("gaussians", "within 3 sigma"),
        ("latency", "1 image ms"),
        ("overhead", "of train_step"),
        ("own_data", "coverage"),
        ("pi_study", "recall"),
    ],
)
def test_script_publishes_results(run_benchmark, script, column):
    run_benchmark(script, column)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["agreement", "kill_and_resume"])
def test_script_matches_reference_values(run_benchmark, script):
    assert max(row["difference"] for row in run_benchmark(script, "difference")) < 2e-3


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize(
    ("script", "column"), [("throughput", "images/s"), ("time_to_quality", "frechet_distance")]
)
def test_script_compares_with_baselines(run_benchmark, script, column):
    assert len(run_benchmark(script, column)) >= 2


@pytest.mark.slow
def test_folder_scale_reports_peak_memory(run_benchmark, monkeypatch):
    monkeypatch.setattr("folder_scale.call_in_subprocess", lambda function, *args: function(*args))
    run_benchmark("folder_scale", "peak MB")


@pytest.mark.slow
def test_class_coverage_forwards_train_arguments(run_benchmark, monkeypatch):
    def run_in_process(command, check):
        assert command[1:4] == ["-m", "migan_cli", "train"]
        arguments, options = usage.parse("train", command[4:])
        commands.train(*arguments, **options)

    fields = importlib.import_module("common.workloads").QUICK_FIELDS
    np.save("images.npy", mk.load_data().examples[:100])
    Path("recipe.toml").write_text(mk.load_recipe("quickstart").replace(**fields).to_toml())
    monkeypatch.setattr("class_coverage.subprocess", SimpleNamespace(run=run_in_process))
    run_benchmark("class_coverage", "rarest_class", "--", "recipe.toml", "--data=images.npy")


def test_summary_uses_first_evaluation_at_target_distance():
    summarize_runs = importlib.import_module("time_to_quality").summarize_runs
    torch_row, tutorial_row = summarize_runs(
        [
            {"contender": "ours", "seconds": [10, 20, 30], "distances": [3.0, 2.0, 1.0]},
            {"contender": "torch", "trained s": 50, "frechet_distance": 2.0},
            {"contender": "tutorial", "trained s": 50, "frechet_distance": 0.5},
        ]
    )
    assert (torch_row["speedup"], tutorial_row["speedup"]) == ("2.5x", "not reached")


@pytest.fixture
def stub_worker(monkeypatch):
    Path("stub_trainer.py").write_text(STUB_TRAINER)
    monkeypatch.setenv("REMOVED_VARIABLE", "1")
    environment = {"PYTHONPATH": str(Path.cwd()), "REMOVED_VARIABLE": None}
    job = {"module": "stub_trainer", "shape": [4, 4, 1]}
    (worker,) = importlib.import_module("common.workers").start_workers([(job, environment)])
    yield worker
    worker.close()


def test_worker_trains_and_saves_samples(stub_worker):
    assert stub_worker.call_method("train_for_seconds", 1e-9)["steps"] == 1
    stub_worker.call_method("save_samples", 3, "samples.npy")
    assert np.load("samples.npy").shape == (3, 4, 4, 1)


def test_worker_allocates_gpu_memory_on_demand(stub_worker):
    environment = stub_worker.call_method("collect_statistics", 1)["environment"]
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert environment["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert "REMOVED_VARIABLE" not in environment


def test_worker_failure_reports_stderr(stub_worker):
    with pytest.raises(SystemExit, match="RuntimeError: stub failure"):
        stub_worker.call_method("measure_matmul_rate")


def test_table_benchmark_counts_invalid_rows_and_scores_a_classifier():
    tables = importlib.import_module("tables")
    train = pd.DataFrame({"group": ["a", "b"] * 50, "count": [0, 9] * 50})
    rows = pd.DataFrame({"group": ["a", "a", "a", "c"], "count": [5, 4.5, -1, 0]})
    assert tables.count_invalid_rows(train, rows) == 3
    inverted = train.assign(count=9 - train["count"])
    assert [tables.compute_test_auroc(train, x, train, "group") for x in (train, inverted)] == [
        1,
        0,
    ]
