"""The accuracy of a classifier's predictions, on the examples that have labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from migan_keras.data import Dataset
from migan_keras.data.sources.loading import match_class_names
from migan_keras.data.validation import UNLABELLED


@dataclasses.dataclass(frozen=True)
class ClassAccuracy:
    """The result of `compute_class_accuracy`.

    Attributes:
        accuracy: The fraction of the labelled examples whose most probable class is their label.
        low: The lower end of its 95% Wilson interval.
        high: The upper end.
        example_count: The number of labelled examples.
        class_accuracies: The accuracy on each class that has any, by name.
    """

    accuracy: float
    low: float
    high: float
    example_count: int
    class_accuracies: dict[str, float]

    def __str__(self) -> str:
        return (
            f"{self.accuracy:.1%} of {self.example_count:,} labelled examples "
            f"(95% interval {self.low:.1%} to {self.high:.1%})"
        )


def _index_labels(data: Dataset, class_names: Sequence[str]) -> np.ndarray:
    """Returns the index in `class_names` of each label of `data`, or -1 if it is not among them."""
    data = match_class_names(data, tuple(class_names))
    if data.labels is None:
        return np.full(len(data.examples), UNLABELLED)
    if not data.class_names:
        return np.where(data.labels < len(class_names), data.labels, UNLABELLED)
    indices = {name: index for index, name in enumerate(class_names)}
    lookup_table = np.array([indices.get(name, UNLABELLED) for name in (*data.class_names, "")])
    return lookup_table[data.labels]  # The label -1 selects the last entry.


def compute_class_accuracy(
    probabilities: np.ndarray, class_names: Sequence[str], data: Dataset
) -> ClassAccuracy | None:
    """Compares the result of `classify` with the labels of `data` that are among `class_names`.

    Returns `None` if there is no such label.
    """
    from scipy import stats

    labels = _index_labels(data, class_names)
    has_label = labels != UNLABELLED
    if not has_label.any():
        return None
    labels, is_correct = labels[has_label], (probabilities.argmax(axis=1) == labels)[has_label]
    interval = stats.binomtest(int(is_correct.sum()), len(labels)).proportion_ci(method="wilson")
    class_accuracies = {
        class_names[label]: float(is_correct[labels == label].mean()) for label in np.unique(labels)
    }
    low, high = map(float, interval)
    return ClassAccuracy(float(is_correct.mean()), low, high, len(labels), class_accuracies)
