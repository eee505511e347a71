import json
from pathlib import Path

import keras
import numpy as np
import pytest
from support import build_mlp, build_small_gan, create_vectors

import migan_keras as mk


class UnregisteredGAN(mk.GAN):
    pass


class UnregisteredOptimizer(keras.optimizers.SGD):
    pass


def assert_same_outputs(a, b, tolerance=1e-6):
    np.testing.assert_allclose(a.sample(5, 0), b.sample(5, 0), atol=tolerance)
    np.testing.assert_allclose(
        a.predict(create_vectors()), b.predict(create_vectors()), atol=tolerance
    )


@pytest.mark.both_backends
def test_preset_stores_ema_weights_and_discriminator():
    model = build_small_gan(keras.layers.BatchNormalization())
    model.compile(keras.optimizers.SGD(0.3))
    model.fit(create_vectors(), epochs=3, verbose=0)
    model.save_preset("half", half_precision=True)
    assert_same_outputs(mk.from_preset("half"), model, 3e-3)
    with pytest.raises(mk.InputError, match="already exists"):
        model.save_preset("half")


def test_presets_reject_executable_layers():
    with pytest.raises(mk.InputError, match="not 'Lambda'"):
        mk.GAN(build_mlp(2, 3, keras.layers.Lambda(keras.ops.sin)), build_mlp(3, 1)).save_preset(
            "lambda"
        )
    build_small_gan().save_preset("edited")
    manifest = json.loads(Path("edited/preset.json").read_text())
    layer = manifest["model"]["config"]["generator"]["config"]["layers"][1]
    layer["config"]["activation"] = {
        "module": "builtins",
        "class_name": "function",
        "config": "print",
    }
    Path("edited/preset.json").write_text(json.dumps(manifest))
    with pytest.raises(mk.InputError, match="not 'function'"):
        mk.from_preset("edited")


def test_unresolved_compile_argument_returns_uncompiled_model(capsys):
    model = build_small_gan()
    model.compile(UnregisteredOptimizer())
    model.save("model.keras")
    loaded = mk.from_preset("model.keras")
    (message,) = capsys.readouterr().err.splitlines()
    assert "without compiling" in message and "'UnregisteredOptimizer'" in message
    assert not loaded.compiled
    np.testing.assert_array_equal(loaded.sample(3, 0), model.sample(3, 0))


def test_unregistered_subclass_loads_after_registration(monkeypatch):
    UnregisteredGAN(build_mlp(2, 3), build_mlp(3, 1)).save("model.keras")
    with pytest.raises(mk.InputError, match=r"'UnregisteredGAN' is not registered.*import it"):
        mk.from_preset("model.keras")
    registry = keras.saving.get_custom_objects()
    monkeypatch.setitem(registry, "Custom>UnregisteredGAN", UnregisteredGAN)
    assert isinstance(mk.from_preset("model.keras"), UnregisteredGAN)
