"""A small convolutional classifier, whose features and predictions score generated images."""

import functools
from typing import Any

import numpy as np

import migan_keras as mk  # isort: skip
import keras
from keras import layers

from migan_keras.utils import files
from migan_keras.utils.errors import UnknownNameError


class ReferenceClassifier:
    """Trained for three epochs on the training split of `source`, and then cached.

    Attributes:
        accuracy: The accuracy on the test split, or on held-out examples if `source` has none.
    """

    def __init__(self, source: str, quick: bool = False) -> None:
        train: Any = mk.load_data(source, labels=True)
        try:
            test: Any = mk.load_data(source, "test", labels=True)
        except UnknownNameError:
            train, test = train.hold_out()
        if quick:
            train, test = train.sample_subset(256), test.sample_subset(256)
        file_name = f"{train.compute_fingerprint()[:32]}.keras"
        path = files.get_cache_directory("reference_classifiers") / file_name
        if not path.exists():
            with files.write_atomically(path) as temporary_path:
                train_classifier(np.asarray(train.examples), train.labels).save(temporary_path)
        classifier = keras.saving.load_model(path, compile=False)
        self._network = keras.Model(
            classifier.inputs[0], [classifier.layers[-2].output, classifier.outputs[0]]
        )
        self._train_split = train
        self._test_features, probabilities = self._compute_outputs(np.asarray(test.examples))
        self.accuracy = float(np.mean(probabilities.argmax(axis=1) == test.labels))

    @functools.cached_property
    def real_frechet_distance(self) -> float:
        """The Frechet distance from 10,000 training images to the test split."""
        images = np.asarray(self._train_split.sample_subset(10_000).examples)
        return self.compute_metrics(images)["frechet_distance"]

    def _compute_outputs(self, images: np.ndarray) -> list[np.ndarray]:
        """Returns the features and the class probabilities of `images`."""
        return self._network.predict(images, batch_size=500, verbose=0)

    def predict_classes(self, images: np.ndarray) -> np.ndarray:
        return self._compute_outputs(images)[1].argmax(axis=1)

    def compute_metrics(
        self,
        samples: np.ndarray,
        include_manifold_metrics: bool = False,
        real_images: np.ndarray | None = None,
    ) -> dict[str, float]:
        """Returns the extreme class fractions of `samples`, and their Frechet distance.

        The distance is to `real_images`, which defaults to the test split.
        """
        real_features = self._test_features
        if real_images is not None:
            real_features = self._compute_outputs(real_images)[0]
        features, probabilities = self._compute_outputs(samples)
        class_counts = np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1])
        metrics = {
            "frechet_distance": mk.evaluation.compute_frechet_distance(real_features, features),
            "rarest_class": float(class_counts.min() / len(samples)),
            "commonest_class": float(class_counts.max() / len(samples)),
        }
        if include_manifold_metrics:
            metrics |= mk.evaluation.compute_manifold_metrics(real_features, features)
        return metrics


def train_classifier(images: np.ndarray, labels: Any) -> keras.Model:
    """Returns a classifier with 128 features, trained for three epochs from a fixed seed."""
    keras.utils.set_random_seed(0)
    classifier = keras.Sequential(
        [
            keras.Input(images.shape[1:]),
            layers.Rescaling(1 / 127.5, -1),
            layers.Conv2D(32, 4, 2, "same", activation="relu"),
            layers.Conv2D(64, 4, 2, "same", activation="relu"),
            layers.Flatten(),
            layers.Dense(128, "relu"),
            layers.Dense(int(labels.max()) + 1, "softmax"),
        ]
    )
    classifier.compile("adam", "sparse_categorical_crossentropy")
    classifier.fit(images, labels, batch_size=128, epochs=3, verbose=0)
    return classifier
