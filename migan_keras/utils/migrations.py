"""Converts files of earlier formats. No other module contains what is particular to one.

Format 1 identified data by a sample of its examples, held examples out by position, sorted class
names as text, and kept the data's statistics only in a model's configuration. Recipes before
format 2, and models and checkpoints before format 3, have other names for some fields.
"""

import hashlib
import json
import tomllib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

_RENAMED_FIELDS = {
    "game": "objective",
    "generator_rate": "generator_learning_rate",
    "discriminator_rate": "discriminator_learning_rate",
    "rate_factor": "learning_rate_factor",
    "average_momentum": "ema_momentum",
    "spread": "standard_deviation",
    "class_shares": "class_frequencies",
}


def rename_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns `fields` with the current name for each key."""
    for name in fields.keys() & _RENAMED_FIELDS.keys():
        if _RENAMED_FIELDS[name] in fields:
            raise InputError(
                f"{name!r} is the earlier name of {_RENAMED_FIELDS[name]!r}. Keep one."
            )
    return {_RENAMED_FIELDS.get(name, name): value for name, value in fields.items()}


def upgrade_recipe(document: dict[str, Any]) -> dict[str, Any]:
    """Converts the parsed TOML of a format-1 recipe."""
    return {
        name: rename_fields(value) if isinstance(value, dict) else value
        for name, value in rename_fields(document).items()
        if name != "format_version"
    }


def upgrade_model_config(config: dict[str, Any], version: int) -> dict[str, Any]:
    """Converts a model's configuration from format `version`."""
    if version < 2:  # A preset had the length of its schedules only in its recipe.
        training = tomllib.loads(config.get("recipe_text") or "").get("training", {})
        config = config | ({"schedule_steps": training["steps"]} if "steps" in training else {})
    if version < 3:
        config = rename_fields(config) | {"data_spec": rename_fields(config["data_spec"])}
    return config


def upgrade_progress(progress: dict[str, Any]) -> dict[str, Any]:
    """Converts the `progress.json` of a checkpoint before format 3."""
    identity = progress["identity"]
    options = rename_fields(identity["options"])
    return progress | {"identity": identity | {"options": options, "objective": {}}}


def check_missing_statistics(spec: Any) -> bool:
    """Returns whether the next `fit` must measure the data, after loading format-1 weights."""
    if spec.standardize and not spec.is_image and spec.mean is None:
        log_message(
            "These weights are of format 1, which did not store the data's mean and standard "
            "deviation. Samples are in standardised units until you call fit(data, epochs=0)."
        )
        return True
    if spec.class_names:
        return spec.class_frequencies is None
    return spec.is_image and spec.float_range is None


def read_data_spec(path: Path) -> dict[str, Any] | None:
    """Returns the `data_spec` of a format-1 `.keras` file, whose weights lack it; else `None`."""
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        if "config.json" not in archive.namelist():
            return None
        config = json.loads(archive.read("config.json"))["config"]
    return rename_fields(config["data_spec"]) if config.get("format_version") == 1 else None


def upgrade_run_record(record: dict[str, Any]) -> dict[str, Any]:
    """Converts a format-1 `run.json`. The held-out split is kept; resuming replaces the digests."""
    upgraded = {name: value for name, value in record.items() if name != "origin"}
    return upgraded | {
        "format_version": 2,
        "held_out_by": "position",
        "format_1_origin": record["origin"],
    }


def _permute_indices(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def split_by_position(examples: Any, held_out_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training and the held-out indices of a format-1 run."""
    order = _permute_indices(len(examples))
    return np.sort(order[held_out_count:]), np.sort(order[:held_out_count])


def list_run_fingerprints(data: Any, class_names: Sequence[str]) -> list[str]:
    """Returns the digests that a format-1 `run.json` may hold for the `Dataset` `data`."""
    labellings = [((), data.labels if class_names else None)]
    if class_names and data.class_names:
        # Directories and arrays named their classes in text order, and TFDS did not name them.
        names, indices = np.unique(data.get_label_names(), return_inverse=True)
        labellings.append((tuple(names.tolist()), indices.astype(np.int32)))
    sample = data.examples[_permute_indices(len(data.examples))[:2000]].tobytes()
    return [
        hashlib.sha256(
            repr((data.examples.shape, names)).encode()
            + sample
            + (b"" if labels is None else labels.tobytes())
        ).hexdigest()
        for names, labels in labellings
    ]


def compute_weights_digest(model: Any) -> str:
    """Returns the digest that a format-1 `run.json` holds for the run's initial model, if any."""
    if model is None:
        return ""
    return hashlib.sha256(b"".join(w.tobytes() for w in model.get_ema_weights())).hexdigest()


def list_checkpoint_digests(examples: Any, parent: Any, validation_split: float) -> list[str]:
    """Returns the digests that a format-1 `progress.json` may hold for the arrays of a `fit`.

    Args:
        examples: The examples that `fit` received.
        parent: The `Dataset` whose `hold_out` returned them, if any.
        validation_split: The argument of `fit`.
    """
    candidates = [(examples, np.arange(len(examples)))]
    if parent is not None:
        held_out_count = len(parent.examples) - len(examples)
        candidates.append((parent.examples, split_by_position(parent.examples, held_out_count)[0]))
    last_row = int(len(examples) * (1 - validation_split)) - 1
    rows = np.linspace(0, last_row, 64).astype(int)
    return [hashlib.sha256(x[indices[rows]].tobytes()).hexdigest() for x, indices in candidates]
