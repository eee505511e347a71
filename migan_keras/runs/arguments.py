"""Resolves the arguments of `train` to a recipe and the data that matches it."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.data import EMBEDDED_SOURCE, Dataset, batches, load_data, load_for_spec
from migan_keras.data.sources import tables
from migan_keras.data.spec import DataSpec, measure_spec
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.models.semi_supervised import SemiSupervisedALI
from migan_keras.recipes import classifier, defaults
from migan_keras.recipes.recipe import DataConfig, Recipe, load_recipe, parse_recipe
from migan_keras.runs import fine_tuning
from migan_keras.runs.directory import RunDirectory
from migan_keras.utils.errors import InputError

DEFAULT_RECIPE = "quickstart"

_CUSTOM_MODEL_FIELDS = ("steps", "minutes", "batch_size")


def _get_source_name(source: Any) -> str | None:
    """Returns the name or path of `source`; `None` for data in memory."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def validate_fields(source: Any, fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Checks the `**fields` of `train`, and returns the data source and the other fields."""
    if "steps" in fields and fields.get("minutes") is not None:
        raise InputError("Give the length of the run as steps or as minutes, not both.")
    if "format_version" in fields:
        raise InputError("format_version describes a recipe file, and cannot be set. Remove it.")
    if isinstance(fields.get("model"), GAN | ALI):
        raise InputError(
            "model= is the recipe field that selects 'gan' or 'ali'. Pass a model as the first "
            "argument: mk.train(model, data)."
        )
    fields = dict(fields)
    if (source_field := fields.pop("source", None)) is None:
        return batches.make_restartable(source), fields
    if source is not None:
        raise InputError(
            "Both --data and the field source name the training data. Remove one. "
            f"Received: source={source_field!r}"
        )
    return source_field, fields


def resolve_custom_model(
    model: GAN | ALI, source: Any, options: dict[str, Any], fields: dict[str, Any]
) -> tuple[Recipe, Dataset]:
    """Returns the run settings and the data for a model that the user built.

    Args:
        model: The user's model.
        source: The `data` argument of `train`.
        options: The arguments of `train` that must be unset, since they configure a new model.
        fields: The `**fields` of `train`.

    Returns:
        A recipe of which only `directory.CUSTOM_MODEL_SETTINGS` apply, and the data.
    """
    invalid_arguments = {name: value for name, value in options.items() if value}
    invalid_arguments |= {k: v for k, v in fields.items() if k not in _CUSTOM_MODEL_FIELDS}
    for name, value in invalid_arguments.items():
        raise InputError(
            f"{name} cannot be set for a model that is already built: only steps, minutes and "
            "batch_size can. Configure the model in its constructor and in compile(). "
            f"Received: {name}={value!r}"
        )
    if source is None and model.recipe_text:
        source = parse_recipe(model.recipe_text).data.source
    if source is None:
        raise InputError("The model has no training data. Call mk.train(model, data).")
    spec, is_classifier = model.data_spec, isinstance(model, SemiSupervisedALI)
    spec = spec.replace(class_names=model.class_names) if is_classifier else spec
    recipe = Recipe.from_fields(
        model="classifier" if is_classifier else "ali" if isinstance(model, ALI) else "gan",
        source=_get_source_name(source),
        shape=spec.shape,
        crop=spec.crop,
        classes=spec.class_names,
        steps=max(1, round(float(model.training_state.schedule_steps.numpy()))),
        batch_size=(isinstance(source, Dataset) and source.batch_size) or model.batch_size,
    ).replace(**fields)
    data = load_for_spec(source, spec, labels="partial" if is_classifier else False)
    defaults.validate_example_count(data)
    return recipe, data


def load_base_recipe(recipe_source: Any) -> Recipe | None:
    """Returns the recipe that the first argument of `train` names, if any."""
    if recipe_source is None:
        return None
    if not isinstance(recipe_source, str | os.PathLike | Recipe):
        raise InputError(
            "The first argument must be a recipe, its name or path, a GAN or an ALI. Pass examples "
            f"as data=. Received: recipe of type {type(recipe_source).__name__}"
        )
    if not isinstance(recipe_source, Recipe):
        directory = RunDirectory(Path(recipe_source).expanduser())
        if not directory.recipe.exists() and directory.has_custom_model():
            raise InputError(
                f"{directory.path} holds a run of a model that was built in Python, so it has no "
                "recipe. To resume it, call mk.train with that model again."
            )
    return load_recipe(recipe_source)


def _select_default_recipe(
    source: Any,
    image_size: Any,
    channels: int | None,
    sequences: bool,
    encoder: bool,
    conditional: bool,
    fields: dict[str, Any],
) -> tuple[Recipe, Dataset]:
    """Loads the data, and selects a recipe for it. `fields` holds validated values."""
    crop, class_names = fields.get("crop", 1.0), fields.get("classes", ())
    has_labels = conditional or bool(class_names)
    data_source = EMBEDDED_SOURCE if source is None else source
    if "shape" in fields:
        spec = DataSpec(shape=fields["shape"], crop=crop, class_names=class_names)
        data = load_for_spec(data_source, spec, labels=has_labels)
        spec.validate_shape(data.examples[:3], "The data")
    else:
        if image_size is not None:
            defaults.validate_image_size(*np.broadcast_to(image_size, 2))
        data = load_data(
            data_source,
            image_size=image_size,
            labels=has_labels,
            channels=channels,
            crop=crop,
            sequences=sequences or "auto",
        )
        if class_names:  # Renames the classes of a source that numbers them.
            spec = DataSpec(shape=data.examples.shape[1:], class_names=class_names)
            data = load_for_spec(data, spec)
    defaults.validate_example_count(data)
    minutes = 2 if source is None else 10 if len(data.examples.shape) == 4 else None
    is_classifier = fields.get("model") == "classifier"
    recipe = defaults.select_recipe(data, encoder or is_classifier)
    recipe = recipe.replace(**classifier.select_fields(data)) if is_classifier else recipe
    return recipe.replace(minutes=minutes, source=data.source_name), data


