"""The files of a run directory, and the checks that it belongs to one run."""

import copy
import functools
import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

from migan_keras.data import Dataset, value_ranges
from migan_keras.models import checkpoint_files, partial_labels, preset_format
from migan_keras.recipes.recipe import Recipe, parse_recipe
from migan_keras.utils import files, hashing, migrations
from migan_keras.utils.console import log_message

# The recipe fields that apply to a model that the user built. `run.json` stores only these.
CUSTOM_MODEL_SETTINGS = (
    *("model", "source", "shape", "crop", "classes"),
    *("steps", "minutes", "batch_size"),
)
# These fields may change when a run is resumed.
_MUTABLE_FIELDS = ("steps", "minutes", "description", "source", "classes")


class Origin:
    """The data and the initial model of a run, with their digests.

    Args:
        data: All of the data, before any is held out.
        is_conditional: Whether the run uses the labels.
        initial_model: The model that the run fine-tunes, if any.
        custom_model: The identity of the model, if the user built it without a recipe.
    """

    def __init__(
        self,
        data: Dataset,
        is_conditional: bool,
        initial_model: Any = None,
        custom_model: dict[str, Any] | None = None,
    ) -> None:
        self.data, self.is_conditional = data, is_conditional
        self.initial_model, self.custom_model = initial_model, custom_model

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        weights_digest = ""
        if self.initial_model is not None:
            arrays = preset_format.get_preset_weights(self.initial_model)
            arrays.append(self.initial_model.data_spec.encode_statistics())
            weights_digest = hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest()
        data_digest = self.data.compute_fingerprint(self.is_conditional)
        return {"data": data_digest, "first weights": weights_digest}


