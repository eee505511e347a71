"""The step's gradients against a plain implementation that differentiates each loss separately."""

import keras
import numpy as np
import pytest
from autodiff import compute_input_gradients, compute_weight_gradients
from keras import layers, ops
from support import ON_JAX, build_joint_discriminator, build_mlp, create_vectors

import migan_keras as mk
from migan_keras.backend.step_context import StepContext
from migan_keras.losses.mutual_information import GENERATOR_LOSSES

REAL = create_vectors(6)
COUNT = len(REAL)
on_both = pytest.mark.both_backends


def compute_mutual_information_losses(real, generated, options, pi):
    """`real` and `generated` are one output's logits. Returns the terms of docs/theory.md."""
    real, generated = (x + np.float32(np.log((1 - pi) / pi)) for x in (real, generated))
    cross_entropy = (1 - pi) * ops.softplus(-real) + pi * ops.softplus(generated)
    if options.generator_loss == "non_saturating":
        return cross_entropy / (4 * pi * (1 - pi)), ops.softplus(-generated), ops.softplus(real)
    terms = -ops.softplus(generated), -ops.softplus(-real)
    return cross_entropy / (4 * pi * (1 - pi)), *terms


# Each returns the terms of the discriminator, the generator and the encoder.
REFERENCE_LOSSES = {
    "mutual_information": compute_mutual_information_losses,
    "hinge": lambda r, g, *_: (ops.maximum(0.0, 1 - r) + ops.maximum(0.0, 1 + g), -g, r),
    "wasserstein": lambda r, g, *_: (g - r, -g, r),
    "least_squares": lambda r, g, *_: (((r - 1) ** 2 + g**2) / 2, (g - 1) ** 2 / 2, r**2 / 2),
    "relativistic": lambda r, g, *_: (-ops.log_sigmoid(r - g), -ops.log_sigmoid(g - r), 0 * r),
}


def compute_expected_gradients(model, jit_compile):
    options, is_ali, pi = model.options, isinstance(model, mk.ALI), model.pi

    def draw_noise():
        context = StepContext(COUNT, model.training_state.seed, ops.copy(model.training_state.step))
        return [context.draw_normal(2) for _ in range(1 + is_ali)], context.draw_uniform()

    if not ON_JAX and jit_compile:  # XLA has its own random numbers.
        import tensorflow as tf

        draw_noise = tf.function(draw_noise, autograph=False, jit_compile=True)
    (z, *noise), fractions = draw_noise()

    def build_inputs():
        x = ops.concatenate([REAL, model.generator(z, training=True)])
        if not is_ali:
            return [x]
        posterior = model.encoder(REAL, training=True)
        return [x, ops.concatenate([posterior[:, :2] + ops.exp(posterior[:, 2:]) * noise[0], z])]

    def compute_heads(*inputs):
        """Returns a list of heads, each a list of outputs."""
        outputs = model.discriminator(list(inputs) if is_ali else inputs[0], training=True)
        if is_ali and isinstance(outputs, list):
            return [[outputs[0] + outputs[1]], [outputs[0]]]
        return [keras.tree.flatten(outputs)]

    def average(outputs, function):
        return sum(ops.mean(function(y[:COUNT], y[COUNT:])) for y in outputs) / len(outputs)

    def select_terms(index):
        return lambda r, g: REFERENCE_LOSSES[options.loss](r, g, options, pi)[index]

    def compute_squared_norms(head_index, inputs):
        def compute_mean_logits(*inputs):
            outputs = compute_heads(*inputs)[head_index]
            return sum(ops.mean(y, axis=1) for y in outputs) / len(outputs)

        return sum(ops.sum(g**2, 1) for g in compute_input_gradients(compute_mean_logits, inputs))

    def compute_discriminator_loss():
        inputs = build_inputs()
        heads, penalty = compute_heads(*inputs), 0
        loss = sum(average(head, select_terms(0)) for head in heads)
        loss += sum(model.discriminator.losses)
        for index in range(1 + options.marginal_to_generator):
            if options.r1 or options.r2:
                norms = compute_squared_norms(index, inputs)
                penalty += ops.mean(options.r1 * norms[:COUNT] + options.r2 * norms[COUNT:]) / 2
            if options.gradient_penalty:
                t = fractions[:, None]
                norms = compute_squared_norms(
                    index, [(1 - t) * x[:COUNT] + t * x[COUNT:] for x in inputs]
                )
                penalty += options.gradient_penalty * ops.mean((norms**0.5 - 1) ** 2)
            if options.lecam:  # Both anchors are 0 in the first step.
                terms = average(heads[index], lambda r, g: ops.relu(r) ** 2 + ops.relu(-g) ** 2)
                penalty += options.lecam * terms
        is_due = model.step % options.penalty_interval == 0
        return loss + is_due * options.penalty_interval * penalty

    def compute_generator_loss():
        x, *latents = build_inputs()
        heads = compute_heads(x, *latents)[: 1 + options.marginal_to_generator]
        generator_loss = sum(average(head, select_terms(1)) for head in heads)
        encoder_loss = average(heads[0], select_terms(2))
        if options.loss == "mutual_information" and options.generator_loss == "normalized":
            shift = np.float32(np.log((1 - pi) / pi))
            total = sum(average(head, lambda r, g: ops.sigmoid(g + shift)) for head in heads)
            generator_loss /= ops.stop_gradient(total)
            total = average(heads[0], lambda r, g: ops.sigmoid(-r - shift))
            encoder_loss /= ops.stop_gradient(total)
        # In a GAN, the real term matters only if batch statistics couple the rows.
        loss = generator_loss + encoder_loss + sum(model.generator.losses)
        if is_ali:
            reconstructed = model.generator(latents[0][:COUNT])
            loss += options.reconstruction_weight * ops.mean((reconstructed - REAL) ** 2)
            loss += options.latent_weight * ops.mean((model.encoder(x[COUNT:])[:, :2] - z) ** 2)
        return loss

    networks = [getattr(model, name) for name in model.generator_network_names]
    weights = [weight for network in networks for weight in network.trainable_weights]
    gradients = compute_weight_gradients(compute_generator_loss, weights)
    discriminator_weights = model.discriminator.trainable_weights
    gradients = [
        *gradients,
        *compute_weight_gradients(compute_discriminator_loss, discriminator_weights),
    ]
    return weights + discriminator_weights, gradients


