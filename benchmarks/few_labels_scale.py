"""Measures the CPU time of training and applying a classifier on a large, partly labelled set."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import common
import numpy as np
from PIL import Image

import migan_keras as mk

LABEL_COUNT = 1000
INTERFACES = ("cli", "python")


def create_data(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the embedded images, repeated to `count`, of which the first have labels."""
    data: Any = mk.load_data(labels=True)
    indices = np.arange(count) % len(data.examples)
    is_labelled = np.arange(count) < min(LABEL_COUNT, count // 2)
    return data.examples[indices], np.where(is_labelled, data.labels[indices], -1)


def measure_python(count: int, steps: int) -> common.Row:
    images, labels = create_data(count)
    start_time = time.process_time()
    model: Any = mk.for_data(images, labels=labels, steps=steps)
    model.fit(images, labels, steps_per_epoch=steps, verbose=0)
    fit_end_time = time.process_time()
    model.classify(images)
    return {"train s": fit_end_time - start_time, "classify s": time.process_time() - fit_end_time}


def measure_command(directory: Path, *arguments: str) -> float:
    """Returns the CPU seconds of `migan` with `arguments`, including its start-up."""
    start_seconds = sum(os.times()[2:4])
    environment = os.environ | {"MIGAN_CACHE": str(directory / "cache")}
    command = [sys.executable, "-m", "migan_cli", *arguments]
    subprocess.run(command, cwd=directory, env=environment, check=True)
    return sum(os.times()[2:4]) - start_seconds


def measure_command_line(count: int, steps: int) -> common.Row:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for index, (image, label) in enumerate(zip(*create_data(count), strict=True)):
            directory = root / "images" / ("" if label < 0 else f"class_{label}")
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[:, :, 0]).save(directory / f"{index}.png")
        train = ("train", "--classifier", f"--steps={steps}", "--out=run", "--data=images")
        classify = ("classify", "run", "--data=images", "--out=classes.csv")
        return {
            "train s": measure_command(root, *train),
            "classify s": measure_command(root, *classify),
        }


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--array-size", type=int, default=600_000)
    parser.add_argument("--file-count", type=int, default=50_000)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    args = parser.parse_args()
    rows = []
    for interface, measure, count in (
        ("cli", measure_command_line, 100 if args.quick else args.file_count),
        ("python", measure_python, 100 if args.quick else args.array_size),
    ):
        if interface not in args.interfaces:
            continue
        rows.append({"interface": interface, "images": count} | measure(count, args.steps))
        print(rows[-1], flush=True)
    common.publish_results("few_labels_scale", args.out, cpu_seconds=rows)


if __name__ == "__main__":
    main()
