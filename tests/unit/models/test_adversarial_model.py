"""The extension points of the model: `train_step`, compiled metrics and the EMA networks."""

import keras
import numpy as np
import pytest
from autodiff import compute_input_gradients
from keras import layers, ops
from sklearn.metrics import roc_auc_score
from support import build_joint_discriminator, build_mlp, build_small_gan, create_vectors

import migan_keras as mk


@keras.saving.register_keras_serializable("tests")
class ClippedGAN(mk.GAN):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.row_count = keras.metrics.Sum(name="row_count")
        self.call_count = self.add_weight((), "zeros", trainable=False)

    def train_step(self, data):
        logs = super().train_step(data)
        for weight in self.discriminator.trainable_weights:
            weight.assign(ops.clip(weight, -0.01, 0.01))
        self.call_count.assign_add(1.0)
        self.row_count.update_state(ops.ones_like(data[0][:, 0]))
        return logs | {"row_count": self.row_count.result()}


@pytest.mark.both_backends
def test_subclass_overrides_train_step():
    model = ClippedGAN(build_mlp(2, 3), build_mlp(3, 1))
    model.compile(loss="wasserstein")
    history = model.fit(create_vectors(96), epochs=2, verbose=0).history
    assert history["row_count"] == [96, 96]
    assert "bound_bits" not in history and len(history["d_loss"] + history["g_loss"]) == 4
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert type(loaded) is ClippedGAN and loaded.step == loaded.call_count.numpy() == 6
    assert max(np.abs(w).max() for w in loaded.discriminator.get_weights()) == np.float32(0.01)


def test_train_step_with_a_state_argument_is_rejected():
    class StatelessGAN(mk.GAN):
        def train_step(self, state, data):
            return super().train_step(state, data)

    model = StatelessGAN(build_mlp(2, 3), build_mlp(3, 1))
    model.compile()
    with pytest.raises(mk.InputError, match=r"train_step\(self, data\)"):
        model.fit(create_vectors())


@pytest.mark.both_backends
@pytest.mark.slow
def test_compiled_metrics_score_the_discriminator_as_a_classifier():
    """The logit is x, and every generated example is -0.5."""
    networks = [keras.Sequential([keras.Input((1,)), layers.Dense(1)]) for _ in range(2)]
    networks[0].set_weights([np.zeros((1, 1)), np.float32([-0.5])])
    networks[1].set_weights([np.ones((1, 1)), np.zeros(1)])
    model, real = mk.GAN(*networks), np.float32([[-2], [-0.2], [1], [3]])
    optimizers = keras.optimizers.SGD(0.0), keras.optimizers.SGD(0.0)
    model.compile(*optimizers, loss="hinge", metrics=["accuracy", keras.metrics.AUC(name="auc")])
    model.save("model.keras")
    model = keras.saving.load_model("model.keras")
    history = model.fit(real, batch_size=2, epochs=2, validation_data=real, verbose=0).history
    auc = roc_auc_score([1] * 4 + [0] * 4, [*real[:, 0], *[-0.5] * 4])
    assert history["accuracy"] == history["val_accuracy"] == [0.75, 0.75]
    assert history["auc"] == pytest.approx([auc, auc])
    assert model.metrics_names == ["d_loss", "g_loss", "accuracy", "auc"]
    assert model.evaluate(real, verbose=0) == pytest.approx([1.55, 0.5, 0.75, auc])


class SubclassedGenerator(keras.Model):
    def __init__(self, units=3, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(units)

    def call(self, z):
        return self.dense(z)


@pytest.mark.parametrize(
    "build_generator",
    [
        lambda: build_mlp(2, 3, layers.BatchNormalization(), layers.Lambda(lambda x: 2 * x)),
        SubclassedGenerator,
    ],
)
def test_ema_networks_are_independent_differentiable_models(build_generator):
    networks = build_generator(), build_mlp(3, 4), build_joint_discriminator(3, 2, 2)
    model = mk.ALI(*networks, latent_dim=2)
    model.compile(keras.optimizers.SGD(0.5), run_eagerly=True)
    model.fit(create_vectors(), verbose=0)
    generator, z, x = model.get_ema_generator(), create_vectors(5, 2), create_vectors(5)
    expected = model.generate(z)
    np.testing.assert_allclose(generator(z), expected, atol=1e-5)
    assert np.abs(model.generator(z) - expected).max() > 1e-3
    np.testing.assert_allclose(model.get_ema_encoder()(x)[:, :2], model.encode(x), atol=1e-5)
    step = np.float32([0.01, 0])
    slopes = (model.generate(z + step) - model.generate(z - step)).sum(axis=1) / 0.02
    np.testing.assert_allclose(compute_input_gradients(generator, [z])[0][:, 0], slopes, atol=0.01)
    generator.set_weights([0 * weight for weight in generator.get_weights()])
    np.testing.assert_array_equal(model.generate(z), expected)


def test_objective_identity_ignores_generated_layer_names():
    def get_identity(deviation):
        model = build_small_gan()
        model.compile(augmentation=layers.GaussianNoise(deviation))
        return model.get_objective_identity()

    assert get_identity(0.1) == get_identity(0.1) != get_identity(0.2)
    assert build_small_gan().get_objective_identity() == {}
