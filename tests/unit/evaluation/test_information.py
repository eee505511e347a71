import numpy as np
import pytest
from scipy import ndimage, stats
from support import create_noise_images

import migan_keras as mk
from migan_keras.evaluation import Extractor


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pi", "noise_column_count", "expected_bits"), [(0.1, 0, 0.0667), (0.9, 20, 0.0422)]
)
def test_estimate_matches_the_exact_information(rng, pi, noise_column_count, expected_bits):
    real, generated = (rng.normal(size=(n, 1 + noise_column_count)) for n in (12_000, 9000))
    generated[:, 0] *= 2
    estimate = mk.estimate_information(real, generated, pi)
    assert estimate.bits == pytest.approx(expected_bits, abs=0.015)
    assert estimate.low < estimate.bits < estimate.high < estimate.low + 0.03
    assert np.abs(generated[estimate.least_convincing, 0]).min() > 2.5
    assert np.abs(generated[estimate.most_convincing, 0]).max() < 1.5


@pytest.mark.usefixtures("without_networks")
def test_duplicates_do_not_inflate_the_estimate(rng):
    real, generated = rng.normal(size=(2, 150, 20)).repeat(20, axis=1)
    estimate = mk.estimate_information(real, generated)
    assert estimate.low <= 0 <= estimate.high


@pytest.mark.usefixtures("features_only")
def test_the_pixel_dtype_and_range_are_not_detected():
    real, other = mk.load_data().examples[:400].reshape(2, 200, 28, 28)
    assert mk.estimate_information(real, other / 127.5 - 1, extractor="random").low <= 0


@pytest.mark.slow
@pytest.mark.both_backends
def test_the_pixel_networks_detect_blur():
    real, other = mk.load_data().examples[:800, 6:22, 6:22].reshape(2, 400, 16, 16)
    blurred = ndimage.gaussian_filter(other, (0, 1.5, 1.5))
    constant_extractor = Extractor("constant", lambda x: np.zeros((len(x), 2)))
    estimate = mk.estimate_information(real, blurred, extractor=constant_extractor)
    assert estimate.low > 0.4 and estimate.accuracy > 0.85


@pytest.mark.slow
@pytest.mark.usefixtures("features_only")
def test_the_default_features_detect_a_generator_that_random_features_miss():
    samples = mk.from_preset("fashion_mnist_gan").sample(128, seed=0)
    real = mk.load_data().examples[:128]
    estimate = mk.estimate_information(real, samples)
    assert estimate.extractor == "facebook/dinov2-small (intermediate blocks) at 84 px"
    assert estimate.low > mk.estimate_information(real, samples, extractor="random").high


@pytest.mark.usefixtures("features_only")
def test_capped_feature_extraction_matches_the_exact_information(rng):
    batch_sizes = []

    def extract_parity(x):
        batch_sizes.append(len(x))
        return x % 2

    def draw_values(count, odd_fraction):
        return 2.0 * rng.choice(2**22, count, replace=False) + (rng.random(count) < odd_fraction)

    extractor = Extractor("parity", extract_parity, max_count=2000)
    real = draw_values(5000, 0.1)
    estimate = mk.estimate_information(real, draw_values(6000, 0.9), extractor=extractor)
    assert estimate.low < 0.531 < estimate.high  # 1 - H(0.1), a binary symmetric channel
    assert (estimate.real_count, estimate.generated_count) == (5000, 6000)
    assert estimate.test_counts == pytest.approx([1000, 1000], abs=2)
    assert estimate.feature_counts == pytest.approx([2000, 2000], abs=2)
    assert sum(batch_sizes) == pytest.approx(4000, abs=4)


@pytest.mark.parametrize(
    ("create_generated", "message"),
    [
        (lambda x: x[:10], "at least 50"),
        (lambda x: x[:, :4], "differ in shape"),
        (lambda x: x[:1].repeat(60, axis=0), "collapsed"),
    ],
)
def test_invalid_sets_raise_input_error(create_generated, message):
    real = create_noise_images(60)
    with pytest.raises(mk.InputError, match=message):
        mk.estimate_information(real, create_generated(real), extractor="random")


def test_a_small_split_without_errors_does_not_certify_one_bit():
    real = np.random.default_rng(0).normal(size=(60, 2))
    estimate = mk.estimate_information(real, real + 100)
    error_rate = 3 / sum(estimate.test_counts)
    assert estimate.accuracy == pytest.approx(1) and estimate.bits > 0.9
    assert estimate.low == pytest.approx(1 - stats.entropy([error_rate, 1 - error_rate], base=2))