def assert_gradients_match(model, is_shared, jit_compile=ON_JAX, run_eagerly=not ON_JAX, steps=1):
    """An SGD step at learning rate 1 subtracts its gradient from each weight."""
    optimizers = keras.optimizers.SGD(1.0), keras.optimizers.SGD(1.0)
    model.compile(*optimizers, jit_compile=jit_compile, run_eagerly=run_eagerly)
    for _ in range(steps):
        weights, expected = compute_expected_gradients(model, jit_compile)
        previous = [weight.numpy() for weight in weights]
        model.train_on_batch(REAL)
        assert max(np.abs(gradient).max() for gradient in expected) > 1e-3
        for weight, value, gradient in zip(weights, previous, expected, strict=True):
            np.testing.assert_allclose(value - weight.numpy(), gradient, atol=2e-5, rtol=1e-3)
    assert model._training_step.plan.is_shared == is_shared


def select_pi(options):
    return 0.5 if "loss" in options else 0.3


def build_gan(discriminator=None, **options):
    return mk.GAN(build_mlp(2, 3), discriminator or build_mlp(3, 1), select_pi(options), **options)


def build_ali(head_count=1, **options):
    discriminator = build_joint_discriminator(3, 2, head_count)
    return mk.ALI(build_mlp(2, 3), build_mlp(3, 4), discriminator, select_pi(options), **options)


def build_two_head_ali(**options):
    return build_ali(2, marginal_to_generator=True, **options)


def build_patch_gan(**options):
    x = keras.Input((3,))
    features = layers.Dense(8, "tanh")(x)
    outputs = [layers.Dense(5)(features), layers.Dense(1)(features)]
    return build_gan(keras.Model(x, outputs), **options)


def build_patch_ali(**options):
    x, z = keras.Input((3,)), keras.Input((2,))
    outputs = layers.Dense(3)(layers.Dense(8, "tanh")(layers.Concatenate()([x, z])))
    networks = build_mlp(2, 3), build_mlp(3, 4), keras.Model([x, z], outputs)
    return mk.ALI(*networks, select_pi(options), **options)


BUILDERS = [build_gan, build_ali, build_two_head_ali, build_patch_gan, build_patch_ali]


