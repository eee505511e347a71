"""Selects a default recipe from the shape and the number of the examples."""

import math
import os
from typing import Any

import numpy as np

from migan_keras.data import Dataset, batches, load_data
from migan_keras.data.sources import iterables, tables
from migan_keras.data.spec import is_multispectral, measure_spec
from migan_keras.data.tables.schema import TableSchema
from migan_keras.data.validation import MIN_IMAGE_SIDE, validate_labels
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.networks.families import ali_paper
from migan_keras.recipes import classifier as classifiers
from migan_keras.recipes.recipe import Recipe
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError, MissingLabelsError

MAX_IMAGE_SIDE = 256
MIN_EXAMPLE_COUNT = 8
MAX_CLASS_COUNT = 10_000
AUGMENTATION_EXAMPLE_THRESHOLD = 5000  # Smaller image data sets are augmented by default.
_MIN_FEATURE_HEAD_SIDE = 32


def get_class_names(data: Dataset) -> tuple[str, ...]:
    """Returns the class names of `data`, or its class indices as strings if it has no names."""
    if data.labels is None:
        return ()
    class_count = len(data.class_names) or int(data.labels.max()) + 1
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"The labels define {class_count:,} classes, over the limit of {MAX_CLASS_COUNT:,}. "
            "Number the classes from 0, or pass class names."
        )
    return data.class_names or tuple(map(str, range(class_count)))


def validate_image_size(height: int, width: int) -> None:
    if min(height, width) < MIN_IMAGE_SIDE or max(height, width) > MAX_IMAGE_SIDE:
        raise InputError(
            f"Image sides from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE} px are supported. Pass an "
            f"image size, such as --image-size 64; or, for steps x channels, --sequences "
            f"(sequences=True). Received: height={height}, width={width}"
        )


def _select_image_fields(data: Dataset, encoder: bool, example_count: int) -> dict[str, Any]:
    spec = measure_spec(data.examples)
    height, width, channels = spec.shape
    validate_image_size(height, width)
    pixels = spec.quantize(np.asarray(data.sample_subset(256).examples))[..., :channels]
    side, is_small_dataset = max(height, width), example_count < AUGMENTATION_EXAMPLE_THRESHOLD
    # On a small set of colour images, a dense layer only makes the discriminator overfit.
    has_dense_layer = side <= 32 and (channels == 1 or not is_small_dataset)
    fields = {
        "scale_channels": spec.scale_channels,
        "family": "fast",
        "width": 32 if side <= 32 else 16,
        "hidden": 256 if encoder else 128 if has_dense_layer else 0,
        "latent_dim": 32 if encoder else 64,
        "spectral_gain": 1.1,
        "output_bias": round(math.atanh(np.clip(pixels.mean() / 127.5 - 1, -0.8, 0.8)), 1),
        "augment": is_small_dataset,
        "reconstruction_weight": 1.0 if encoder else 0.0,
        "learning_rate_factor": (1.0, 0.1),
        "ema_momentum": 0.997,
        "batch_size": 16 if side > 64 else 32 if side > 32 else 64 if is_small_dataset else 128,
        "optimizer": "muon",
        "generator_learning_rate": 1.2e-3,
        "discriminator_learning_rate": 2.4e-3,
        "beta_2": 0.9,
        "steps": 10_000,
    }
    # The heads' network was trained on photos.
    is_photo = channels >= 3 and not (is_multispectral(spec.shape) or spec.has_physical_units)
    if is_photo and min(height, width) >= _MIN_FEATURE_HEAD_SIDE and not encoder:
        fields |= {
            "upsampling": "nearest",
            "feature_heads": True,
            "feature_image_size": 64 if side <= 64 else 128,
            # Random translations average out the aliasing in the frozen network's gradient.
            "augment": True,
            "augment_probability": 0.8,
            "batch_size": 8 if is_small_dataset else 16,
            "steps": 20_000,
        }
    return fields


def _select_sequence_fields(data: Dataset, encoder: bool) -> dict[str, Any]:
    width = int(np.clip(4 * data.examples.shape[2], 16, 256))
    return {
        "family": "fast",
        "width": width,
        "max_width": max(width, 64),
        "hidden": 128,
        "depth": 2,
        "latent_dim": 16,
        "batch_norm": False,
        "spectral_gain": 1.3,
        "reconstruction_weight": 1.0 if encoder else 0.0,
        "learning_rate_factor": (1.0, 0.05),
        "ema_momentum": 0.99,
        "batch_size": 64,
        "optimizer": "muon",
        "generator_learning_rate": 2e-3,
        "discriminator_learning_rate": 4e-3,
        "beta_2": 0.9,
        "steps": 10_000,
    }


