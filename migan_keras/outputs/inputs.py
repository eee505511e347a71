"""Loads the examples that a command applies a model to."""

from typing import Any

from migan_keras.data import Dataset, load_for_spec
from migan_keras.models import inference
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.utils.errors import MissingLabelsError


def load_inputs(model: GAN | ALI, source: Any, split: str, labels: Any) -> Dataset:
    """Loads `source` for `model`. `labels`, if given, replace the source's own."""
    spec = model.data_spec
    if labels is None:
        try:
            return load_for_spec(source, spec, split)
        except MissingLabelsError as error:
            raise MissingLabelsError(
                f"{error} Or give all examples one class, with --label."
            ) from None
    if not spec.class_names:
        inference.reject_labels(labels)
    data = load_for_spec(source, spec.replace(class_names=()), split)
    indices = spec.encode_labels(labels, len(data.examples))
    return Dataset(data.examples, indices, spec.class_names, data.names)
