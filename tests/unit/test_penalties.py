import keras
import numpy as np
import pytest
from keras import layers, ops
from support import assert_same_state, build_mlp, create_vectors

import migan_keras as mk
from migan_keras.penalties import R1, R2, GradientPenalty, LeCam

REAL = np.float32([[1, 0], [0, 2]])


def build_linear_gan(*penalties):
    """The logit is 3 x0 + 4 x1, and every generated example is (-1, 0). Nothing is updated."""
    generator, discriminator = (
        keras.Sequential([keras.Input((2,)), layers.Dense(units)]) for units in (2, 1)
    )
    generator.set_weights([np.zeros((2, 2)), np.float32([-1, 0])])
    discriminator.set_weights([np.float32([[3], [4]]), np.zeros(1)])
    model = mk.GAN(generator, discriminator, schedule_steps=2)
    optimizers = keras.optimizers.SGD(0.0), keras.optimizers.SGD(0.0)
    model.compile(*optimizers, penalties=penalties, run_eagerly=True)
    return model


class LogitDrift(mk.penalties.Penalty):
    def compute_penalty(self, discriminator_pass, context):
        return ops.square(discriminator_pass.real_logits)


# The gradient norm is 5. The real logits are 3 and 8, and the generated ones are -3.
@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        (R1(2.0), [25, 25, 25]),
        (R2((2.0, 0.0)), [25, 12.5, 0]),
        (R1(2.0, interval=2), [50, 0, 50]),
        (GradientPenalty(10.0), [160, 160, 160]),
        # The anchors (real, generated) are (0, 0), (2.75, -1.5) and (4.125, -2.25).
        (LeCam(1.0, momentum=0.5), [45.5, 88.3125, 117.078125]),
        (LogitDrift(0.1), [3.65, 3.65, 3.65]),
    ],
    ids=repr,
)
def test_penalty_values_over_three_steps(penalty, expected):
    model = build_linear_gan(penalty)
    values = [model.train_on_batch(REAL, return_dict=True)["d_penalty"] for _ in expected]
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)


def test_skipped_step_leaves_penalty_state_unchanged():
    model = build_linear_gan(penalty := LeCam())
    model.train_on_batch(np.full_like(REAL, np.nan))
    assert [variable.numpy().item() for variable in penalty.variables] == [0, 0]


@pytest.mark.both_backends
@pytest.mark.slow
def test_penalty_and_augmentation_state_is_saved():
    model = mk.GAN(build_mlp(2, 3), build_mlp(3, 1, layers.Dropout(0.2)), lecam=0.5, seed=0)
    model.compile(loss="hinge", augmentation=layers.GaussianNoise(0.3), steps_per_execution=1)
    model.fit(create_vectors(), verbose=0)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert np.abs(loaded.objective.penalties[0].real_mean.numpy()) > 0
    for each in (model, loaded):
        each.fit(create_vectors(), verbose=0)
    assert_same_state(model, loaded)


@pytest.mark.parametrize("arguments", [{"weight": -1}, {"weight": "1"}, {"interval": 0}])
def test_invalid_arguments_raise(arguments):
    with pytest.raises(mk.InputError, match=next(iter(arguments))):
        R1(**arguments)
