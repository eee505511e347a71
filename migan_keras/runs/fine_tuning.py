"""Derives the recipe, the data and the starting state of a run from its initial model."""

import math
from typing import Any

import numpy as np

from migan_keras.data import Dataset, load_for_spec
from migan_keras.data.spec import DataSpec, measure_spec
from migan_keras.models import transfer
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.networks.families import get_family, image_layers
from migan_keras.recipes import defaults
from migan_keras.recipes.recipe import Recipe, parse_recipe
from migan_keras.training.objective import PENALTIES
from migan_keras.training.options import ALI_ONLY_OPTIONS, ObjectiveOptions
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError, MissingLabelsError

_MIN_COPIED_FRACTION = 0.05
_MIN_ADAPTED_WIDTH = 8
# The recipe fields that each argument of `compile` takes precedence over.
_FIELDS_BY_COMPONENT = {
    "loss": ("loss", "generator_loss"),
    "penalties": ("penalties", "penalty_interval", *PENALTIES),
    "augmentation": ("augment", "augment_probability"),
}


def read_stored_recipe(initial_model: GAN | ALI) -> Recipe:
    if initial_model.recipe_text is None:
        raise InputError(
            "The initial model was not built from a recipe, so its networks cannot be rebuilt. "
            "Name a recipe to copy its weights into, or continue training it in Python: "
            "mk.train(mk.from_preset(path), data)."
        )
    return parse_recipe(initial_model.recipe_text)


def _adapt_width(recipe: Recipe, shape: tuple[int, ...]) -> Recipe:
    """Returns `recipe` with a width that keeps each resolution's channel count at `shape`."""
    architecture, shapes = recipe.networks, (recipe.data.shape, shape)
    if architecture.family == "mlp" or any(len(each) != 3 for each in shapes):
        return recipe
    old_levels, new_levels = (image_layers.compute_pyramid(each).level_count for each in shapes)
    old_side, new_side = (max(each[:2]) for each in shapes)
    shift = new_levels - old_levels
    if shift < 0:
        return recipe.replace(width=architecture.get_channel_count(-shift))
    # A small increase, such as from 28 to 32 px, adds its level below the others.
    shift = min(shift, max(0, round(math.log2(new_side / old_side))))
    min_width = min(architecture.width, _MIN_ADAPTED_WIDTH)
    return recipe.replace(width=max(architecture.width >> shift, min_width))


def select_shape(shape: tuple[int, ...], image_size: Any, channels: int | None) -> tuple[int, ...]:
    """Returns a recipe's `shape` with the image size and the channels that `train` received."""
    if image_size is None and channels is None:
        return shape
    if len(shape) != 3:
        raise InputError(
            "The model does not generate images, so it has no image size or channels. Remove "
            f"--image-size and --channels. Received: {image_size=}, {channels=}"
        )
    size = shape[:2] if image_size is None else np.broadcast_to(image_size, 2).tolist()
    return *size, channels or shape[2]


def _load_data_and_classes(
    source: Any, spec: DataSpec, conditional: bool, has_fixed_classes: bool
) -> tuple[Dataset, tuple[str, ...]]:
    """Returns the data and the run's classes: those of `spec` if they cover the data's."""
    try:
        data = load_for_spec(source, spec, labels=conditional)
    except MissingLabelsError as error:
        if conditional or has_fixed_classes:
            raise
        log_message(f"Fine-tuning without classes. To keep them, label the data: {error}")
        return load_for_spec(source, spec.replace(class_names=())), ()
    names = defaults.get_class_names(data)
    if data.class_names:
        is_covered = set(names) <= set(spec.class_names)
    else:  # Integer labels are indices of the model's classes.
        is_covered = len(names) <= len(spec.class_names)
    return data, spec.class_names if is_covered or has_fixed_classes else names


def _select_encoder_options(recipe: Recipe, data: Dataset) -> dict[str, Any]:
    """Returns the defaults of `ALI_ONLY_OPTIONS` for a recipe whose `model` has changed."""
    objective = ObjectiveOptions.model_construct()
    if recipe.model != "gan" and not get_family(recipe.networks.family).build_joint_features:
        objective = defaults.select_recipe(data, encoder=True).objective
    return {name: getattr(objective, name) for name in ALI_ONLY_OPTIONS}


