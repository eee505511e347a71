"""`train`: creates or resumes a run in its directory."""

import contextlib
import os
from pathlib import Path
from typing import Any

from migan_keras import distribution, presets
from migan_keras.backend import device
from migan_keras.callbacks.checkpoint import PeriodicCheckpoint, lock_directory
from migan_keras.data import Dataset
from migan_keras.data.training_inputs import TrainingInputs
from migan_keras.models import checkpoint_files, partial_labels
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.models.semi_supervised import SemiSupervisedALI
from migan_keras.recipes import defaults
from migan_keras.recipes.recipe import Recipe
from migan_keras.runs import arguments, fine_tuning
from migan_keras.runs.callbacks import Profile, ProgressBar, RunMonitor, TimeLimit
from migan_keras.runs.directory import Origin, RunDirectory, find_available_directory
from migan_keras.runs.identity import get_custom_model_identity
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError
from migan_keras.utils.files import PathLike

# A timed run has epochs of this length, because on JAX Keras lists an epoch's batch indices.
_TIMED_EPOCH_STEPS, _TIMED_EPOCH_COUNT = 2**20, 2**10
# The key of `run.json` that names the `compile` components taken from the initial model.
_COMPONENTS_KEY = "inherited_components"


def train(
    recipe: PathLike | Recipe | GAN | ALI | None = None,
    data: Any = None,
    out: PathLike | None = None,
    *,
    image_size: int | tuple[int, int] | None = None,
    encoder: bool = False,
    conditional: bool | str = False,
    classifier: bool = False,
    start_from: PathLike | None = None,
    distribute: bool = False,
    profile: bool = False,
    checkpoint_seconds: float = 60.0,
    **fields: Any,
) -> GAN | ALI:
    """Trains a model in a run directory, as `migan train` does. A repeated call resumes the run.

    Args:
        recipe: A recipe, its name or a TOML file; by default, one is selected for `data`. Or a
            `GAN` or `ALI` of your own, which is trained in place, after `compile()` if it is not
            compiled. Then `fields` may hold only `steps`, `minutes` and `batch_size`, and the
            arguments from `image_size` to `distribute` must be unset.
        data: Anything that `load_data` takes. By default, the recipe's source.
        out: The run directory. By default, one under `runs/`.
        image_size: A side, or `(height, width)`.
        encoder: Whether to train an ALI.
        conditional: Whether to use the data's classes. For a table, the name of their column.
        classifier: Whether to train a `SemiSupervisedALI`, on data of which a part has labels.
        start_from: A preset, run directory or `.keras` file to fine-tune. Every weight that fits
            is copied, so the other arguments may change the classes, the image size or the encoder.
        distribute: Whether to use every device; see `distribution.all_devices`.
        profile: Whether to record a profile for TensorBoard.
        checkpoint_seconds: The interval between checkpoints.
        **fields: Recipe fields to override, such as `pi`, `steps`, `minutes` or `seed`.

    Returns:
        The model at the end of the run. An ALI's anomaly scores are calibrated on the held-out
        split, if `data` is large enough to have one.

    Example:

    >>> model = mk.train(data="photos", out="runs/photos", minutes=10)  # doctest: +SKIP
    >>> model = mk.train(mk.GAN(generator, discriminator), images, steps=5000)  # doctest: +SKIP
    """
    data, fields = arguments.validate_fields(data, fields)
    named_sources = [x for x in (recipe, data, start_from) if isinstance(x, str | os.PathLike)]
    custom_model = recipe if isinstance(recipe, GAN | ALI) else None
    default_name = arguments.DEFAULT_RECIPE if custom_model is None else type(recipe).__name__
    name = Path(named_sources[0]).absolute().stem if named_sources else default_name.lower()
    with contextlib.ExitStack() as stack:
        cluster, scope = distribution.Cluster(), stack.enter_context(contextlib.ExitStack())
        initial_model = identity = base_recipe = None
        if custom_model is not None:
            options = {
                "image_size": image_size,
                "encoder": encoder,
                "conditional": conditional,
                "classifier": classifier,
                "start_from": start_from,
                "distribute": distribute,
            }
            recipe, dataset = arguments.resolve_custom_model(custom_model, data, options, fields)
            if not custom_model.compiled:
                custom_model.compile()
            identity = get_custom_model_identity(custom_model)
        else:
            if distribute:
                cluster = scope.enter_context(distribution.all_devices())
            initial_model = None if start_from is None else presets.from_preset(start_from)
            base_recipe = arguments.load_base_recipe(recipe)
            if classifier and fields.setdefault("model", "classifier") != "classifier":
                raise InputError("--classifier conflicts with the field model. Remove one.")
            recipe, dataset = arguments.resolve_recipe(
                base_recipe, data, initial_model, image_size, encoder, conditional, fields
            )
            recipe = _adapt_to_cluster(recipe, cluster, "minutes" in fields)
        if out is not None:
            dataset = RunDirectory(Path(out).expanduser()).convert_data(dataset)
        origin = Origin(dataset, bool(recipe.data.classes), initial_model, identity)
        directory = _select_directory(out, name, recipe, origin)
        is_new_run = not directory.is_run()
        if not is_new_run:
            recipe = recipe.replace(classes=directory.read_recipe().data.classes)

        model = recipe.build(dataset.table) if custom_model is None else custom_model
        # A resumed run keeps the objective that it started with.
        component_names, copy_summary = directory.read_record().get(_COMPONENTS_KEY, []), None
        if initial_model is not None:
            if is_new_run:
                component_names = fine_tuning.list_inherited_components(
                    initial_model, base_recipe, fields
                )
            checkpoints = checkpoint_files.list_checkpoints(directory.checkpoints)
            copy_summary = fine_tuning.initialize_model(
                model, recipe, initial_model, component_names, has_checkpoint=bool(checkpoints)
            )
        if device.ON_TENSORFLOW:
            # The model keeps its strategy. Inside the scope, the chief could not save alone.
            scope.close()
        training_data, held_out = directory.hold_out(dataset)
        if is_new_run:
            _validate_new_run(model, recipe, training_data)
        if cluster.is_chief:
            stack.callback(lock_directory(directory.path).release)
            directory.initialize(recipe, origin)
            if custom_model is None:
                log_message(defaults.describe_recipe(recipe, len(dataset.examples), dataset.table))
            if isinstance(model, SemiSupervisedALI):
                log_message(partial_labels.describe_labels(training_data))
            if is_new_run and copy_summary:
                directory.write_record(directory.read_record() | {_COMPONENTS_KEY: component_names})
                log_message(copy_summary)
        checkpoint = PeriodicCheckpoint(directory.checkpoints, checkpoint_seconds)
        monitor = RunMonitor(directory, held_out)
        _run_training(
            model, recipe, training_data, held_out, checkpoint, monitor, cluster.is_chief, profile
        )
    return model


