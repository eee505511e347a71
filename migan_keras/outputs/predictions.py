"""The output of `migan classify`."""

from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.data.sources.loading import load_with_any_labels
from migan_keras.models.class_accuracy import compute_class_accuracy
from migan_keras.models.semi_supervised import SemiSupervisedALI
from migan_keras.outputs import writers
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError
from migan_keras.utils.files import PathLike


def save_predictions(
    model: Any, data: Any, out: PathLike, split: str = "train", overwrite: bool = False
) -> Path:
    """Classifies examples, and writes each result with the example's file name or index.

    If some examples have labels among the model's classes, their accuracy is printed.

    Args:
        model: A `SemiSupervisedALI`.
        data: Any source that `load_data` accepts. It is preprocessed as the training data was.
        out: A `.csv` file with the columns `name`, `class`, `probability` and `p(CLASS)` for each
            class; or an `.npz` file with the arrays `names`, `class_names` and `probabilities`.
        split: The split of `data`.
        overwrite: Whether an existing file at `out` may be replaced.

    Returns:
        The path that was written.

    Example:

    >>> mk.outputs.save_predictions(model, "photos", "classes.csv")  # doctest: +SKIP
    """
    if not isinstance(model, SemiSupervisedALI):
        raise InputError(
            "This model has no classifier. Train one with: migan train --data SOURCE --classifier. "
            f"Received: a model of type {type(model).__name__}"
        )
    path, suffix = writers.resolve_output(out, (".csv", ".npz"), overwrite)
    data = load_with_any_labels(data, model.data_spec, split)
    names, class_names = data.get_example_names(), model.class_names
    probabilities = model.classify(data)
    if accuracy := compute_class_accuracy(probabilities, class_names, data):
        caveat = ", including any examples that were trained on" if split == "train" else ""
        log_message(f"Accuracy{caveat}: {accuracy}.")
    if suffix == ".npz":
        text_arrays = {"names": np.array(names), "class_names": np.array(class_names)}
        writers.write_arrays(path, probabilities=probabilities, **text_arrays)
        return path
    cells = list(map(writers.escape_cell, class_names))
    header = ["name", "class", "probability", *(f"p({name})" for name in class_names)]
    rows = ([cells[row.argmax()], row.max(), *row] for row in probabilities)
    writers.write_csv(path, header, names, rows)
    return path
