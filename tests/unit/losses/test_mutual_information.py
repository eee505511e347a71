import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops
from scipy import special, stats
from support import EXACT_CASES, create_normal_quantiles, integrate_information_bits

import migan_keras as mk
from migan_keras.backend.step_context import StepContext
from migan_keras.losses import mutual_information

pytestmark = pytest.mark.both_backends


def compute_bound_bits(discriminator, mean, sigma, pi):
    real = create_normal_quantiles()
    logits = discriminator(real), discriminator(mean + sigma * real)
    return float(mutual_information.compute_lower_bound(*logits, pi)) / np.log(2)


@pytest.mark.parametrize(("mean", "sigma", "pi", "bits"), EXACT_CASES)
def test_bound_is_exact_at_the_true_discriminator_and_lower_elsewhere(mean, sigma, pi, bits):
    def compute_ratio(x):
        return stats.norm.logpdf(x) - stats.norm.logpdf(x, mean, sigma)

    best = compute_bound_bits(compute_ratio, mean, sigma, pi)
    assert best == pytest.approx(bits, abs=1e-4)
    for other in (
        lambda x: 0.7 * compute_ratio(x),
        lambda x: compute_ratio(x) + 0.5,
        np.sin,
        np.zeros_like,
    ):
        assert compute_bound_bits(other, mean, sigma, pi) < best - 1e-4


logits = st.lists(st.floats(-15, 15), min_size=1, max_size=4).map(np.array)


@settings(deadline=None, derandomize=True, max_examples=30)
@given(logits, logits)
def test_equal_priors_give_the_original_gan_objective(real, generated):
    classic = np.log(special.expit(real)).mean() + np.log(special.expit(-generated)).mean()
    assert float(mutual_information.compute_lower_bound(real, generated, 0.5)) == pytest.approx(
        classic / 2 + np.log(2), abs=1e-4
    )


def test_normalized_weights_survive_underflow():
    loss, logits = mk.losses.MutualInformation(), np.float32([[-200], [-201]])
    gradients = loss.compute_generator_gradients(logits, logits, StepContext(2))[1]
    np.testing.assert_allclose(gradients[:, 0], -special.softmax([0, -1]), rtol=1e-5)
    metrics = loss.compute_metrics(np.zeros((8, 1)), np.zeros((8, 1)), StepContext(8))
    assert float(metrics["effective_samples"]) == pytest.approx(8)


def build_functional(function, *sizes):
    inputs = [keras.Input((size,)) for size in sizes]
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))


@pytest.mark.parametrize("pi", [0.3, 0.5])
def test_ali_reports_both_terms_of_the_chain_rule(pi):
    # Generated: x = 1 + z0 + 0.8 z1, where z1 is observation noise that the discriminator
    # ignores. Real: x ~ N(0, 1), and the encoder draws z0 ~ N(0.3 x, 0.7^2).
    def compute_log_normal(x, mean, sigma):
        return -((x - mean) ** 2) / (2 * sigma**2) - np.log(sigma * np.sqrt(2 * np.pi))

    def compute_densities(x, z):
        real = compute_log_normal(x, 0, 1), compute_log_normal(z, 0.3 * x, 0.7)
        marginal = compute_log_normal(x, 1, np.hypot(1, 0.8))
        return real, (
            marginal,
            compute_log_normal(z, 0, 1) + compute_log_normal(x, 1 + z, 0.8) - marginal,
        )

    def compute_logits(x, z):
        real, generated = compute_densities(x, z[:, :1])
        return [real[0] - generated[0], real[1] - generated[1]]

    model = mk.ALI(
        build_functional(lambda z: 1 + z[:, :1] + 0.8 * z[:, 1:], 2),
        build_functional(
            lambda x: [ops.tile(0.3 * x, (1, 2)), ops.tile(0 * x + np.log(0.7), (1, 2))], 1
        ),
        build_functional(compute_logits, 1, 2),
        pi=pi,
        seed=0,
    )
    model.compile()
    logs = model.evaluate(
        create_normal_quantiles()[:, None], batch_size=20_000, return_dict=True, verbose=0
    )

    grid = np.linspace(-10, 10, 801)
    x, z = np.meshgrid(grid, grid, indexing="ij")
    (real_x, real_z), (generated_x, generated_z) = np.exp(compute_densities(x, z))
    of_x = integrate_information_bits(real_x[:, 0], generated_x[:, 0], pi, grid)
    # I[S;z|x] from its own definition: the mean over the mixture of each x's information.
    mixture = pi * generated_x[:, 0] + (1 - pi) * real_x[:, 0]
    rows = zip(real_z, generated_z, pi * generated_x[:, 0] / mixture, strict=True)
    given_x = np.trapezoid(mixture * [integrate_information_bits(*row, grid) for row in rows], grid)
    assert logs["bound_x_bits"] == pytest.approx(of_x, abs=0.005)
    assert logs["bound_z_given_x_bits"] == pytest.approx(given_x, abs=0.005)
    assert logs["bound_bits"] == pytest.approx(of_x + given_x, abs=0.005)
    assert min(of_x, given_x) > 0.05


class Shift(layers.Layer):
    def build(self, shape):
        self.mu = self.add_weight((), keras.initializers.Constant(0.8))

    def call(self, z):
        return z + self.mu


OPTIMA = [(0.1, 0.101), (0.98, 0.489), (0.5, 0.136)]


@pytest.mark.parametrize(("pi", "mu"), OPTIMA[1:2] if keras.backend.backend() == "jax" else OPTIMA)
@pytest.mark.slow
def test_fit_converges_to_analytic_optimum(pi, mu):
    data = np.concatenate([create_normal_quantiles(75_000), 4 + create_normal_quantiles(25_000)])[
        :, None
    ]
    generator = keras.Sequential([keras.Input((1,)), Shift()])
    hidden = [layers.Dense(32, "silu"), layers.Dense(32, "silu")]
    discriminator = keras.Sequential([keras.Input((1,)), *hidden, layers.Dense(1)])
    options = {"learning_rate_factor": (1, 0.1), "schedule_steps": 3000, "ema_momentum": 0.999}
    model = mk.GAN(generator, discriminator, pi, seed=0, **options)
    model.compile(keras.optimizers.Adam(3e-3, 0.0), keras.optimizers.Adam(1e-2, 0.5))
    model.fit(data, batch_size=1024, steps_per_epoch=3000, verbose=0)
    assert model.generate([[0.0]]).item() == pytest.approx(mu, abs=0.03)
