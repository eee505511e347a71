"""The networks and the default settings of a recipe with `model = "classifier"`."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from migan_keras import networks
from migan_keras.data import Dataset, load_data
from migan_keras.data.sources import tables
from migan_keras.data.spec import DataSpec
from migan_keras.data.validation import UNLABELLED, validate_labels
from migan_keras.models import partial_labels
from migan_keras.models.semi_supervised import SemiSupervisedALI
from migan_keras.networks.class_discriminator import build_class_discriminator
from migan_keras.utils.errors import InputError

# The scarcity of labels is this number over the labels per class, within `_SCARCITY_RANGE`.
_SCARCE_LABEL_COUNT = 10
_SCARCITY_RANGE = (0.15, 1.0)


def _ignore_classes(build: Callable[..., keras.Model]) -> Callable[..., keras.Model]:
    return lambda shape, architecture, class_count: build(shape, architecture)


BUILDERS = [
    _ignore_classes(networks.build_generator),
    _ignore_classes(networks.build_encoder),
    build_class_discriminator,
]


def reject_table(is_table: Any) -> None:
    if is_table:
        raise InputError(
            "A classifier does not take a table. Pass the numeric columns as an array, and the "
            "labels beside it."
        )


def create_model(*models: keras.Model, data_spec: DataSpec, **options: Any) -> SemiSupervisedALI:
    """Returns a model that predicts the classes of `data_spec` and is not conditioned on them."""
    reject_table(data_spec.table)
    spec = data_spec.replace(class_names=())
    return SemiSupervisedALI(*models, classes=data_spec.class_names, data_spec=spec, **options)


def select_fields(data: Dataset) -> dict[str, Any]:
    """Returns the recipe fields in which a classifier of `data` differs from the default ALI."""
    counts = partial_labels.validate_label_counts(data.labels)
    fields = {"model": "classifier", "batch_size": 16, "steps": 1200}
    if len(data.examples.shape) != 4:
        return fields | {"batch_size": 32, "steps": 3000}
    scarcity = np.clip(_SCARCE_LABEL_COUNT / counts[counts > 0].mean(), *_SCARCITY_RANGE).item()
    return fields | {
        "family": "pooled",
        "width": 16,
        "hidden": 64,
        "spectral_gain": 0.0,
        "generator_learning_rate": 2e-3,
        "discriminator_learning_rate": 2e-3,
        "discriminator_momentum": 0.9,
        "learning_rate_factor": (1.0, 0.03),
        "ema_momentum": 0.99,
        # Warping supplies variation that scarce labels lack. With more labels it only blurs the
        # classes, whereas mixup helps, and the adversarial loss should interfere less.
        "warp": round(scarcity, 2),
        "mixup": round(0.45 * (1 - scarcity), 2),
        "label_weight": round(3 / scarcity, 1),
    }


def is_partly_labelled(source: Any, labels: Any) -> bool:
    """Returns whether the arguments `data` and `labels` of `for_data` hold the label -1."""
    if labels is None or labels is True:
        return isinstance(source, Dataset) and partial_labels.has_unlabelled_examples(source)
    return bool(np.any(np.asarray(labels, dtype=object) == UNLABELLED))


def load_labelled_data(source: Any, labels: Any, sequences: bool | None) -> Dataset:
    """Loads the `data` of `for_data`, with `labels` or else with its own partial labels."""
    reject_table(tables.is_table(source))
    mode: Any = "auto" if sequences is None else sequences
    if labels is None or isinstance(labels, bool):
        return load_data(source, labels="partial", sequences=mode)
    examples = load_data(source, sequences=mode).examples
    return Dataset(examples, validate_labels(labels, len(examples), allow_unlabelled=True))
