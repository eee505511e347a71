import keras
import numpy as np
import pytest
from keras import ops
from support import build_mlp, build_small_gan, create_vectors

import migan_keras as mk
from migan_keras.backend.step_context import StepContext
from migan_keras.training.metrics import compute_loss_logs
from migan_keras.training.objective import LOSSES

# Two pairs of (real, generated) logits.
LOGITS = np.float32([[2.0], [-0.5], [0.5], [1.0]])


# Worked by hand: softplus of -2, -0.5, 0.5, 1, -2.5 and 2.5 is 0.12693, 0.47408, 0.97408, 1.31326,
# 0.07889 and 2.57889.
@pytest.mark.parametrize(
    ("name", "d_loss", "g_loss", "ali_g_loss"),
    [
        ("mutual_information", 0.59709, -0.89367, -1.19417),
        ("hinge", 1.5, -0.25, 1.0),
        ("wasserstein", -1.0, -0.25, 1.0),
        ("least_squares", 0.625, 0.5625, 1.625),
        ("relativistic", 0.52648, 1.52648, 1.52648),
    ],
)
def test_loss_values(name, d_loss, g_loss, ali_g_loss):
    for has_encoder, expected in ((False, g_loss), (True, ali_g_loss)):
        logs = compute_loss_logs(LOSSES[name](), LOGITS, StepContext(2, has_encoder=has_encoder))
        assert float(logs["d_loss"]) == pytest.approx(d_loss, abs=1e-4)
        assert float(logs["g_loss"]) == pytest.approx(expected, abs=1e-4)


@keras.saving.register_keras_serializable("tests")
class MarginHinge(mk.losses.AdversarialLoss):
    def __init__(self, margin):
        self.margin = margin

    def compute_discriminator_loss(self, real_logits, generated_logits, context):
        terms = ops.relu(self.margin - real_logits) + ops.relu(self.margin + generated_logits)
        return ops.mean(terms)

    def compute_generator_loss(self, real_logits, generated_logits, context):
        return -ops.mean(generated_logits)

    def compute_metrics(self, real_logits, generated_logits, context):
        return {"real_logit": real_logits}


def train_one_step(**arguments):
    keras.utils.set_random_seed(0)
    model = build_small_gan()
    model.compile("sgd", "sgd", run_eagerly=True, **arguments)
    logs = model.train_on_batch(create_vectors(8), return_dict=True)
    return np.concatenate([w.numpy().ravel() for w in model.trainable_weights]), logs


def test_custom_loss_with_scalar_results_trains_like_the_built_in_one():
    weights, logs = train_one_step(loss=MarginHinge(1.0))
    expected_weights, expected_logs = train_one_step(loss="hinge")
    np.testing.assert_allclose(weights, expected_weights, atol=1e-7)
    assert logs["d_loss"] == pytest.approx(expected_logs["d_loss"])
    assert set(logs) - set(expected_logs) == {"real_logit"}


def test_overriding_a_loss_method_disables_the_parents_analytic_gradients():
    class Overridden(mk.losses.MutualInformation):
        compute_discriminator_loss = mk.losses.Hinge.compute_discriminator_loss
        compute_generator_loss = mk.losses.Hinge.compute_generator_loss

    np.testing.assert_allclose(
        train_one_step(loss=Overridden())[0], train_one_step(loss="hinge")[0], atol=1e-7
    )


def test_custom_loss_is_saved_named_in_recipes_and_kept_by_compile():
    model = build_small_gan()
    model.compile(loss=MarginHinge(0.5))
    model.compile("sgd")
    model.save("model.keras")
    assert keras.saving.load_model("model.keras").loss.margin == 0.5
    spec = {"name": "tests>MarginHinge", "margin": 2}
    assert mk.from_recipe("gaussians_gan", loss=spec).loss.margin == 2


def test_preset_keeps_built_in_components_and_reports_custom_ones(capsys):
    model = build_small_gan()
    model.compile(loss="hinge", penalties=[mk.penalties.LeCam(0.3, momentum=0.5)])
    model.save_preset("built_in")
    loaded = mk.from_preset("built_in")
    assert isinstance(loaded.loss, mk.losses.Hinge)
    assert loaded.objective.penalties[0].momentum == 0.5
    model.compile(loss=MarginHinge(0.5))
    model.save_preset("custom")
    assert "omits this model's loss" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"loss": "hing"}, "Did you mean 'hinge'"),
        ({}, {"loss": keras.losses.BinaryCrossentropy()}, "subclass of AdversarialLoss"),
        ({}, {"loss": mk.losses.AdversarialLoss()}, "must implement compute_discriminator_loss"),
        ({"pi": 0.7}, {"loss": "hinge"}, "has no prior"),
        ({"loss": "hinge", "generator_loss": "minimax"}, {}, "applies only to"),
        ({"loss": mk.losses.Hinge()}, {}, "Pass objects to compile"),
        ({}, {"loss": mk.losses.Hinge}, r"such as Hinge\(\)"),
        ({}, {"optimizer": "adam"}, "'generator_optimizer' or 'discriminator_optimizer'"),
        ({}, {"augment": True}, "Did you mean 'augmentation'"),
        ({}, {"penalties": ["r3"]}, "Unknown penalty"),
    ],
)
def test_invalid_objective_raises(options, arguments, message):
    with pytest.raises(mk.InputError, match=message):
        mk.GAN(build_mlp(2, 3), build_mlp(3, 1), **options).compile(**arguments)


def test_failed_compile_leaves_the_objective_unchanged():
    model = build_small_gan(pi=0.7)
    with pytest.raises(mk.InputError):
        model.compile(loss="hinge")
    model.compile()
    assert isinstance(model.loss, mk.losses.MutualInformation)


def test_model_with_an_unregistered_loss_loads_for_sampling(capsys):
    class Unregistered(mk.losses.Hinge):
        pass

    model = build_small_gan()
    model.compile(loss=Unregistered())
    model.save("model.keras")
    loaded = mk.from_preset("model.keras")
    assert not loaded.compiled and "without compiling" in capsys.readouterr().err
    np.testing.assert_array_equal(loaded.sample(2, seed=0), model.sample(2, seed=0))