def _resolve_explicit_recipe(
    recipe: Recipe, source: Any, shape: tuple[int, ...], encoder: bool, conditional: bool
) -> tuple[Recipe, Dataset]:
    if encoder and recipe.model != "ali":
        raise InputError("This recipe has no encoder. Choose an ALI recipe, or omit the recipe.")
    recipe = recipe.replace(shape=shape)
    source = recipe.data.source if source is None else source
    if source is None:
        raise InputError("This recipe names no data. Pass it with --data.")
    spec = DataSpec(shape=shape, crop=recipe.data.crop, class_names=recipe.data.classes)
    data = load_for_spec(source, spec, labels=conditional)
    spec.validate_shape(data.examples[:3], "The data")
    if measure_spec(data.examples).scale_channels:
        recipe = recipe.replace(scale_channels=True)
    if data.class_names or not recipe.data.classes:
        recipe = recipe.replace(classes=defaults.get_class_names(data))
    return recipe, data


def _resolve_table_recipe(
    base_recipe: Recipe | None, config: DataConfig, source: Any, encoder: bool, conditional: Any
) -> tuple[Recipe, Dataset]:
    """Returns `base_recipe`, or else a default one, with the fields that the table determines."""
    declared_types: dict[str, Any] = {
        **((base_recipe and base_recipe.data.columns) or {}),
        **(config.columns or {}),
    }
    stored_label_column = base_recipe and base_recipe.data.label_column
    labels = conditional or config.label_column or stored_label_column or False
    data = load_data(source, labels=labels, columns=declared_types)
    recipe = base_recipe or defaults.select_recipe(data, encoder)
    fields = defaults.get_table_fields(data, declared_types)
    return recipe.replace(**fields, model="ali" if encoder else recipe.model), data


def resolve_recipe(
    recipe_source: Any,
    source: Any,
    initial_model: GAN | ALI | None,
    image_size: Any,
    encoder: bool,
    conditional: Any,
    fields: dict[str, Any],
) -> tuple[Recipe, Dataset]:
    """Returns the recipe and the data for the arguments of `train`, which it validates first."""
    fields = dict(fields)
    channels, sequences = fields.pop("channels", None), fields.pop("sequences", False)
    if channels is not None and not (isinstance(channels, int) and channels >= 1):
        raise InputError(f"channels must be an integer of at least 1. Received: {channels=}")
    base_recipe = load_base_recipe(recipe_source)
    recipe = (base_recipe or load_recipe(DEFAULT_RECIPE)).replace(**fields)
    recipe.validate_names()
    validated_fields = recipe.get_fields()
    fields = {name: validated_fields[name] for name in fields}
    is_inherited = isinstance(initial_model, SemiSupervisedALI) and not base_recipe
    model_kind = fields.get("model", "classifier" if is_inherited else recipe.model)
    is_classifier = model_kind == "classifier"
    if is_classifier and conditional:
        raise InputError("A classifier's networks take no labels. Remove --conditional.")
    encoder = encoder and not is_classifier
    labels: Any = "partial" if is_classifier else conditional
    for argument_name, field_name, is_conflict in (
        ("--image-size", "shape", image_size),
        ("--channels", "shape", channels),
        ("--encoder", "model", encoder and recipe.model != "ali"),
        ("--conditional", "classes", conditional and not recipe.data.classes),
    ):
        if is_conflict and field_name in fields:
            raise InputError(
                f"{argument_name} conflicts with the field {field_name}. Remove one. "
                f"Received: {field_name}={fields[field_name]!r}"
            )
    encoder = encoder or fields.get("model") == "ali"
    if source is not None:  # Data in memory has no source, whatever the recipe names.
        fields["source"] = _get_source_name(source)

    table_source = recipe.data.source if source is None else source
    is_table = tables.is_table(table_source) and bool(not base_recipe or base_recipe.data.columns)
    classifier.reject_table(is_table and is_classifier)
    if initial_model is not None and initial_model.data_spec.table:
        base_recipe = base_recipe or fine_tuning.read_stored_recipe(initial_model)
        if not is_table:
            raise InputError("The initial model generates a table. Pass one with --data.")
    elif initial_model is not None:
        is_table = False
    if is_table and not image_size:
        recipe, data = _resolve_table_recipe(
            base_recipe, recipe.data, table_source, encoder, conditional
        )
        fields.pop("columns", None)
    elif isinstance(conditional, str) or "columns" in fields or "label_column" in fields:
        raise InputError(
            "Columns can be named only for a model of a table: a DataFrame, or a .csv file "
            f"that exists. Received: conditional={conditional!r}, columns={fields.get('columns')}"
        )
    elif initial_model is not None:
        recipe, data = fine_tuning.resolve_recipe(
            initial_model, base_recipe, source, image_size, channels, encoder, labels, fields
        )
    elif base_recipe is None and (
        source is not None or encoder or labels or image_size or channels
    ):
        recipe, data = _select_default_recipe(
            source, image_size, channels, sequences, encoder, labels, fields
        )
    else:
        shape = fine_tuning.select_shape(recipe.data.shape, image_size, channels)
        recipe, data = _resolve_explicit_recipe(recipe, source, shape, encoder, labels)
    if sequences and len(data.examples.shape) != 3:
        raise InputError(
            "--sequences conflicts with the shape of the recipe or the model. Remove one. "
            f"Received: shape={list(recipe.data.shape)}"
        )
    defaults.validate_example_count(data)
    return recipe.replace(**fields), data
