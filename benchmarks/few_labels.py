"""Measures the test error of the semi-supervised classifier, and of its network on labels alone."""

import itertools
import statistics
import time
from typing import Any

import common
import numpy as np
from common import workloads

import migan_keras as mk  # isort: skip  (before Keras, so that it can enable oneDNN)
from keras import ops

from migan_keras.backend import backend
from migan_keras.data import Dataset
from migan_keras.recipes import parse_recipe
from migan_keras.utils.schedules import get_scheduled_value

METHODS = ("labels alone", "semi-supervised")


class LabelsOnlyClassifier(mk.SemiSupervisedALI):
    """Trains the class logits with no adversarial loss and no unlabelled example.

    The labelled batches, augmentation, optimizer and schedule are those of its base class.
    """

    def train_step(self, data: Any) -> dict[str, Any]:
        batch, weights = self._group_rows(data), self.discriminator.trainable_weights
        context = self._create_context(ops.shape(batch.groups)[0], training=True)
        objective = self._create_class_objective(context)
        groups, targets, _ = objective.prepare_batch(batch.groups, batch.class_indices)
        loss, _, pullback = backend.compute_vjp(
            lambda: (objective.compute_loss(groups, targets), None), weights, []
        )
        is_finite = ops.isfinite(loss)
        factor = get_scheduled_value(self.options.learning_rate_factor, context.progress)

        def update_weights(gradients: list[Any], is_finite: Any, factor: Any) -> None:
            self.optimizer.update_network("discriminator", gradients, weights, is_finite, factor)

        gradients = pullback(ops.ones(()))[0]
        self._training_step.compile_update(update_weights)(gradients, is_finite, factor)
        self.training_state.increment_step(is_finite)
        return {"class_loss": loss}


def select_labels(labels: Any, label_count: int, seed: int) -> np.ndarray:
    """Returns `labels` with -1 in place of all but a random, equal number of each class."""
    classes, random = np.unique(labels), np.random.default_rng(seed)
    result = np.full(len(labels), -1)
    for label in classes:
        indices = np.flatnonzero(labels == label)
        result[random.choice(indices, label_count // len(classes), replace=False)] = label
    return result


def measure_error(
    method: str, train: Dataset, test: Dataset, label_count: int, **fields: Any
) -> common.Row:
    """Trains the default model of `for_data`, and returns its error after the last step."""
    examples = np.asarray(train.examples)
    labels = select_labels(train.labels, label_count, fields["seed"])
    start_time = time.process_time()
    model: Any = mk.for_data(examples, labels=labels, classifier=True, **fields)
    recipe = parse_recipe(model.recipe_text)
    if method == "labels alone":
        initial_weights = model.get_weights()
        model = LabelsOnlyClassifier.from_config(model.get_config() | {"pseudo_label_weight": 0})
        model.set_weights(initial_weights)
        recipe.compile(model)
    model.fit(examples, labels, steps_per_epoch=recipe.training.steps, verbose=0)
    seconds = time.process_time() - start_time
    error = np.mean(model.classify(test).argmax(axis=1) != test.labels)
    return {"error %": 100 * float(error), "CPU seconds": seconds}


def summarize_seeds(runs: list[common.Row]) -> list[common.Row]:
    """Returns the mean error of each data set and method."""
    errors: dict[tuple[str, str], list[float]] = {}
    for run in runs:
        errors.setdefault((run["data"], run["method"]), []).append(run["error %"])
    return [
        {"data": source, "method": method, "mean error %": statistics.mean(values)}
        for (source, method), values in errors.items()
    ]


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument(
        "--cases",
        nargs="+",
        default=["mnist:100", "fashion_mnist:1000"],
        help="SOURCE:LABEL_COUNT, for sources with labels and a test split",
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--steps", type=int, help="by default, that of the default recipe")
    args = parser.parse_args()
    fields: dict[str, Any] = {"steps": args.steps} if args.steps else {}
    if args.quick:
        args.cases, args.seeds = ["gaussians:50"], [0]
        fields = {"steps": 2, **workloads.QUICK_FIELDS}
    runs = []
    for seed, case in itertools.product(args.seeds, args.cases):
        source, _, label_count = case.rpartition(":")
        train, test = (mk.load_data(source, split, labels=True) for split in ("train", "test"))
        for method in args.methods:
            result = measure_error(method, train, test, int(label_count), seed=seed, **fields)
            runs.append({"data": case, "method": method, "seed": seed} | result)
            print(runs[-1], flush=True)
    common.publish_results("few_labels", args.out, runs=runs, means=summarize_seeds(runs))


if __name__ == "__main__":
    main()
