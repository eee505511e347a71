"""Sends SIGKILL to runs at random times, half of them during a save, and resumes them."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import common
import numpy as np
from common import workloads

import migan_keras as mk

BATCH_SIZE = 16


def _flatten_state(model: Any) -> np.ndarray:
    variables = [*model.weights, *model.optimizer.variables]
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


def _start_and_kill_run(
    arguments: list[str], run_directory: Path, delay_seconds: float, during_save: bool
) -> bool:
    """Kills `migan train` after `delay_seconds`. If it finishes first, retries at half the delay.

    Returns whether the process left an incomplete checkpoint.
    """

    def has_partial_checkpoint() -> bool:
        return any((run_directory / "checkpoints").glob(".partial-*"))

    command = [sys.executable, "-m", "migan_cli", "train", *arguments, f"--out={run_directory}"]
    process = subprocess.Popen([*command, "--checkpoint-seconds=0.3"], stderr=subprocess.DEVNULL)
    while process.poll() is None and not (run_directory / "run.json").exists():
        time.sleep(0.01)
    time.sleep(delay_seconds)
    while process.poll() is None and during_save and not has_partial_checkpoint():
        time.sleep(0.002)
    process.kill()
    if process.wait() != -signal.SIGKILL:
        if process.returncode or delay_seconds < 0.1:
            raise SystemExit(
                f"{command} exited with status {process.returncode} before SIGKILL. "
                "If the status is 0, increase --steps."
            )
        shutil.rmtree(run_directory)
        return _start_and_kill_run(arguments, run_directory, delay_seconds / 2, during_save)
    return has_partial_checkpoint()


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()
    run_count, step_count = (1, 20) if args.quick else (args.runs, args.steps)
    rng, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as directory:
        data_path, recipe_path = Path(directory, "images.npy"), None
        np.save(data_path, mk.load_data(image_size=16).examples[:400])
        arguments = [f"--data={data_path}", f"--steps={step_count}", f"--batch-size={BATCH_SIZE}"]
        if args.quick:
            recipe = mk.load_recipe("quickstart").replace(
                shape=(16, 16, 1), **workloads.QUICK_FIELDS
            )
            recipe_path = Path(directory, "recipe.toml")
            recipe_path.write_text(recipe.to_toml(), "utf-8")
            arguments.insert(0, str(recipe_path))

        def complete_run(run_directory: Path) -> np.ndarray:
            return _flatten_state(
                mk.train(
                    recipe_path, data_path, run_directory, steps=step_count, batch_size=BATCH_SIZE
                )
            )

        start_time = time.perf_counter()
        expected_state = complete_run(Path(directory, "uninterrupted"))
        max_delay_seconds = 0 if args.quick else time.perf_counter() - start_time
        for index in range(run_count):
            run_directory = Path(directory, str(index))
            killed_during_save = _start_and_kill_run(
                arguments, run_directory, rng.uniform(0, max_delay_seconds), index % 2 == 1
            )
            checkpoints = run_directory.glob("checkpoints/step-*.keras")
            last_step = max((int(p.stem.removeprefix("step-")) for p in checkpoints), default=0)
            difference = float(np.abs(complete_run(run_directory) - expected_state).max())
            row = {"killed during save": killed_during_save, "resumed at": last_step}
            rows.append({**row, "difference": difference})
    common.publish_results("kill_and_resume", args.out, runs=rows)


if __name__ == "__main__":
    main()