def resolve_recipe(
    initial_model: GAN | ALI,
    explicit_recipe: Recipe | None,
    source: Any,
    image_size: Any,
    channels: int | None,
    encoder: bool,
    conditional: bool,
    fields: dict[str, Any],
) -> tuple[Recipe, Dataset]:
    """Returns the recipe and the data for fine-tuning. The caller applies `fields` last."""
    base_recipe = explicit_recipe or read_stored_recipe(initial_model)
    shape = select_shape(fields.get("shape", base_recipe.data.shape), image_size, channels)
    if image_size is not None:
        defaults.validate_image_size(*shape[:2])
    recipe = _adapt_width(base_recipe, shape).replace(shape=shape).replace(**fields)
    recipe = recipe.replace(model="ali") if encoder else recipe
    source = recipe.data.source if source is None else source
    if source is None:
        raise InputError("There is no data to fine-tune on. Pass it with --data.")
    spec = DataSpec(shape=shape, crop=recipe.data.crop, class_names=recipe.data.classes)
    data, classes = _load_data_and_classes(source, spec, conditional, "classes" in fields)
    if data.examples.shape[1:] != shape:
        raise InputError(
            f"The model generates examples of shape {shape}. Pass --from a model of the data's "
            f"shape, or remove --from. Received: data shape={data.examples.shape[1:]}"
        )
    defaults.validate_example_count(data)
    if recipe.model != base_recipe.model:
        recipe = recipe.replace(**_select_encoder_options(recipe, data))
    if measure_spec(data.examples).scale_channels:
        recipe = recipe.replace(scale_channels=True)
    is_small = spec.is_image and len(data.examples) < defaults.AUGMENTATION_EXAMPLE_THRESHOLD
    if is_small and not (explicit_recipe or recipe.objective.augment):
        recipe = recipe.replace(augment=True)
    return recipe.replace(classes=classes), data


def list_inherited_components(
    initial_model: GAN | ALI, explicit_recipe: Recipe | None, fields: dict[str, Any]
) -> list[str]:
    """Returns the names of the initial model's `compile` components that the run does not set."""
    changed_fields = set(fields)
    if explicit_recipe:
        options = initial_model.options
        changed_fields |= {k for k, v in explicit_recipe.objective if v != getattr(options, k)}
    overrides = initial_model.compile_settings.overrides
    return [name for name in overrides if changed_fields.isdisjoint(_FIELDS_BY_COMPONENT[name])]


def _clone_component(component: Any) -> Any:
    """Returns `component` without its state, which depends on the networks and the data."""
    if isinstance(component, tuple):
        return tuple(map(_clone_component, component))
    return component and type(component).from_config(component.get_config())


def initialize_model(
    model: GAN | ALI,
    recipe: Recipe,
    initial_model: GAN | ALI,
    component_names: list[str],
    has_checkpoint: bool = False,
) -> str:
    """Copies the initial model's weights and named components, and returns a one-line summary."""
    step_count = 0 if has_checkpoint else transfer.DISTILLATION_STEPS
    fractions = transfer.copy_weights(initial_model, model, step_count)
    # Rounded down, so that 100% means every value.
    summary = ", ".join(f"{math.floor(100 * x)}% of the {name}" for name, x in fractions.items())
    if max(fractions.values()) < _MIN_COPIED_FRACTION:
        raise InputError(
            f"The initial model's weights fit only {summary}. Remove the recipe and any field that "
            "changes the networks, or remove --from to train these networks from random weights. "
            f"Received: family={recipe.networks.family!r}, width={recipe.networks.width}"
        )
    overrides = initial_model.compile_settings.overrides
    if components := {k: _clone_component(v) for k, v in overrides.items() if k in component_names}:
        model.override_objective(**components)
        recipe.compile(model)
        summary += f"; and, in place of the recipe's, its {' and '.join(components)}"
    return f"Copied from the initial model: {summary}."
