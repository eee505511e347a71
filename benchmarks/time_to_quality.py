"""Wall-clock time to the quality that a tuned PyTorch GAN, and the DCGAN tutorial, reach.

Quality is the Frechet distance to the test split in the reference classifier's features. Times
include compilation, and exclude sampling.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
from common import workers, workloads
from common.reference_classifier import ReferenceClassifier
from common.workloads import Job

import migan_keras as mk

# PyTorch's fastest mode. In five minutes it scores best on the small networks; see `--tune`.
TORCH_OPTIONS: Job = {
    "autocast": True,
    "ema_momentum": 0.998,
    "batch_size": 64,
    "learning_rate": 3e-3,
}
WINDOW_SECONDS = 5.0
MODULES = {
    "ours": "common.migan_runner",
    "torch": "baselines.torch_gan",
    "tutorial": "baselines.tutorial_gan",
}
# When each implementation is evaluated, as multiples of `--minutes`.
EVALUATION_TIMES = {
    "ours": np.array([2, 3, 4, 6, 10, 14, 18, 22, 26, 30]) / 60,
    "torch": np.array([0.5, 1]),
    "tutorial": np.array([3]),
}


def measure_quality_curves(
    schedules: list[tuple[Job, np.ndarray]], classifier: ReferenceClassifier, sample_count: int
) -> list[common.Row]:
    """Trains the jobs in interleaved windows, and evaluates each at its times, in seconds."""
    pool = workers.start_workers([(job, {"TF_ENABLE_ONEDNN_OPTS": "1"}) for job, _ in schedules])
    runs: list[common.Row] = [{"trained s": 0.0, "seconds": [], "distances": []} for _ in pool]
    with tempfile.TemporaryDirectory() as directory:
        samples_path = f"{directory}/samples.npy"
        while pending_indices := [
            i for i, run in enumerate(runs) if len(run["seconds"]) < len(schedules[i][1])
        ]:
            index = min(pending_indices, key=lambda i: runs[i]["trained s"] / schedules[i][1][-1])
            run, worker, (job, times) = runs[index], pool[index], schedules[index]
            remaining_seconds = times[len(run["seconds"])] - run["trained s"]
            totals = worker.call_method(
                "train_for_seconds", min(remaining_seconds, WINDOW_SECONDS), times[-1]
            )
            run |= {"trained s": totals["seconds"], "steps": totals["steps"]}
            if remaining_seconds <= WINDOW_SECONDS:
                worker.call_method("save_samples", sample_count, samples_path)
                run |= classifier.compute_metrics(np.load(samples_path))
                run["seconds"].append(totals["seconds"])
                run["distances"].append(run["frechet_distance"])
                print(job["module"], totals, run["frechet_distance"], file=sys.stderr)
    for worker in pool:
        worker.close()
    return runs


def find_seconds_to_target(target_distance: float, run: common.Row) -> float:
    """Returns the first evaluation time of `run` at or under `target_distance`, or infinity."""
    curve = zip(run["seconds"], run["distances"], strict=True)
    return next((seconds for seconds, distance in curve if distance <= target_distance), np.inf)


def summarize_runs(runs: list[common.Row]) -> list[common.Row]:
    """Returns, for each baseline, the median time that migan-keras needs to match its result."""
    rows = []
    migan_runs = [run for run in runs if run["contender"] == "ours"]
    for name in ("torch", "tutorial"):
        if not (baseline_runs := [run for run in runs if run["contender"] == name]):
            continue
        distance = float(np.median([run["frechet_distance"] for run in baseline_runs]))
        baseline_seconds = float(np.median([run["trained s"] for run in baseline_runs]))
        times = [find_seconds_to_target(distance, run) for run in migan_runs]
        migan_seconds = float(np.median(times or [np.inf]))
        row = {"target": name, "distance": distance, "baseline s": baseline_seconds}
        if np.isfinite(migan_seconds):
            speedup = f"{baseline_seconds / migan_seconds:.1f}x"
            rows.append(row | {"migan-keras s": migan_seconds, "speedup": speedup})
        else:
            rows.append(row | {"speedup": "not reached"})
    return rows


def _create_job(name: str, images_path: Path, **overrides: object) -> Job:
    """Returns the job of the implementation `name` on `quickstart`, with `overrides` applied."""
    shape = np.load(images_path, mmap_mode="r").shape[1:]
    job = workloads.create_job("quickstart", shape=shape, **overrides)
    return job | {"images_path": str(images_path), "module": MODULES[name]}


def _tune_torch(
    images_path: Path, seconds: float, classifier: ReferenceClassifier
) -> list[common.Row]:
    architectures: dict[str, Job] = {"small": workloads.SMALL_NETWORK_FIELDS, "quickstart": {}}
    rows = []
    for networks, batch_size, learning_rate in itertools.product(
        architectures, (32, 64, 128), (1e-3, 2e-3, 3e-3)
    ):
        settings = {"batch_size": batch_size, "learning_rate": learning_rate}
        job = _create_job("torch", images_path, seed=0, **architectures[networks])
        schedule = job | TORCH_OPTIONS | settings, np.array([seconds])
        (run,) = measure_quality_curves([schedule], classifier, 10_000)
        rows.append({"networks": networks} | settings | run)
    return rows


def _create_schedule(
    name: str, images_path: Path, seed: int, seconds: float, quick: bool
) -> tuple[Job, np.ndarray]:
    if name == "torch":
        job = _create_job(name, images_path, seed=seed, **workloads.SMALL_NETWORK_FIELDS)
        job |= TORCH_OPTIONS
    elif name == "tutorial":
        job = _create_job(name, images_path, seed=seed, batch_size=8 if quick else 256)
    else:
        job = _create_job(name, images_path, seed=seed, **workloads.QUICK_FIELDS if quick else {})
    times = seconds * EVALUATION_TIMES[name]
    return job, times[-1:] if quick else times


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", default="fashion_mnist", help="a data source with labels")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--minutes", type=float, default=5.0, help="PyTorch's time limit; migan-keras has half"
    )
    parser.add_argument("--contenders", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--tune", action="store_true", help="grid-search PyTorch's settings")
    args = parser.parse_args()
    seconds, seed_count = (0.01, 1) if args.quick else (60 * args.minutes, args.seeds)
    source, sample_count = ("fashion_mnist_10k", 64) if args.quick else (args.data, 10_000)
    classifier = ReferenceClassifier(source, args.quick)
    names = [
        name for name in args.contenders if name != "torch" or common.get_package_version(name)
    ]
    runs = []
    with tempfile.TemporaryDirectory() as directory:
        images_path = Path(directory, "images.npy")
        np.save(images_path, np.asarray(mk.load_data(source).examples))
        if args.tune:
            rows = _tune_torch(images_path, seconds, classifier)
            common.publish_results("torch_tuning", args.out, tuning=rows)
            return
        for seed in range(seed_count):
            schedules = {
                name: _create_schedule(name, images_path, seed, seconds, args.quick)
                for name in names
                if name != "tutorial" or seed == 0
            }
            curves = measure_quality_curves(list(schedules.values()), classifier, sample_count)
            for name, curve in zip(schedules, curves, strict=True):
                runs.append({"contender": name, "seed": seed} | curve)
    real_row = {"target": "real images", "distance": classifier.real_frechet_distance}
    summary = [real_row, *summarize_runs(runs)]
    common.publish_results("time_to_quality", args.out, runs=runs, summary=summary)


if __name__ == "__main__":
    main()
