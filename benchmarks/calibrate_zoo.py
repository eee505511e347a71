"""Calibrates the anomaly scores of the zoo's ALI presets, and rewrites their weights.

The prototypes come from the training split, and the threshold from examples of the test split.
"""

import argparse
from typing import Any

import common  # noqa: F401  (It configures TensorFlow's logging.)
import numpy as np

import migan_keras as mk
from migan_keras import recipes

CALIBRATION_COUNT, VALIDATION_COUNT = 2000, 1000


def calibrate_preset(model: Any, source: str) -> None:
    """Calibrates `model` on random test examples, and checks its threshold on others."""
    train, test = (mk.load_data(source, split) for split in ("train", "test"))
    order = np.random.default_rng(0).permutation(len(test.examples))
    model.calibrate_anomalies(test.select_subset(order[:CALIBRATION_COUNT]), reference=train)
    scores = model.anomaly_score(test.select_subset(order[-VALIDATION_COUNT:]))
    rate = np.mean(scores > model.anomaly_threshold(0.01))
    print(f"{source}: {rate:.2%} of other test examples exceed the 1% threshold")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+", help="NAME, or NAME=SOURCE for a copy of its data")
    for argument in parser.parse_args().presets:
        name, _, source = argument.partition("=")
        model = mk.from_preset(name)
        calibrate_preset(model, source or str(mk.load_recipe(name).data.source))
        model.save_preset(recipes.ZOO_DIRECTORY / name, model.data_spec.is_image, overwrite=True)


if __name__ == "__main__":
    main()