@pytest.mark.parametrize("generator_loss", GENERATOR_LOSSES)
@pytest.mark.parametrize("build", BUILDERS)
def test_mutual_information_gradients(build, generator_loss):
    is_shared = generator_loss != "non_saturating" or build in (build_gan, build_ali)
    assert_gradients_match(build(generator_loss=generator_loss), is_shared)


@pytest.mark.parametrize("loss", ["hinge", "wasserstein", "least_squares", "relativistic"])
@pytest.mark.parametrize("build", BUILDERS)
def test_standard_loss_gradients(build, loss):
    assert_gradients_match(build(loss=loss), is_shared=loss == "wasserstein")


@pytest.mark.parametrize("penalty", ["r1", "r2", "gradient_penalty", "lecam"])
@pytest.mark.parametrize("build", [build_gan, build_two_head_ali, build_patch_gan])
def test_penalty_gradients(build, penalty):
    assert_gradients_match(build(**{penalty: 0.7}), is_shared=False)


@on_both
@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "options", "is_shared"),
    [
        (build_gan, {}, True),
        (build_ali, {"reconstruction_weight": 0.7, "latent_weight": 0.4}, True),
        (build_two_head_ali, {"loss": "relativistic", "r1": 0.5, "r2": 2.0}, False),
        (build_patch_gan, {"loss": "hinge", "gradient_penalty": 2.0, "lecam": 0.3}, False),
    ],
)
def test_traced_step_gradients(build, options, is_shared):
    assert_gradients_match(build(**options), is_shared, run_eagerly=False)


@on_both
@pytest.mark.slow
def test_lazy_penalty_applies_once_per_interval_with_a_scaled_weight():
    model = build_gan(r1=0.2, gradient_penalty=0.1, penalty_interval=2)
    assert_gradients_match(model, is_shared=True, run_eagerly=False, steps=2)


def test_xla_step_gradients():
    model = build_gan(gradient_penalty=0.1, penalty_interval=2)
    assert_gradients_match(model, is_shared=True, jit_compile=True, run_eagerly=False)
    assert model.jit_compile


def test_marginal_head_does_not_train_the_generator_by_default():
    assert_gradients_match(build_ali(2), is_shared=False)


class SubtractBatchMean(layers.Layer):
    def call(self, x):
        return x - ops.mean(x, axis=0)


@pytest.mark.parametrize(
    "layer", [pytest.param(layers.BatchNormalization, marks=on_both), SubtractBatchMean]
)
def test_batch_statistics_need_separate_backward_passes(layer):
    discriminator = build_mlp(3, 1, layer(), layers.Activation("tanh"))
    assert_gradients_match(build_gan(discriminator), is_shared=False)


@on_both
def test_layer_regularizers_contribute():
    generator, discriminator = (
        build_mlp(*sizes, layers.Dense(4, kernel_regularizer="l2")) for sizes in ((2, 3), (3, 1))
    )
    assert_gradients_match(mk.GAN(generator, discriminator, 0.3), is_shared=False)


@pytest.mark.parametrize("generator_loss", ["minimax", "non_saturating"])
@pytest.mark.parametrize("logit", [100, -100])
@pytest.mark.parametrize("build", [build_gan, build_ali])
def test_saturated_discriminator(build, logit, generator_loss):
    model = build(generator_loss=generator_loss)
    model.discriminator.weights[-1].assign([logit])
    assert_gradients_match(model, is_shared=True)


@pytest.mark.parametrize("logit", [100, pytest.param(-100, marks=on_both)])
@pytest.mark.parametrize("build", [build_gan, build_ali])
def test_normalized_gradient_reaches_its_limit_under_saturation(build, logit):
    """The reference would divide 0 by 0, so compare with a less extreme logit."""
    model = build()
    model.compile(keras.optimizers.SGD(1.0), keras.optimizers.SGD(1.0), run_eagerly=not ON_JAX)
    initial_weights, initial_bias = model.get_weights(), model.generator.get_weights()[-1]
    updates = []
    for bias in (logit, logit / 5):
        model.set_weights(initial_weights)
        model.discriminator.weights[-1].assign([bias])
        model.train_on_batch(REAL)
        updates.append(initial_bias - model.generator.weights[-1].numpy())
    assert np.abs(updates[0]).max() > 1e-3
    np.testing.assert_allclose(*updates, rtol=1e-3, atol=1e-5)
