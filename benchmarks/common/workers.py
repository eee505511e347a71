"""Runs each benchmarked implementation in a subprocess with its own environment."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE
from typing import Any

from common.workloads import Job

# Overrides of `os.environ`. A value of `None` unsets the variable.
Environment = dict[str, str | None]

_BENCHMARKS_DIRECTORY = Path(__file__).absolute().parents[1]
_MAX_STDERR_LENGTH = 3000
# Workers share a GPU, and by default JAX and TensorFlow each reserve most of its memory.
_GPU_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class BenchmarkWorker:
    """The client of a `worker_process`, which is idle between calls.

    Scripts interleave short calls to their workers, so that a drift in the machine's speed affects
    all of them equally.
    """

    def __init__(self, job: Job, environment: Environment | None = None) -> None:
        merged = {**_GPU_ENVIRONMENT, **os.environ, **(environment or {})}
        variables = {name: value for name, value in merged.items() if value is not None}
        search_path = [str(_BENCHMARKS_DIRECTORY), variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
        command = [sys.executable, "-m", "common.worker_process", json.dumps(job)]
        self._job = job
        self._stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            command, env=variables, text=True, stdin=PIPE, stdout=PIPE, stderr=self._stderr
        )

    def call_method(self, method_name: str, *arguments: Any) -> Any:
        """Calls a method of the subprocess's `TrainingSession`, and returns its result."""
        print(json.dumps([method_name, *arguments]), file=self._process.stdin, flush=True)
        if response := self._process.stdout.readline():
            return json.loads(response)
        self._stderr.seek(0)
        stderr = self._stderr.read()[-_MAX_STDERR_LENGTH:]
        raise SystemExit(f"The worker exited during {method_name}, with job={self._job}:\n{stderr}")

    def close(self) -> None:
        self._process.communicate()
        self._stderr.close()


def start_workers(jobs: list[tuple[Job, Environment]]) -> list[BenchmarkWorker]:
    """Starts a worker for each job and environment, and waits until all are initialized."""
    workers = [BenchmarkWorker(job, environment) for job, environment in jobs]
    for worker in workers:
        worker.call_method("train_for_seconds", 0)
    return workers
