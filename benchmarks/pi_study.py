"""Measures and plots precision, recall and Frechet distance at three values of `pi`."""

import common
from common import workloads
from common.reference_classifier import ReferenceClassifier

import migan_keras as mk
from migan_keras.utils import plotting

PI_VALUES = (0.1, 0.5, 0.9)

# Small networks under Adam, to reduce the cost of the nine runs.
RECIPE_FIELDS: common.Row = workloads.SMALL_NETWORK_FIELDS | {
    "learning_rate_factor": (1.0, 0.2),
    "ema_momentum": 0.998,
    "batch_size": 32,
    "optimizer": "adam",
    "generator_learning_rate": 3e-3,
}


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", default="fashion_mnist", help="a data source with labels")
    parser.add_argument("--steps", type=int, default=6000)
    args = parser.parse_args()
    source, steps = ("fashion_mnist_10k", 2) if args.quick else (args.data, args.steps)
    classifier, data, rows = ReferenceClassifier(source, args.quick), mk.load_data(source), []
    fields = RECIPE_FIELDS | (workloads.QUICK_FIELDS if args.quick else {})
    for pi in PI_VALUES[:1] if args.quick else PI_VALUES:
        for seed in range(1 if args.quick else 3):
            model = mk.from_recipe("quickstart", **fields, pi=pi, seed=seed, steps=steps)
            model.fit(data, steps_per_epoch=steps, verbose=0)
            samples = model.sample(200 if args.quick else 10_000, seed=0)
            metrics = classifier.compute_metrics(samples, include_manifold_metrics=True)
            rows.append({"pi": pi, "seed": seed} | metrics)
    common.publish_results("pi_study", args.out, runs=rows)

    figure = plotting.create_figure(9, 3)
    for axes, name in zip(
        figure.subplots(1, 3), ("precision", "recall", "frechet_distance"), strict=True
    ):
        axes.plot([row["pi"] for row in rows], [row[name] for row in rows], "o", alpha=0.7)
        axes.set(
            title=name.replace("_", " ").capitalize(), xlabel="pi", xticks=PI_VALUES, xlim=(0, 1)
        )
        axes.grid(axis="y", alpha=0.3)
    figure.savefig(args.out / "pi.png")


if __name__ == "__main__":
    main()
