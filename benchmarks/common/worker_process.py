"""The subprocess of a `BenchmarkWorker`: one JSON request per line of stdin, one response each.

The module `job["module"]` defines `Trainer(job, images)`, with:

- `train_steps(step_count)`, which returns when the device has finished;
- `generate_images(count)`, which returns N x H x W x C uint8 images;
- optionally `encode_images(images)`, `get_metadata()`, `measure_matmul_rate()` and
  `set_schedule_progress(fraction)`.
"""

import importlib
import json
import sys
from functools import partial
from typing import Any

import numpy as np

from common import workloads
from common.timing import get_peak_megabytes, measure_seconds


class TrainingSession:
    """A trainer with its cumulative step count and training time."""

    def __init__(self, job: workloads.Job) -> None:
        if "images_path" in job:
            images = np.load(job["images_path"])
        else:
            images = workloads.create_random_examples(job["shape"])
        self.trainer = importlib.import_module(job["module"]).Trainer(job, images)
        self.images = images
        self.step_count, self.elapsed_seconds, self.steps_per_second = 0, 0.0, 0.0

    def train_for_seconds(
        self, seconds: float, total_seconds: float | None = None
    ) -> dict[str, float]:
        """Trains for about `seconds`, with schedules that end at `total_seconds`.

        Returns the cumulative `steps` and `seconds`.
        """
        end_seconds = self.elapsed_seconds + seconds
        while (remaining_seconds := end_seconds - self.elapsed_seconds) > seconds / 4:
            if total_seconds and hasattr(self.trainer, "set_schedule_progress"):
                self.trainer.set_schedule_progress(self.elapsed_seconds / total_seconds)
            step_count = max(1, int(self.steps_per_second * remaining_seconds))
            duration = measure_seconds(partial(self.trainer.train_steps, step_count))
            self.step_count += step_count
            self.elapsed_seconds += duration
            self.steps_per_second = step_count / duration
        return {"steps": self.step_count, "seconds": self.elapsed_seconds}

    def warm_up(self, step_count: int) -> None:
        """Trains for `step_count` steps, which are excluded from the totals."""
        self.trainer.train_steps(step_count)

    def save_samples(self, count: int, path: str) -> None:
        np.save(path, self.trainer.generate_images(count))

    def collect_statistics(self, sample_count: int) -> dict[str, Any]:
        """Returns the sampling and encoding rates, the peak memory and the trainer's metadata."""
        generate_images = partial(self.trainer.generate_images, sample_count)
        generate_images()  # The first call compiles.
        statistics = {
            "samples/s": sample_count / measure_seconds(generate_images, 3),
            "peak MB": get_peak_megabytes(),
        }
        if hasattr(self.trainer, "encode_images"):
            images = self.images[:sample_count]
            encode_images = partial(self.trainer.encode_images, images)
            encode_images()
            statistics["encodings/s"] = len(images) / measure_seconds(encode_images, 3)
        return statistics | getattr(self.trainer, "get_metadata", dict)()

    def measure_matmul_rate(self) -> float | None:
        return getattr(self.trainer, "measure_matmul_rate", lambda: None)()


def main() -> None:
    # Libraries print to stdout, which is reserved for responses.
    response_stream, sys.stdout = sys.stdout, sys.stderr
    session = TrainingSession(json.loads(sys.argv[1]))
    for request in sys.stdin:
        method_name, *arguments = json.loads(request)
        response = getattr(session, method_name)(*arguments)
        print(json.dumps(response), file=response_stream, flush=True)


if __name__ == "__main__":
    main()
