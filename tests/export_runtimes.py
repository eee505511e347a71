"""Runs exported models without importing migan_keras. As a script, it checks the given exports."""

import sys
from pathlib import Path

import numpy as np


def load_export(path, output_name):
    """Returns a function from a dict of input arrays to the output of the export at `path`."""
    suffix = Path(path).suffix
    if suffix == ".keras":
        import keras

        model = keras.saving.load_model(path)
        return lambda inputs: model(
            keras.tree.map_structure(lambda tensor: inputs[tensor.name], model.input)
        )
    if suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda inputs: session.run([output_name], inputs)[0]
    if suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(path).get_signature_runner()
        return lambda inputs: runner(**inputs)[output_name]
    import tensorflow as tf

    module = tf.saved_model.load(path)
    return lambda inputs: module.signatures["serving_default"](**inputs)[output_name]


def assert_export_matches(path, expected, **inputs):
    """Compares the export's output with `expected`, for one example and for the whole batch."""
    run_export = load_export(path, "examples" if "z" in inputs else "z")
    tolerance = 1 if expected.dtype == np.uint8 else 1e-4
    for count in (1, len(expected)):
        actual = np.asarray(run_export({name: array[:count] for name, array in inputs.items()}))
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(np.float32(actual), expected[:count], atol=tolerance)


if __name__ == "__main__":
    sys.modules["migan_keras"] = None
    for export_path in sys.argv[1:]:
        assert_export_matches(export_path, **np.load(Path(export_path).with_suffix(".npz")))
        print(export_path)
