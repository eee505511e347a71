"""Exports a generator or an encoder in a format that runs without this package."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras

from migan_keras.backend import device, keras_internals
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.outputs.keras_export import write_keras_file
from migan_keras.utils import files
from migan_keras.utils.errors import InputError, create_unknown_name_error

FORMATS = ("saved_model", "keras", "onnx", "litert")
NETWORK_NAMES = ("generator", "encoder")

_FORMAT_BY_SUFFIX = {
    ".keras": "keras",
    ".onnx": "onnx",
    ".tflite": "litert",
    ".savedmodel": "saved_model",
}
_UNSUPPORTED_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".ckpt", ".safetensors", ".npz", ".pkl")
# Excludes the version suffixes of directory names, such as "model.v2" and "model-1.0".
_FILE_SUFFIX = re.compile(r"\.(?!v\d)[a-z][a-z0-9]*")


class _Endpoint(NamedTuple):
    """The computation to export."""

    network: keras.Model
    function: Callable[..., Any]  # the network with the data scaling
    inputs: list[Any]  # a `keras.Input` for each argument of `function`
    output_name: str
    values: list[tuple[Any, Any]]  # each variable with its EMA value


def _resolve_format(output_path: files.PathLike, format: str | None) -> str:
    """Returns the format to write; raises if the suffix of `output_path` contradicts it."""
    if format and format not in FORMATS:
        raise create_unknown_name_error("format", format, FORMATS)
    suffix = Path(output_path).suffix.lower()
    suffix_format = _FORMAT_BY_SUFFIX.get(suffix)
    is_file_name = _FILE_SUFFIX.fullmatch(suffix) and not files.has_trailing_separator(output_path)
    if is_file_name and not suffix_format and (not format or suffix in _UNSUPPORTED_SUFFIXES):
        raise InputError(
            f"Cannot export a {suffix} file. End the name in .keras, .onnx or .tflite, or in / for "
            f"a SavedModel directory. Received: out={str(output_path)!r}"
        )
    format = format or suffix_format or "saved_model"
    if suffix_format not in (None, format):
        raise InputError(
            f"format conflicts with the suffix of out, which selects {suffix_format!r}. Change one "
            f"of them. Received: format={format!r}, out={str(output_path)!r}"
        )
    if format == "keras" and Path(output_path).suffix != ".keras":
        raise InputError(
            f"Keras loads only files that end in .keras. Received: out={str(output_path)!r}"
        )
    return format


def _build_endpoint(model: GAN | ALI, network_name: str) -> _Endpoint:
    spec = model.data_spec
    function: Callable[..., Any]
    if network_name == "generator":
        function, output_name = model.compute_examples, "examples"
        inputs = [keras.Input((model.latent_dim,), dtype="float32", name="z")]
    else:
        function, output_name = model.compute_latent_mean, "z"
        dtype = "uint8" if spec.is_image and not spec.float_range else "float32"
        inputs = [keras.Input(spec.shape, dtype=dtype, name="examples")]
    if spec.class_names:
        inputs.append(keras.Input((), dtype="int32", name="labels"))
    values = [
        (variable, source.numpy()) for variable, source in model.get_variable_mapping(use_ema=True)
    ]
    return _Endpoint(getattr(model, network_name), function, inputs, output_name, values)


@contextlib.contextmanager
def _upsample_by_resizing(network: keras.Model) -> Iterator[None]:
    """Makes the nearest-neighbour `UpSampling2D` layers of `network` run one resize operation.

    Keras uses `tf.repeat`, after which the LiteRT converter loses the static channel count and
    rejects the following convolutions.
    """
    import tensorflow as tf

    def resize_images(factors: tuple[int, int], images: Any) -> Any:
        return tf.image.resize(images, tf.multiply(images.shape[1:3], factors), "nearest")

    with contextlib.ExitStack() as cleanup:
        for layer in keras_internals.list_layers(network):
            is_nearest = (
                type(layer) is keras.layers.UpSampling2D and layer.interpolation == "nearest"
            )
            if is_nearest and layer.data_format == "channels_last":
                vars(layer)["call"] = functools.partial(resize_images, layer.size)
                cleanup.callback(vars(layer).pop, "call")
        yield


def _build_tf_function(endpoint: _Endpoint) -> Any:
    """Returns `endpoint` as a `tf.function` in which the weights are constants."""
    import tensorflow as tf

    def serve(*inputs: Any) -> dict[str, Any]:
        with keras.StatelessScope(endpoint.values), _upsample_by_resizing(endpoint.network):
            outputs = endpoint.function(*inputs)
        return {endpoint.output_name: tf.identity(outputs, endpoint.output_name)}

    signature = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in endpoint.inputs]
    return tf.function(serve, signature, autograph=False)


def _write_saved_model(endpoint: _Endpoint, directory: Path) -> None:
    import tensorflow as tf

    module = tf.Module()
    module.serve = _build_tf_function(endpoint)
    try:
        tf.saved_model.save(module, str(directory), signatures=module.serve)
    except tf.errors.OpError as error:  # TensorFlow's I/O errors do not derive from OSError.
        reason = re.sub(r"\{\{.*?\}\} |\n.*", "", error.message)  # without node names and traces
        raise OSError(f"Could not write the SavedModel: {reason}") from error


def _write_keras(endpoint: _Endpoint, path: Path) -> None:
    write_keras_file(endpoint.function, endpoint.inputs, endpoint.values, path)


def _write_onnx(endpoint: _Endpoint, path: Path) -> None:
    try:
        import tf2onnx
    except ImportError:
        raise InputError("ONNX export needs tf2onnx: pip install 'tf2onnx>=1.17'") from None
    function = _build_tf_function(endpoint)
    onnx_model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=17)
    path.write_bytes(onnx_model.SerializeToString())


def _write_litert(endpoint: _Endpoint, path: Path) -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as directory:
        _write_saved_model(endpoint, Path(directory))
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(directory).convert())


_FILE_WRITERS = {"keras": _write_keras, "onnx": _write_onnx, "litert": _write_litert}


def export(
    model: GAN | ALI,
    out: files.PathLike,
    format: str | None = None,
    part: str = "generator",
    overwrite: bool = False,
) -> Path:
    """Exports the EMA generator (`z` -> `examples`) or encoder (`examples` -> `z`).

    Examples have the data's dtype and range, as for `generate` and `encode`, at any batch size. A
    conditional model also takes int32 `labels`. A failed export leaves `out` unchanged.

    Args:
        model: A GAN or an ALI.
        out: A directory for `saved_model`, otherwise a file.
        format: `"saved_model"`, `"keras"`, `"onnx"` or `"litert"`. By default the suffix of `out`
            selects it: `.keras`, `.onnx`, `.tflite`, or none for a SavedModel.
        part: `"generator"` or `"encoder"`.
        overwrite: Whether an earlier export at `out` may be replaced. In a directory, files that
            are not part of the SavedModel are kept.

    Returns:
        The path that was written.

    Example:

    >>> path = mk.export(mk.from_preset("gaussians_ali"), "exported_generator.keras")
    >>> keras.saving.load_model(path).output_shape
    (None, 2)
    """
    format = _resolve_format(out, format)
    if model.data_spec.table:
        raise InputError(
            "A model of a table cannot be exported, because pandas converts its rows. Share it "
            "with save_preset, or as a .keras file."
        )
    if part not in NETWORK_NAMES:
        raise create_unknown_name_error("part", part, NETWORK_NAMES)
    if part == "encoder" and not isinstance(model, ALI):
        raise InputError("A GAN has no encoder to export. Train with --encoder.")
    if format != "keras" and not device.ON_TENSORFLOW:
        raise InputError(
            "This format needs TensorFlow. Load the model with KERAS_BACKEND=tensorflow. "
            f"Received: format={format!r}"
        )
    path = files.validate_output_path(out, overwrite, is_directory=format == "saved_model")
    endpoint = _build_endpoint(model, part)
    if format == "saved_model":
        with files.stage_directory(path, path.glob("variables/variables.data-*")) as directory:
            _write_saved_model(endpoint, directory)
    else:
        with files.write_atomically(path) as temporary_path:
            _FILE_WRITERS[format](endpoint, temporary_path)
    return path
