"""The speed of `fit` and of `migan train`, relative to the compiled `train_step` alone."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import numpy as np
from common import workloads

import migan_keras as mk  # isort: skip
import keras
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from migan_keras.backend import device

NETWORKS = ("gaussians_gan", "mnist_ali", "quickstart", "dcgan")
# `migan train` must run long enough to log two points.
MIN_RUN_STEP_COUNT = 300


def _create_step_loop(model: Any, batch: np.ndarray) -> Callable[[int], None]:
    """Returns a Python loop over the compiled `train_step`, with `batch` on the device."""
    model.make_train_function()
    device_batch = keras.ops.convert_to_tensor(batch)
    if device.ON_TENSORFLOW:
        import tensorflow as tf

        train_step = tf.function(model.train_step, autograph=False, jit_compile=model.jit_compile)

        def run_tensorflow_steps(step_count: int) -> None:
            for _ in range(step_count):
                logs = train_step(device_batch)
            float(next(iter(logs.values())))  # Waits for the device.

        return run_tensorflow_steps
    import jax

    train_step = jax.jit(model.train_step, donate_argnums=0)
    variable_groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    state = tuple([variable.value.copy() for variable in group] for group in variable_groups)

    def run_jax_steps(step_count: int) -> None:
        nonlocal state
        for _ in range(step_count):
            _, state = train_step(state, device_batch)
        jax.block_until_ready(state)

    return run_jax_steps


def _measure_step_rate(run_steps: Callable[[int], Any], step_count: int) -> float:
    return step_count / common.measure_seconds(lambda: run_steps(step_count))


def _measure_run_step_rate(recipe: Any, examples: np.ndarray, step_count: int) -> float:
    """Returns the steps per second of `mk.train`, from its first log entry, after compilation."""
    with tempfile.TemporaryDirectory() as directory:
        mk.train(recipe, examples, directory, steps=step_count)
        events = EventAccumulator(str(Path(directory, "logs"))).Reload()
        first, *_, last = events.Scalars("bits/bound")
    return (last.step - first.step) / (last.wall_time - first.wall_time)


def measure_overhead(name: str, seconds: float, **overrides: Any) -> list[common.Row]:
    """Returns a row for `fit` and a row for `migan train`, on the workload `name`."""
    job = workloads.create_job(name, **overrides)
    recipe = mk.load_recipe(job["recipe"]).replace(**job["overrides"])
    examples, model = workloads.create_random_examples(job["shape"]), recipe.build()

    def fit_steps(step_count: int) -> None:
        model.fit(examples, steps_per_epoch=step_count, verbose=0)

    fit_steps(2)
    step_loop = _create_step_loop(model, examples[: model.batch_size])
    step_loop(2)
    step_count = max(8, int(_measure_step_rate(step_loop, 8) * seconds))
    run_step_count = max(MIN_RUN_STEP_COUNT, 4 * step_count)
    entry_points = {
        "fit": lambda: _measure_step_rate(fit_steps, step_count),
        "migan train": lambda: _measure_run_step_rate(recipe, examples, run_step_count),
    }
    # The reference rate is measured before and after each entry point, to cancel drift.
    rows, rate_before = [], _measure_step_rate(step_loop, step_count // 2)
    for entry_point, measure_rate in entry_points.items():
        rate, rate_after = measure_rate(), _measure_step_rate(step_loop, step_count // 2)
        row = {"networks": name, "entry point": entry_point, "images/s": rate * model.batch_size}
        rows.append(row | {"of train_step": rate / np.mean([rate_before, rate_after])})
        rate_before = rate_after
    return rows


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--networks", nargs="+", default=NETWORKS, help="recipe names, or dcgan")
    parser.add_argument(
        "--seconds", type=float, default=6.0, help="the duration of fit; migan train has 4 times it"
    )
    args = parser.parse_args()
    if args.quick:
        rows = measure_overhead(NETWORKS[0], 0.01, r1=0.0, r2=0.0, **workloads.QUICK_FIELDS)
    else:
        rows = [row for name in args.networks for row in measure_overhead(name, args.seconds)]
    common.publish_results("overhead", args.out, overhead=rows)


if __name__ == "__main__":
    main()
