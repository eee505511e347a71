"""Runs `migan train`, and measures the class fractions of its samples with a classifier."""

import json
import shutil
import subprocess
import sys
from functools import partial

import common
from common.reference_classifier import ReferenceClassifier

import migan_keras as mk


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument(
        "--classifier-data", default="fashion_mnist", help="a data source with labels"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("train_arguments", nargs="*", help="after --, arguments for migan train")
    args = parser.parse_args()
    source, sample_count = (
        ("fashion_mnist_10k", 200) if args.quick else (args.classifier_data, 10_000)
    )
    classifier = ReferenceClassifier(source, args.quick)
    rows = []
    for seed in range(1 if args.quick else args.seeds):
        run_directory = args.out / "class_coverage" / f"seed-{seed}"
        shutil.rmtree(run_directory, ignore_errors=True)
        command = [sys.executable, "-m", "migan_cli", "train", *args.train_arguments]
        command += [f"--seed={seed}", f"--out={run_directory}", *["--steps=4"] * args.quick]
        wall_seconds = common.measure_seconds(partial(subprocess.run, command, check=True))
        record = json.loads((run_directory / "run.json").read_text())
        model = mk.from_preset(run_directory)
        metrics = classifier.compute_metrics(model.sample(sample_count, seed=0))
        timings = {
            "wall s": wall_seconds,
            "images/s": record["steps"] * model.batch_size / record["seconds"],
            "monitoring": f"{record['monitoring_seconds'] / record['seconds']:.1%}",
        }
        rows.append({"seed": seed, **metrics, **timings})
    classifier_row = {
        "classifier accuracy": classifier.accuracy,
        "distance of real images": classifier.real_frechet_distance,
    }
    common.publish_results("class_coverage", args.out, runs=rows, classifier=[classifier_row])


if __name__ == "__main__":
    main()
