import numpy as np
import pytest

from migan_keras.data import Dataset
from migan_keras.models.class_accuracy import compute_class_accuracy

CLASS_NAMES = ("cat", "dog")


def test_accuracy_matches_classes_by_name_and_omits_other_labels():
    labels = np.array([1] * 4 + [2] * 6 + [0, -1])
    data = Dataset(np.zeros((12, 1)), labels, ("bird", "dog", "cat"))
    probabilities = np.eye(2)[[1, 1, 0, 0] + [0] * 8]
    result = compute_class_accuracy(probabilities, CLASS_NAMES, data)
    assert (result.accuracy, result.example_count) == (0.8, 10)
    assert result.class_accuracies == {"cat": 1.0, "dog": 0.5}
    # The Wilson interval of 8 in 10: (8 + 1.92 +- 1.96 * sqrt(1.6 + 0.96)) / 13.84.
    assert (result.low, result.high) == pytest.approx((0.490, 0.943), abs=1e-3)


@pytest.mark.parametrize("labels", [None, np.array([-1, -1]), np.array(["2023", "2024"])])
def test_data_without_the_classes_has_no_accuracy(labels):
    assert compute_class_accuracy(np.eye(2), CLASS_NAMES, Dataset(np.eye(2), labels)) is None