class RunDirectory:
    """The paths in a run directory, and the record in its `run.json`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.best = path / checkpoint_files.FINAL_MODEL, path / "best.keras"
        self.checkpoints, self.logs = path / checkpoint_files.CHECKPOINT_DIRECTORY, path / "logs"
        self.samples, self.recipe = path / "samples.png", path / "recipe.toml"
        self.animation = path / "progress.gif"
        self._record_path = path / checkpoint_files.RUN_RECORD

    def is_run(self) -> bool:
        return self._record_path.exists()

    def read_record(self) -> dict[str, Any]:
        """Returns the content of `run.json` in the current format; empty if there is none."""
        return checkpoint_files.read_run_record(self.path)

    def write_record(self, record: dict[str, Any]) -> None:
        files.write_text(self._record_path, json.dumps(record, indent=2))

    def has_custom_model(self) -> bool:
        """Returns whether the run trains a model that the user built."""
        return "custom_model" in self.read_record()

    def read_recipe(self) -> Recipe:
        """Returns the run's recipe. For a custom model, only `CUSTOM_MODEL_SETTINGS` apply."""
        record = self.read_record()
        if "custom_model" in record:
            return Recipe.from_fields(**record["settings"])
        return parse_recipe(record["recipe"])

    def data_path(self) -> str | None:
        """Returns the absolute path that the run loaded its data from, if it still exists."""
        path = self.read_record().get("data_path", "")
        return path if os.path.exists(path) else None

    def hold_out(self, data: Dataset) -> tuple[Dataset, Dataset | None]:
        """Returns the run's training split and held-out split of `data`."""
        is_by_position = self.read_record().get("held_out_by") == "position"
        split: Any = migrations.split_by_position if is_by_position else hashing.split_by_content
        return data.hold_out(partial_labels.keep_labels_in_training(split, data))

    def convert_data(self, data: Dataset) -> Dataset:
        """Returns `data` as this run read it: a run of format 1 quantized all float pixels."""
        examples = data.examples
        is_float_image = len(examples.shape) == 4 and examples.dtype != "uint8"
        if not is_float_image or self.read_record().get("held_out_by") != "position":
            return data
        data = copy.copy(data)
        bounds = value_ranges.find_pixel_range(examples)
        data.examples = value_ranges.convert_to_uint8(examples, bounds)
        return data

    def has_same_data(self, origin: Origin) -> bool:
        record = self.read_record()
        if "origin" in record:
            return record["origin"]["data"] == origin.digests["data"]
        digests = migrations.list_run_fingerprints(origin.data, self.read_recipe().data.classes)
        return record["format_1_origin"]["data"] in digests

    def _has_same_initial_model(self, origin: Origin) -> bool:
        record = self.read_record()
        if "origin" in record:
            return record["origin"]["first weights"] == origin.digests["first weights"]
        digest = migrations.compute_weights_digest(origin.initial_model)
        return record["format_1_origin"]["first weights"] == digest

    def _find_model_conflict(self, recipe: Recipe, origin: Origin) -> str | None:
        stored_identity = self.read_record().get("custom_model")
        if origin.custom_model is None:
            return "holds a run of a model that was built in Python" if stored_identity else None
        if stored_identity is None:
            return "holds a run of a recipe"
        for key, value in origin.custom_model.items():
            if stored_identity.get(key) != value:
                return f"holds a run of a model that differs in its {key}"
        if self.read_recipe().data.classes != recipe.data.classes:
            return "holds a run of a model that differs in its classes"
        return None

    def find_conflict(self, recipe: Recipe, origin: Origin) -> str | None:
        """Returns why a run cannot use this directory; `None` if it is empty or that run's own."""
        if self.path.is_file():
            return "is a file"
        if not self.is_run():
            has_files = self.path.exists() and any(p.name[0] != "." for p in self.path.iterdir())
            return "holds files that are not a run's" if has_files else None
        if conflict := self._find_model_conflict(recipe, origin):
            return conflict
        stored_fields = self.read_recipe().get_fields()
        if stored_fields["shape"] != recipe.data.shape:
            return f"holds a run on examples of {' x '.join(map(str, stored_fields['shape']))}"
        # The data's digest covers the class names, and a resumed run keeps its own class order.
        if len(stored_fields["classes"]) != len(recipe.data.classes):
            return f"holds a run with {len(stored_fields['classes'])} classes"
        if not self.has_same_data(origin):
            return "holds a run with different data"
        if not self._has_same_initial_model(origin):
            return "holds a run with different initial weights"
        # As stored: TOML converts the tuples among a component's arguments to lists.
        for name, value in parse_recipe(recipe.to_toml()).get_fields().items():
            if name not in _MUTABLE_FIELDS and stored_fields[name] != value:
                return f"holds a run with {name} = {stored_fields[name]}, not {value}"
        return None

    def initialize(self, recipe: Recipe, origin: Origin) -> None:
        """Writes `run.json` and `recipe.toml`. The caller must hold the directory's lock."""
        files.remove_temporary_files(self.path)
        record: dict[str, Any] = {
            "format_version": checkpoint_files.RUN_FORMAT_VERSION,
            "held_out_by": "content",
            **self.read_record(),
            "origin": origin.digests,
        }
        record.pop("format_1_origin", None)
        steps, minutes = recipe.training.steps, recipe.training.minutes
        if 60 * minutes < record.get("seconds", 0) if minutes else steps < record.get("steps", 0):
            stored_training = self.read_recipe().training  # A shorter length trains nothing.
            recipe = recipe.replace(steps=stored_training.steps, minutes=stored_training.minutes)
        if recipe.data.source and (data_path := Path(recipe.data.source).expanduser()).exists():
            record["data_path"] = str(data_path.absolute())
        if origin.custom_model is None:
            self.write_record(record | {"recipe": recipe.to_toml()})
            files.write_text(self.recipe, recipe.to_toml())
        else:
            fields = recipe.get_fields()
            settings = {name: fields[name] for name in CUSTOM_MODEL_SETTINGS}
            self.write_record(record | {"settings": settings, "custom_model": origin.custom_model})


def find_available_directory(name: str, recipe: Recipe, origin: Origin) -> RunDirectory:
    """Returns the first of `runs/NAME`, `runs/NAME-2` and so on that no other run is using."""
    default_directory = RunDirectory(Path("runs", name))
    if not (conflict := default_directory.find_conflict(recipe, origin)):
        return default_directory
    candidates = (RunDirectory(Path("runs", f"{name}-{number}")) for number in itertools.count(2))
    directory = next(x for x in candidates if not x.find_conflict(recipe, origin))
    log_message(f"{default_directory.path} {conflict}, so this run goes to {directory.path}.")
    return directory
