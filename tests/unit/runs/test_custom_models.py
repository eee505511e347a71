"""`mk.train` with a model that the user built."""

from pathlib import Path

import keras
import numpy as np
import pytest
from support import assert_same_state, build_joint_discriminator, build_mlp, create_vectors

import migan_keras as mk

POINTS = create_vectors(400)


class UnregisteredGAN(mk.GAN):
    pass


class UnserializableLayer(keras.layers.Layer):
    def __init__(self, resource):
        super().__init__()
        self.resource = resource

    def call(self, inputs):
        return inputs


def build_custom_gan(*layers, model_class=UnregisteredGAN, learning_rate=0.01, **options):
    model = model_class(build_mlp(2, 3), build_mlp(3, 1, *layers), **options)
    model.compile(keras.optimizers.RMSprop(learning_rate), keras.optimizers.SGD(0.01))
    return model


@pytest.mark.slow
@pytest.mark.both_backends
def test_unregistered_model_resumes_and_conflicts_with_other_models(capsys):
    model = build_custom_gan()
    assert mk.train(model, POINTS, "run", steps=4, batch_size=8) is model
    expected_names = "run.json model.keras best.keras samples.png checkpoints logs"
    expected_names += " progress.gif"
    assert {path.name for path in Path("run").glob("[!.]*")} == set(expected_names.split())

    # A second execution of the script has other initial weights, seed and layer names.
    restored = mk.train(build_custom_gan(), POINTS, "run", steps=4, batch_size=8)
    assert_same_state(restored, model)
    Path("run/model.keras").unlink()
    assert mk.train(model, POINTS, "run", steps=8, batch_size=8).step == 8
    assert "Resuming at step 4" in capsys.readouterr().err

    for other_model, key in (
        (build_custom_gan(model_class=mk.GAN), "class"),
        (build_custom_gan(pi=0.3), "pi"),
        (build_custom_gan(r1=1.0), "options"),
        (build_custom_gan(keras.layers.Dense(5)), "networks"),
        (build_custom_gan(keras.layers.Dropout(0.1)), "layers"),
        (build_custom_gan(learning_rate=0.02), "optimizers"),
    ):
        with pytest.raises(mk.InputError, match=f"differs in its {key}"):
            mk.train(other_model, POINTS, "run", steps=8, batch_size=8)
    for first_argument, output_directory, options, message in (
        (model, "run", {"batch_size": 4}, "batch_size = 8, not 4"),
        (model, "other", {"steps": 8}, "already at step 8"),
        (None, "run", {}, "built in Python"),
        ("run", "run", {}, "call mk.train with that model"),
    ):
        with pytest.raises(mk.InputError, match=message):
            mk.train(first_argument, POINTS, output_directory, **options)


@pytest.mark.slow
def test_uncompiled_ali_trains_for_its_schedule_and_can_be_evaluated():
    np.save("points.npy", POINTS)
    networks = build_mlp(2, 3), build_mlp(3, 4), build_joint_discriminator(3, 2)
    assert mk.train(mk.ALI(*networks, schedule_steps=3), "points.npy").step == 3
    report = mk.evaluate("runs/points", count=100)
    assert report.title == "runs/points on points.npy" and "encoder" in report.results


def test_model_without_a_serializable_config_saves_weights_and_resumes():
    model = mk.train(build_custom_gan(UnserializableLayer(object())), POINTS, "run", steps=2)
    restored = mk.train(build_custom_gan(UnserializableLayer(object())), POINTS, "run", steps=2)
    assert_same_state(restored, model)
    with pytest.raises(mk.InputError, match="holds only weights"):
        mk.from_preset("run")


def test_arguments_that_configure_a_model_are_rejected():
    model = build_custom_gan()
    for name, value in {"width": 8, "r1": 0, "encoder": True, "start_from": "mnist_gan"}.items():
        with pytest.raises(mk.InputError, match=f"{name} cannot be set"):
            mk.train(model, POINTS, **{name: value})
    with pytest.raises(mk.InputError, match="no training data"):
        mk.train(model)
    with pytest.raises(mk.InputError, match="as the first argument"):
        mk.train(model=model, data=POINTS)
    with pytest.raises(mk.InputError, match="N x 3"):
        mk.train(model, create_vectors(size=2))
    assert not Path("runs").exists()
