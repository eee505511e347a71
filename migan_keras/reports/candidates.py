"""Loads the models to evaluate, and the real data that each is compared with."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from migan_keras import presets
from migan_keras.data import Dataset, batches, load_for_spec
from migan_keras.data.sources.loading import load_with_any_labels
from migan_keras.data.spec import DataSpec
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.models.semi_supervised import SemiSupervisedALI
from migan_keras.recipes.recipe import parse_recipe
from migan_keras.runs.directory import Origin, RunDirectory
from migan_keras.utils.errors import InputError, MissingLabelsError, UnknownNameError


class Splits(NamedTuple):
    """A model's real data."""

    data_name: str
    train: Dataset
    held_out: Dataset | None
    reference_split: str  # The split that samples are compared with; "train" if there is no other.

    @property
    def reference(self) -> Dataset:
        return self.held_out if self.held_out and self.reference_split != "train" else self.train

    def select_real_examples(self, count: int) -> np.ndarray:
        """Returns at most `count` examples of the reference split."""
        return np.asarray(self.reference.sample_subset(count).examples)

    def compute_fingerprint(self) -> str:
        """Returns a digest of the reference split, including any examples held out from it."""
        return (self.reference.parent or self.reference).compute_fingerprint(with_labels=False)


@dataclasses.dataclass
class Candidate:
    """A model to evaluate. `path` is where it was loaded from, if it was not passed in memory."""

    name: str
    model: GAN | ALI
    path: Path | None
    splits: Splits


def get_display_name(source: Any, default: str) -> str:
    """Returns `source` as given if it is a name or a path, and otherwise `default`."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else default


def _read_splits(
    source: Any, spec: DataSpec, run: RunDirectory | None, must_match_run: bool, labels: Any
) -> tuple[Dataset, Dataset | None, str]:
    train = load_for_spec(source, spec, labels=labels)
    train = run.convert_data(train) if run else train
    is_labelled = bool(spec.class_names) or labels == "partial"
    if run and must_match_run and not run.has_same_data(Origin(train, is_labelled)):
        raise InputError(
            f"{source} is not the data that {run.path} was trained on, or has changed since. "
            "Specify the real data to compare with, with --data."
        )
    for split in ("test", "validation", "val", "valid"):
        with contextlib.suppress(UnknownNameError):
            if labels == "partial":
                return train, load_with_any_labels(source, spec, split), split
            return train, load_for_spec(source, spec, split, labels), split
    return *(run.hold_out(train) if run else train.hold_out()), "train"


def _find_run(path: Path) -> RunDirectory | None:
    """Returns the run at `path`, or the one whose model, best model or checkpoint `path` is."""
    directories = path.absolute().parents[:2] if path.is_file() else [path]
    for run in map(RunDirectory, directories):
        is_run_file = path.absolute() in (run.model, run.best, run.checkpoints / path.name)
        if run.is_run() and (is_run_file or path.is_dir()):
            return run
    return None


def load_splits(
    model: GAN | ALI, data: Any, path: Path | None = None, name: str = "The model"
) -> Splits:
    """Loads `data`, or by default the training data that `model`, or the run at `path`, records."""
    run, data_path, is_default_data = _find_run(path) if path else None, None, data is None
    if data is None and run:
        data, data_path = run.read_recipe().data.source, run.data_path()
    elif data is None and model.recipe_text:
        data = parse_recipe(model.recipe_text).data.source
    if data is None:
        raise InputError(
            f"{name} does not record the source of its training data. Specify which real data to "
            "compare with, with --data."
        )
    read_splits = functools.partial(
        _read_splits, data_path or data, model.data_spec, run, is_default_data
    )
    # Reports are published, so they have the data's name as given, not its absolute path.
    data_name = get_display_name(data, "the data")
    try:
        labels = "partial" if isinstance(model, SemiSupervisedALI) else isinstance(model, ALI)
        return Splits(data_name, *read_splits(labels=labels))
    except MissingLabelsError:
        return Splits(data_name, *read_splits(labels=False))


def _assign_names(sources: list[Any]) -> list[str]:
    """Returns a distinct name for each model."""
    names: list[str] = []
    for number, source in enumerate(sources, 1):
        name = get_display_name(source, f"model {number}" if len(sources) > 1 else "The model")
        while name in names:
            name += f" ({number})"
        names.append(name)
    return names


def load_candidates(sources: list[Any], data: Any) -> list[Candidate]:
    """Loads models and their data. Raises `InputError` unless they share one reference split."""
    is_valid = all(isinstance(x, GAN | ALI | str | os.PathLike) for x in sources)
    if not sources or not is_valid:
        raise InputError(
            "model must be a GAN, an ALI, a name or a path, or a non-empty list of those. "
            f"Received: model={sources[0] if len(sources) == 1 else sources!r}"
        )
    names, data = _assign_names(sources), batches.make_restartable(data)
    paths = [None if isinstance(x, GAN | ALI) else Path(x).expanduser() for x in sources]
    models = [x if isinstance(x, GAN | ALI) else presets.from_preset(x) for x in sources]
    shapes = {name: model.data_spec.shape for name, model in zip(names, models, strict=True)}
    if len(set(shapes.values())) > 1:
        raise InputError(
            "The models generate examples of different shapes, so their metrics are not "
            "comparable. Evaluate them separately. "
            f"Received: {', '.join(f'{name}={shape}' for name, shape in shapes.items())}"
        )
    first, *others = candidates = [
        Candidate(name, model, path, load_splits(model, data, path, name))
        for name, model, path in zip(names, models, paths, strict=True)
    ]
    fingerprint = first.splits.compute_fingerprint() if others else None
    for other in others:
        if other.splits.compute_fingerprint() != fingerprint:
            _raise_data_mismatch(first, other)
    return candidates


def _raise_data_mismatch(*pair: Candidate) -> None:
    settings = [(x.model.data_spec.crop, x.model.data_spec.bit_depth) for x in pair]
    if settings[0] != settings[1]:
        cause = "preprocess real images differently. Evaluate them separately"
        values = [f"(crop {crop:g}, bit_depth {bit_depth})" for crop, bit_depth in settings]
    else:
        cause = "have different real data. Specify the data to compare all with, with --data"
        values = [repr(x.splits.data_name) for x in pair]
    received = ", ".join(f"{x.name}={value}" for x, value in zip(pair, values, strict=True))
    raise InputError(f"The models {cause}. Received: {received}")