def _adapt_to_cluster(recipe: Recipe, cluster: distribution.Cluster, has_minutes: bool) -> Recipe:
    if recipe.training.batch_size % cluster.replicas:
        raise InputError(
            f"batch_size does not divide among {cluster.replicas} devices. Set a multiple of that "
            f"number. Received: batch_size={recipe.training.batch_size}"
        )
    if cluster.processes > 1 and has_minutes:
        raise InputError("All machines must stop at the same step: pass --steps, not --minutes.")
    return recipe.replace(minutes=None) if cluster.processes > 1 else recipe


def _select_directory(
    output_directory: PathLike | None, name: str, recipe: Recipe, origin: Origin
) -> RunDirectory:
    if output_directory is None:
        return find_available_directory(name, recipe, origin)
    directory = RunDirectory(Path(output_directory).expanduser())
    if conflict := directory.find_conflict(recipe, origin):
        raise InputError(f"{directory.path} {conflict}. Choose another directory with --out.")
    return directory


def _validate_new_run(model: GAN | ALI, recipe: Recipe, training_data: Dataset) -> None:
    """Raises the errors that `fit` would raise for this data, before any file is created."""
    training = recipe.training
    if not training.minutes and model.step >= training.steps:
        raise InputError(
            f"The model is already at step {model.step:,}, and steps is the step to stop at. Pass "
            f"a higher number, or minutes. Received: steps={training.steps}"
        )
    inputs = TrainingInputs(training_data, None, model.data_spec)
    if model.step == 0:
        model.adapt_data_spec(inputs.summary)


def _run_training(
    model: GAN | ALI,
    recipe: Recipe,
    training_data: Dataset,
    held_out: Dataset | None,
    checkpoint: PeriodicCheckpoint,
    monitor: RunMonitor,
    is_chief: bool,
    profile: bool,
) -> None:
    """Restores the run's latest model, trains it to the recipe's length, and saves the result."""
    training, directory = recipe.training, monitor.directory
    if saved := checkpoint_files.find_latest_model(directory.path):
        checkpoint.restore(model, saved)
    time_limit = TimeLimit(checkpoint, 60 * training.minutes) if training.minutes else None
    is_complete = time_limit.compute_progress() >= 1 if time_limit else model.step >= training.steps

    callbacks: list[Any] = []
    if is_chief:
        length = f"{training.minutes:g} minutes" if time_limit else f"{training.steps:,} steps"
        if is_complete:
            log_message(
                f"{directory.path} has completed its {length}, and is at step {model.step:,}. To "
                "extend it, pass more --steps or --minutes."
            )
        else:
            action = f"Training for {length}"
            if saved:
                action = f"Resuming at step {model.step:,}, for {length} in total,"
            log_message(
                f"{action} in {directory.path}. Watch: tensorboard --logdir {directory.logs}"
            )
        callbacks = [monitor, checkpoint, *([time_limit] if time_limit else [])]
        callbacks.append(ProgressBar(monitor, training.steps, time_limit))
        callbacks += [Profile(directory.logs)] if profile else []
    if not is_complete:
        if not time_limit:
            model.training_state.schedule_steps.assign(training.steps)
        model.fit(
            training_data,
            batch_size=training.batch_size,
            epochs=_TIMED_EPOCH_COUNT if time_limit else 1,
            steps_per_epoch=_TIMED_EPOCH_STEPS if time_limit else training.steps - model.step,
            callbacks=callbacks,
            verbose=0,
        )
    if is_chief and not (is_complete and saved and saved.path == directory.model):
        if isinstance(model, ALI) and held_out is not None:
            model.calibrate_anomalies(held_out, reference=training_data)
            log_message(
                f"Calibrated anomaly scores on {len(held_out.examples):,} held-out examples."
            )
        checkpoint_files.save_atomically(model, directory.model)
        statistics = {
            "steps": model.step,
            "seconds": checkpoint.seconds_trained,
            "hardware": device.get_hardware_name(),
            "monitoring_seconds": monitor.seconds_spent,
        }
        if model.feature_heads is not None:  # The count is 0 if their backbone was unavailable.
            statistics["feature_head_steps"] = int(model.feature_heads.update_count.numpy())
        directory.write_record(directory.read_record() | statistics)
        log_message(
            f"Done after {model.step:,} steps: see {directory.samples} and {directory.model}"
        )
