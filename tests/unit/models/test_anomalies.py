import csv

import keras
import numpy as np
import pytest
from PIL import Image
from support import build_joint_discriminator, build_mlp, build_small_model, create_noise_images

import migan_keras as mk
from migan_keras.models import prototypes
from migan_keras.models.anomaly_calibration import AnomalyCalibration


def create_normal_rows(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 3)).astype("float32")


@pytest.fixture
def model():
    return mk.ALI(build_mlp(2, 3), build_mlp(3, 4), build_joint_discriminator(3, 2, heads=2))


def test_prototypes_are_means_of_at_least_five_rows():
    # With orthogonal rows, the nonzero entries of a mean identify its cluster.
    means = prototypes.fit_prototypes(np.eye(64, dtype="float32"))[:, :-1]
    assert np.count_nonzero(means, axis=1).min() >= 5
    np.testing.assert_allclose(means.sum(axis=1), 1, rtol=1e-5)


def test_nearest_distance_is_in_units_of_the_prototype_scale():
    distances = prototypes.compute_nearest_distances(
        np.float32([[4, 0], [0, 1]]), np.float32([[0, 0, 1], [10, 0, 2]])
    )
    np.testing.assert_allclose(distances, [3, 1])


def test_threshold_is_the_conformal_order_statistic():
    calibration = AnomalyCalibration(0, *[np.zeros(1)] * 4, np.arange(1.0, 100))
    assert [calibration.compute_threshold(rate) for rate in (0.01, 0.059, 0.5)] == [99, 95, 50]
    for rate, message in ((0.009, "at least 1/100"), (5, "between 0 and 1"), (np.nan, "between")):
        with pytest.raises(mk.InputError, match=message):
            calibration.compute_threshold(rate)


@pytest.mark.both_backends
def test_threshold_has_the_requested_false_positive_rate(model):
    with pytest.raises(mk.InputError, match="at least 40 examples"):
        model.calibrate_anomalies(create_normal_rows(39, 0))
    model.calibrate_anomalies(iter(np.split(create_normal_rows(4000, 0), 8)))
    threshold, rows = model.anomaly_threshold(0.1), create_normal_rows(4000, 1)
    assert np.mean(model.anomaly_score(rows) > threshold) == pytest.approx(0.1, abs=0.025)
    assert np.all(model.anomaly_score(rows + 9) > threshold)
    expected_map = (model.reconstruct(rows) - rows) ** 2
    np.testing.assert_allclose(model.anomaly_map(rows), expected_map, atol=1e-4)


def test_calibration_is_stored_and_is_invalidated_by_other_weights(model, capsys):
    rows = create_normal_rows(200, 0)
    model.save_weights("uncalibrated.weights.h5")
    model.training_state.step.assign(7)
    model.calibrate_anomalies(rows[:100], reference=rows[100:])
    model.save("model.keras")
    model.save_preset("preset")
    copies = keras.saving.load_model("model.keras"), mk.from_preset("preset")
    for copy in copies:
        assert copy.anomaly_threshold() == model.anomaly_threshold()
        np.testing.assert_allclose(copy.anomaly_score(rows), model.anomaly_score(rows), rtol=1e-4)
    copies[0].load_weights("uncalibrated.weights.h5")
    copies[1].set_weights(copies[1].get_weights())
    model.training_state.increment_step(True)
    for stale_model in (model, *copies):
        with pytest.raises(mk.InputError, match="not calibrated"):
            stale_model.anomaly_threshold()
    assert np.isfinite(model.anomaly_score(rows)).all()
    assert "has trained since it was calibrated" in capsys.readouterr().err
    assert model.anomaly_calibration is None


def test_uncalibrated_conditional_gan_scores_against_its_samples():
    model = build_small_model(classes=("a", "b"))
    images = np.concatenate([model.sample(9, seed=1, labels="a"), create_noise_images(1)])
    assert model.anomaly_score(images, "a").argmax() == 9


def test_fashion_preset_flags_a_blank_image_and_locates_a_defect():
    model, images = mk.from_preset("fashion_mnist_ali"), mk.load_data().examples[:50].copy()
    images[0], images[1, :5, :5] = 0, 255
    mk.outputs.save_scores(model, images, "scores.csv", false_positive_rate=0.05, maps="maps.png")
    with open("scores.csv", encoding="utf-8-sig") as file:
        flagged = {row["name"] for row in csv.DictReader(file) if row["anomalous"] == "1"}
    assert "0" in flagged and len(flagged) < 10
    assert Image.open("maps.png").size == (8 * 58 - 2, 8 * 58 - 2)
    error_map = model.anomaly_map(images[1:2])[0]
    assert max(np.unravel_index(error_map.argmax(), error_map.shape)) < 5