def _select_vector_fields(data: Dataset, row_count: int) -> dict[str, Any]:
    column_count = data.examples.shape[1]
    # With few rows in many dimensions, the discriminator overfits unless it is strongly smoothed.
    is_sparse = row_count < 2000 and column_count > 8
    penalty = 1.0 if is_sparse else (0.1, 0.001)
    width = 64 if column_count <= 8 or row_count < 2000 else 256
    return {
        "family": "mlp",
        "width": width,
        "hidden": width,
        "depth": 3,
        "latent_dim": min(64, max(column_count, 4)),
        "batch_norm": False,
        "spectral_gain": 0.0,
        "batch_size": 256 if row_count >= 2000 else 64,
        "r1": penalty,
        "r2": penalty,
        "learning_rate_factor": (1.0, 0.02),
        "ema_momentum": 0.995,
        "generator_learning_rate": 2e-3,
        "discriminator_learning_rate": 2e-3,
        "steps": 15_000 if is_sparse else 30_000,
    }


def _select_table_fields(data: Dataset) -> dict[str, Any]:
    return {
        "family": "mlp",
        "width": 128,
        "hidden": 128,
        "depth": 2,
        "latent_dim": 32,
        "batch_norm": True,
        "spectral_gain": 1.5,
        "batch_size": 256,
        "generator_loss": "non_saturating",
        "learning_rate_factor": (1.0, 0.02),
        "ema_momentum": 0.99,
        "generator_learning_rate": 2e-3,
        "discriminator_learning_rate": 4e-3,
        "optimizer": "muon",
        "beta_2": 0.9,
        "steps": int(np.clip(len(data.examples) // 5, 1000, 5000)),
    }


def get_table_fields(data: Dataset, declared_types: dict[str, Any] | None = None) -> dict[str, Any]:
    """Returns the recipe fields that a table determines; none for other data."""
    if not data.table:
        return {}
    return {
        "shape": data.examples.shape[1:],
        "classes": get_class_names(data),
        "columns": {str(x.name): x.type for x in data.table.columns} | (declared_types or {}),
        "label_column": data.table.label_column,
    }


def select_recipe(data: Dataset, encoder: bool = False, example_count: int = 0) -> Recipe:
    """Returns the default recipe for `data`: an ALI if `encoder` is set, and otherwise a GAN.

    If `data` is a sample, `example_count` is the size of the whole data set.
    """
    example_count, axis_count = example_count or len(data.examples), len(data.examples.shape)
    if data.table:
        fields = _select_table_fields(data)
    elif axis_count == 4:
        fields = _select_image_fields(data, encoder, example_count)
    elif axis_count == 3:
        fields = _select_sequence_fields(data, encoder)
    else:
        fields = _select_vector_fields(data, example_count)
    return Recipe.from_fields(
        model="ali" if encoder else "gan",
        shape=data.examples.shape[1:],
        classes=get_class_names(data),
        marginal_to_generator=encoder,
        **fields,
    ).replace(**get_table_fields(data))


def _get_component_name(component: str | dict[str, Any]) -> str:
    return component if isinstance(component, str) else str(component.get("name"))


def _list_training_techniques(recipe: Recipe) -> list[str]:
    """Returns a phrase for a non-default loss, and for each regularizer that `recipe` enables."""
    architecture, objective = recipe.networks, recipe.objective
    loss_name = _get_component_name(objective.loss)
    penalty_weights = {
        "R1": objective.r1,
        "R2": objective.r2,
        "WGAN-GP": objective.gradient_penalty,
        "LeCam": objective.lecam,
    }
    penalty_names = [name for name, weight in penalty_weights.items() if np.any(weight)]
    penalty_names += map(_get_component_name, objective.penalties)
    penalty_noun = "penalties" if len(penalty_names) > 1 else "penalty"
    is_adaptive = objective.augment_probability == "adaptive"
    techniques = {
        f"{loss_name} loss": loss_name != "mutual_information",
        "spectral norm": architecture.spectral_gain and architecture.family not in ali_paper.PAPER,
        f"{' + '.join(penalty_names)} {penalty_noun}": penalty_names,
        "instance noise": np.any(objective.instance_noise),
        "adaptive augmentation" if is_adaptive else "augmentation": objective.augment,
        "feature heads": objective.feature_heads,
        "mirroring": objective.mirror,
    }
    return [phrase for phrase, is_enabled in techniques.items() if is_enabled]


def describe_recipe(recipe: Recipe, example_count: int, table: TableSchema | None = None) -> str:
    """Returns a one-line summary of a run, followed by a line for each column of any `table`."""
    architecture, classes = recipe.networks, recipe.data.classes
    shape_text = " x ".join(map(str, recipe.data.shape))
    noun = "sequences" if len(recipe.data.shape) == 2 else "examples"
    shape_text = f"{len(table.columns)} columns" if table else shape_text
    class_text = f" in {len(classes)} classes" if classes else ""
    settings = [
        f"{architecture.family} networks of width {architecture.width}",
        f"{architecture.latent_dim} latents",
        f"batch {recipe.training.batch_size}",
        *_list_training_techniques(recipe),
        f"pi {recipe.pi:g}",
    ]
    model_name = "Classifier" if recipe.model == "classifier" else recipe.model.upper()
    return (
        f"{model_name} on {example_count:,} {noun} of {shape_text}{class_text}: "
        f"{', '.join(settings)}."
    ) + (f"\n{table.describe_columns()}" if table else "")


def validate_example_count(data: Dataset) -> None:
    """Raises `InputError` if `data` has fewer than `MIN_EXAMPLE_COUNT` examples."""
    if len(data.examples) < MIN_EXAMPLE_COUNT:
        raise InputError(
            f"There are {len(data.examples)} examples. Training needs at least "
            f"{MIN_EXAMPLE_COUNT}, and about 1,000 for good results."
        )


def _read_class_names(source: Any, labels: np.ndarray | None) -> tuple[str, ...]:
    """Returns the classes of a batched `source`, given the labels that were read from it."""
    if labels is None:
        raise MissingLabelsError("The dataset has no labels. Make it yield (examples, labels).")
    names = batches.get_class_names(source)
    return get_class_names(Dataset(labels, validate_labels(labels, len(labels)), names))


def _load_for_selection(
    source: Any, labels: Any, sequences: bool | None
) -> tuple[Dataset, int, dict[str, Any]]:
    """Returns all of `source` or a sample of it, its example count, and the fields that it sets."""
    mode: Any = "auto" if sequences is None else sequences
    is_flag = labels is None or isinstance(labels, bool)
    if isinstance(source, Dataset) or not batches.is_batched(source):
        if isinstance(source, Dataset) and labels is None:
            data = source
        elif is_flag or isinstance(source, Dataset | str | os.PathLike):
            data = load_data(source, labels=labels is True, sequences=mode)
        else:  # The labels show whether an array of 3 axes is one image or several.
            data = load_data((source, labels), sequences=mode)
        if not is_flag:
            data = Dataset(data.examples, validate_labels(labels, len(data.examples)))
        return data, len(data.examples), {}
    if not is_flag:
        raise InputError(
            "Labels cannot be passed beside a batched dataset. Make it yield (examples, labels), "
            "and pass labels=True."
        )
    sample = iterables.read_sample(source, bool(labels), bool(sequences))
    fields = {"classes": _read_class_names(source, sample.labels)} if labels else {}
    return load_data(sample.examples, sequences=mode), sample.example_count, fields


def for_data(
    data: Any,
    encoder: bool = False,
    labels: Any = None,
    *,
    sequences: bool | None = None,
    classifier: bool = False,
    **fields: Any,
) -> GAN | ALI:
    """Builds a model whose networks and settings are selected for `data`.

    Args:
        data: Any source that `load_data` accepts, or its result. Of an iterable of batches, which
            may be infinite, only a sample is kept. A generator loses the batches that are read.
        encoder: Whether to build an ALI, which can also encode.
        labels: A class for each example, which makes the model conditional. They replace any
            labels that `data` has. Pass them to `fit` too. `True` uses the labels in `data`. For
            a table, the name of a column.
        sequences: Whether an array is N x steps x channels, and not N grayscale images. By
            default it is if its last axis is shorter than 8, and it is not uint8.
        classifier: Whether to build a `SemiSupervisedALI`, which learns to predict the labels.
            Labels that include -1, which means unlabelled, imply it.
        **fields: Overrides of recipe fields, such as `steps` for the length of the schedules.

    Returns:
        A compiled, untrained `GAN` or `ALI`.

    Example:

    >>> model = mk.for_data(np.zeros((100, 8, 12, 3), "uint8"))
    >>> model.generator.output_shape
    (None, 8, 12, 3)
    """
    is_requested = classifier or fields.get("model") == "classifier"
    if is_requested or classifiers.is_partly_labelled(data, labels):
        data = classifiers.load_labelled_data(data, labels, sequences)
        labels, encoder, fields = None, True, classifiers.select_fields(data) | fields
    if tables.is_table(data):
        if np.ndim(labels):
            raise InputError("For a table, labels is the name of a column. Add the labels as one.")
        labels = False if labels is None else labels
        data = load_data(data, labels=labels, columns=fields.get("columns"))
        example_count = len(data.examples)
        data_fields = get_table_fields(data, fields.pop("columns", None))
    else:
        data, example_count, data_fields = _load_for_selection(data, labels, sequences)
    validate_example_count(data)
    recipe = select_recipe(data, encoder, example_count).replace(**data_fields | fields)
    log_message(describe_recipe(recipe, example_count, data.table))
    return recipe.build(data.table)
