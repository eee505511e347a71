"""Startup time, and the time of `sample`, `encode` and `reconstruct` on 1 and 100,000 images."""

import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from typing import Any

import common
import numpy as np
from common import workloads

import migan_keras as mk


def _measure_method(model: Any, name: str, images: np.ndarray, quick: bool) -> common.Row:
    single_call, bulk_call = (
        partial(getattr(model, name), count if name == "sample" else images[:count])
        for count in (1, len(images))
    )
    row = {
        "call": name,
        "first call s": common.measure_seconds(single_call),
        "1 image ms": 1e3 * common.measure_seconds(single_call, 1 if quick else 50),
        f"{len(images):,} images s": common.measure_seconds(bulk_call),
    }
    tracemalloc.start()
    output_bytes = bulk_call().nbytes
    row["array MB beyond the output"] = (tracemalloc.get_traced_memory()[1] - output_bytes) / 2**20
    tracemalloc.stop()
    return row


def _measure_commands(model: Any, image_count: int, quick: bool) -> list[common.Row]:
    commands = {"migan --help": ["-m", "migan_cli", "--help"]}
    if not quick:
        for package in ("keras", "migan_keras"):
            commands[f"import {package}"] = ["-c", f"import {package}"]
        for count in (1, image_count):
            arguments = f"sample model.keras --overwrite --out=samples.npz --count={count}"
            commands[f"migan sample, {count:,}"] = ["-m", "migan_cli", *arguments.split()]
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        model.save(f"{directory}/model.keras")
        run_command = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        for name, command in commands.items():
            call = partial(run_command, [sys.executable, *command])
            rows.append(
                {"command": name, "seconds": common.measure_seconds(call, 1 if quick else 3)}
            )
    return rows


def main() -> None:
    args = common.create_parser(__doc__).parse_args()
    overrides = workloads.QUICK_FIELDS if args.quick else {}
    model = mk.from_recipe("fashion_mnist_ali", **overrides)
    image_count = 300 if args.quick else 100_000
    images = np.random.default_rng(0).integers(256, size=(image_count, 28, 28, 1), dtype=np.uint8)
    calls = [
        _measure_method(model, name, images, args.quick)
        for name in ("sample", "encode", "reconstruct")
    ]
    processes = _measure_commands(model, image_count, args.quick)
    common.publish_results("latency", args.out, calls=calls, processes=processes)


if __name__ == "__main__":
    main()
