"""A preset on disk: `preset.json` describes the networks, and `weights.npz` holds their values.

It has the EMA generator and encoder, the discriminator and any anomaly calibration, and no
optimizer. Both files are plain data, and only classes on an allow-list, which run no stored code,
are built.
"""

import dataclasses
import hashlib
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from migan_keras.data import array_files
from migan_keras.models.anomaly_calibration import AnomalyCalibration
from migan_keras.utils import files
from migan_keras.utils.config import validate_format_version
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

FORMAT_VERSION = 2  # Format 1 has no named arrays, which hold the anomaly calibration.
MANIFEST, WEIGHTS = "preset.json", "weights.npz"
MAX_MANIFEST_BYTES = 2**24
MAX_WEIGHT_BYTES = 2**32

_SAFE_MODULES = re.compile(
    r"migan_keras\.(models\.(gan|ali|semi_supervised)|networks\.(layers|row_sampler)"
    r"|penalties|augmentation|losses\.(standard|mutual_information))|keras"
    r"|keras\.(layers|initializers|regularizers|constraints|activations|dtype_policies|ops)"
    r"|keras\.src\.(models\.(functional|sequential)|ops\.(numpy|nn|core|math))"
)
_DATA_TAGS = ("__keras_tensor__", "__numpy__", "__tuple__", "__slice__", "__ellipsis__")
# These layers run code, or open files, that their configuration names.
_UNSAFE_CLASSES = re.compile(r"Lambda|TFSM|Torch|Jax|Flax|Lookup|Vectorization|Pipeline|^function$")


def validate_allowed_classes(node: Any) -> None:
    if isinstance(node, dict):
        name, module = node.get("class_name"), node.get("module")
        if name not in (None, *_DATA_TAGS) and (
            _UNSAFE_CLASSES.search(str(name)) or not _SAFE_MODULES.fullmatch(str(module))
        ):
            raise InputError(
                f"A preset may hold only Keras's and migan-keras's own layers, not {name!r} from "
                f"{module!r}. Share a model with custom code as a .keras file, with that code."
            )
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        validate_allowed_classes(child)


def get_preset_weights(model: Any) -> list[np.ndarray]:
    """The weights that a preset keeps."""
    return model.get_ema_weights() + [
        w.numpy() for net in model.get_discriminators() for w in net.weights
    ]


def assign_preset_weights(model: Any, values: list[np.ndarray]) -> None:
    weights = [weight for network in model.get_networks() for weight in network.weights]
    if [tuple(w.shape) for w in weights] != [value.shape for value in values]:
        raise InputError("The saved weights do not fit these networks: their shapes differ.")
    for weight, value in zip(weights, values, strict=True):
        weight.assign(value.astype(weight.dtype))


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cast_to_float16(value: np.ndarray) -> np.ndarray:
    """Only kernels: they are nearly all of the bytes, and statistics need their range."""
    is_kernel = value.ndim > 1 and value.dtype == np.float32 and np.abs(value).max() < 6e4
    return value.astype(np.float16) if is_kernel else value


def _serialize_objective(model: Any) -> dict[str, Any]:
    """Returns the built-in components that `compile` was given."""
    components = {}
    for name, component in model.compile_settings.overrides.items():
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(component)))
        try:
            validate_allowed_classes(config)
            components[name] = config
        except InputError:
            log_message(
                f"A preset holds no custom code, so it omits this model's {name}. To train it "
                f"further, pass compile({name}=...) again."
            )
    return components


def save_preset(
    model: Any, directory: files.PathLike, half_precision: bool, overwrite: bool
) -> None:
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
    config.pop("compile_config", None)
    validate_allowed_classes(config)
    directory = Path(directory).expanduser()
    for name in (MANIFEST, WEIGHTS):
        files.validate_overwrite(directory / name, overwrite)
    with files.stage_directory(directory) as staging_directory:
        path = staging_directory / WEIGHTS
        cast = _cast_to_float16 if half_precision else np.asarray
        named_arrays: dict[str, Any] = {}
        if calibration := model.anomaly_calibration:
            # A loaded preset is at step 0.
            arrays = dataclasses.replace(calibration, step=0).to_arrays()
            # The prototypes of vectors are few bytes, and their range is not bounded.
            is_cast = half_precision and model.data_spec.is_image
            named_arrays = {k: cast(v) if is_cast and v.size else v for k, v in arrays.items()}
        np.savez_compressed(path, *map(cast, get_preset_weights(model)), **named_arrays)
        weights = {"sha256": compute_file_digest(path), "bytes": path.stat().st_size}
        manifest = {"format_version": FORMAT_VERSION, "weights": weights, "model": config}
        manifest["objective"] = _serialize_objective(model)
        files.write_text(staging_directory / MANIFEST, json.dumps(manifest, separators=(",", ":")))


def parse_manifest(text: bytes, origin: object) -> dict[str, Any]:
    try:
        manifest = json.loads(text)
        validate_format_version(manifest["format_version"], FORMAT_VERSION, origin)
        weights = manifest["weights"]
        if not re.fullmatch("[0-9a-f]{64}", weights["sha256"]) or "config" not in manifest["model"]:
            raise KeyError
        if weights["bytes"] > MAX_WEIGHT_BYTES:
            raise InputError(f"The weights of {origin} are over the limit of 4 GiB.")
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(f"{origin} is not a preset: its {MANIFEST} is not valid.") from None
    return manifest


def load_preset(directory: Path) -> Any:
    """The model in a preset directory, at step 0 and not compiled."""
    if (directory / MANIFEST).stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{directory / MANIFEST} is over the limit of 16 MiB.")
    manifest = parse_manifest((directory / MANIFEST).read_bytes(), directory)
    if (
        not (directory / WEIGHTS).exists()
        or compute_file_digest(directory / WEIGHTS) != manifest["weights"]["sha256"]
    ):
        raise InputError(f"{directory / WEIGHTS} is missing, or fails its checksum. Copy it again.")
    objective = manifest.get("objective", {})
    validate_allowed_classes([manifest["model"], objective])
    model = keras.saving.deserialize_keras_object(manifest["model"], safe_mode=True)
    model.override_objective(**keras.saving.deserialize_keras_object(objective, safe_mode=True))
    with zipfile.ZipFile(directory / WEIGHTS) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WEIGHT_BYTES:
            raise InputError(f"The weights of {directory} are over the limit of 4 GiB.")
        arrays = {
            name.removesuffix(".npy"): array_files.read_array(archive.open(name), name)
            for name in archive.namelist()
        }
    assign_preset_weights(model, [v for name, v in arrays.items() if name.startswith("arr_")])
    model.anomaly_calibration = AnomalyCalibration.from_arrays(arrays)
    return model
