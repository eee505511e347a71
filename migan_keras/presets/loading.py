"""Finds and loads trained models: from the zoo, a local path or a URL."""

import os
import re
import zipfile
from pathlib import Path
from typing import Any

import keras

from migan_keras.models import checkpoint_files, preset_format
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.models.preset_format import MANIFEST
from migan_keras.presets import downloads
from migan_keras.recipes.recipe import ZOO_DIRECTORY, list_recipes, parse_recipe
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError, create_unknown_name_error
from migan_keras.utils.files import PathLike

# Keras raises a plain `TypeError` for a class or function that it cannot resolve.
_UNRESOLVED_NAME_PATTERN = re.compile(r"Could not locate (?:class|function|method) '([^']+)'")


def list_presets() -> list[str]:
    """Lists the pretrained models that ship with the package.

    Returns:
        The sorted names, each valid for `from_preset`.

    Example:

    >>> "gaussians_ali" in mk.list_presets()
    True
    """
    return sorted(path.parent.name for path in ZOO_DIRECTORY.glob(f"*/{MANIFEST}"))


def locate_preset(source: PathLike, refresh: bool = False) -> Path:
    """Returns the preset directory or `.keras` file for `source`, downloading it if necessary."""
    name = os.fspath(source)
    if "://" in name:
        return downloads.download_preset(name, refresh)
    path = Path(name).expanduser()
    if (path / MANIFEST).exists() or path.is_file():
        return path
    if (path / checkpoint_files.RUN_RECORD).exists():
        if not (saved := checkpoint_files.find_latest_model(path)):
            raise InputError(f"The run in {path} has not saved a model yet.")
        return saved.path
    if (mirror := os.environ.get("MIGAN_ZOO_MIRROR")) and name.isidentifier():
        return locate_preset(f"{mirror.rstrip('/')}/{name}", refresh)
    if name in list_presets():
        return ZOO_DIRECTORY / name
    if name in list_recipes():
        raise InputError(f"{name} is a recipe with no pretrained weights. Run: migan train {name}")
    if not name.isidentifier() or path.exists():
        raise InputError(f"There is no .keras file, run directory or preset directory at {name}.")
    raise create_unknown_name_error("preset", name, list_presets())


def _find_unresolved_name(error: Exception) -> str | None:
    match = _UNRESOLVED_NAME_PATTERN.search(str(error))
    return match[1] if match else None


def _describe_error(error: Exception) -> str:
    if name := _find_unresolved_name(error):
        return (
            f"{name!r} is not registered in this process. Register it with "
            "@keras.saving.register_keras_serializable(), and import it before loading."
        )
    return str(error).strip().partition("\n")[0]


def _log_compile_failure(path: Path, error: Exception) -> None:
    log_message(
        f"{path} was loaded without compiling, so it can sample but not continue training: "
        f"{_describe_error(error)}"
    )


def _load_archive(path: Path, should_compile: bool) -> Any:
    """Calls `load_model`, and resolves objects that were registered only after it was saved."""
    registered_objects = {
        name.rpartition(">")[2]: value
        for name, value in keras.saving.get_custom_objects().items()
        if not name.startswith("migan_keras>")
    }
    custom_objects: dict[str, Any] = {}
    while True:
        try:
            return keras.saving.load_model(path, custom_objects, compile=should_compile)
        except (TypeError, ValueError) as error:
            name = _find_unresolved_name(error)
            if name is None or name not in registered_objects:
                raise
            custom_objects[name] = registered_objects.pop(name)


def _load_keras_file(path: Path) -> tuple[Any, Exception | None]:
    """Returns the model in `path`, and the error that prevented compiling it, if any."""
    if not (path.suffix == ".keras" and zipfile.is_zipfile(path)):
        raise InputError(f"{path} is not a .keras file, or is corrupted.")
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if checkpoint_files.WEIGHTS_MEMBER in members and checkpoint_files.CONFIG_MEMBER not in members:
        raise InputError(
            f"{path} holds only weights, because a component of the model has no get_config(). "
            "Build the model in Python, and pass this path to its load_weights()."
        )
    try:
        return _load_archive(path, should_compile=True), None
    except (TypeError, ValueError) as error:
        return _load_archive(path, should_compile=False), error


def from_preset(source: PathLike) -> GAN | ALI:
    """Loads a trained model.

    Args:
        source: A name from `list_presets()`; a preset directory, run directory or `.keras` file;
            the `https://` URL of a preset directory; or
            `hf://OWNER/REPOSITORY[@REVISION][/DIRECTORY]`. If `MIGAN_ZOO_MIRROR` is set, names are
            resolved under that URL.

    Returns:
        The compiled model. If its loss, a penalty, its augmentation or an optimizer is a custom
        object that this process has not registered, the model is not compiled; it still samples.

    Example:

    >>> mk.from_preset("gaussians_ali").sample(4, seed=0).shape
    (4, 2)
    """
    path = locate_preset(source)
    try:
        if path.is_dir():
            model, compile_error = preset_format.load_preset(path), None
        else:
            model, compile_error = _load_keras_file(path)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} could not be loaded: {_describe_error(error)}") from error
    if not isinstance(model, GAN | ALI):
        raise InputError(
            f"{path} holds a {type(model).__name__}, not a GAN or an ALI. If it is an export, pass "
            "the run directory that it came from."
        )
    if compile_error is not None:
        _log_compile_failure(path, compile_error)
    elif not model.compiled:
        try:
            if model.recipe_text:
                parse_recipe(model.recipe_text).compile(model)
            else:
                model.compile()
        except (TypeError, ValueError) as error:
            _log_compile_failure(path, error)
    return model
