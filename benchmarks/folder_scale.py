"""Load time, memory and training speed for directories of 10,000 and 100,000 JPEG files."""

import io
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import numpy as np
from common import workloads
from PIL import Image

FILES_PER_DIRECTORY = 1000


def _write_images(directory: Path, file_count: int) -> None:
    """Writes smooth 128 x 96 images, `FILES_PER_DIRECTORY` in each subdirectory."""
    rng, encoded_images = np.random.default_rng(0), []
    for _ in range(min(file_count, FILES_PER_DIRECTORY)):
        image = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype="uint8"))
        image.resize((128, 96)).save(buffer := io.BytesIO(), "JPEG")
        encoded_images.append(buffer.getvalue())
    for index in range(file_count):
        path = directory / str(index // FILES_PER_DIRECTORY) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded_images[index % FILES_PER_DIRECTORY])


def measure_directory(directory: Path, quick: bool) -> common.Row:
    """Loads `directory` with an empty cache and a full one, and then trains on it."""
    os.environ["MIGAN_CACHE"] = str(directory.parent / "cache")
    import migan_keras as mk

    step_count, round_count = (1, 1) if quick else (40, 11)
    row: common.Row = {
        name: common.measure_seconds(lambda: mk.load_data(directory))
        for name in ("first load s", "next load s")
    }
    on_disk = mk.load_data(directory)
    in_memory = on_disk.examples[:1000]
    model = mk.for_data(on_disk, **workloads.QUICK_FIELDS | {"augment": False} if quick else {})

    def measure_fit(data: Any) -> float:
        return common.measure_seconds(
            lambda: model.fit(data, steps_per_epoch=step_count, verbose=0)
        )

    measure_fit(on_disk)
    row["peak MB"] = common.get_peak_megabytes()
    # The order is symmetric, so that a linear drift in the machine's speed cancels.
    order = (in_memory, on_disk, on_disk, in_memory)
    seconds = np.array([[measure_fit(data) for data in order] for _ in range(round_count)])
    ratios = seconds[:, [0, 3]].sum(axis=1) / seconds[:, [1, 2]].sum(axis=1)
    return row | {"of in-memory speed": float(np.median(ratios))}


def call_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` in a new interpreter, so that its peak memory is measured alone."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    args = common.create_parser(__doc__).parse_args()
    rows = []
    for file_count in [8] if args.quick else [10_000, 100_000]:
        with tempfile.TemporaryDirectory() as root:
            _write_images(Path(root, "photos"), file_count)
            row = call_in_subprocess(measure_directory, Path(root, "photos"), args.quick)
        rows.append({"files": file_count} | row)
    common.publish_results("folder_scale", args.out, directories=rows)


if __name__ == "__main__":
    main()
