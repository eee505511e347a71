"""The metrics on a model card that `migan evaluate` does not report by default."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

import migan_keras as mk
from common.reference_classifier import ReferenceClassifier, train_classifier
from migan_keras.reports.candidates import load_splits

_INCEPTION_SAMPLE_COUNT = 10_000
_TRAINING_SAMPLE_COUNT = 60_000
_RIDGE_PENALTIES = (1e1, 1e2, 1e3, 1e4, 1e5)


def _compute_probe_accuracy(
    extract_features: Callable[[Any], np.ndarray], train: mk.data.Dataset, test: mk.data.Dataset
) -> float:
    """Returns the test accuracy of ridge regression, with the penalty chosen on held-out data."""
    splits: list[Any] = [*train.hold_out(), test]
    features = [extract_features(split).astype(np.float32, copy=False) for split in splits]
    train_features, train_labels = features[0], splits[0].labels
    mean = train_features.mean(axis=0)
    standard_deviation = np.sqrt(train_features.var(axis=0).mean())
    for split_features in features:
        split_features -= mean
        split_features /= standard_deviation
    gram = (train_features.T @ train_features).astype(float)
    targets = train_features.T @ np.eye(train_labels.max() + 1, dtype=np.float32)[train_labels]
    accuracies = []  # Validation and test accuracy, for each penalty.
    for penalty in _RIDGE_PENALTIES:
        weights = linalg.solve(gram + penalty * np.eye(len(gram)), targets, assume_a="pos")
        accuracies.append(
            [np.mean((features[i] @ weights).argmax(axis=1) == splits[i].labels) for i in (1, 2)]
        )
    return float(max(accuracies, key=lambda pair: pair[0])[1])


def _compute_encoder_metrics(
    model: mk.ALI, source: str, classifier: ReferenceClassifier
) -> dict[str, str]:
    train, test = (mk.load_data(source, split, labels=True) for split in ("train", "test"))
    images = np.asarray(test.examples)
    reconstructed_classes = classifier.predict_classes(model.reconstruct(images))
    class_agreement = np.mean(reconstructed_classes == classifier.predict_classes(images))
    extractors: dict[str, Callable[[Any], np.ndarray]] = {
        "Linear probe on the encoder's features, with every training label": model.features,
        "The same for an untrained encoder": mk.ALI.from_config(model.get_config()).features,
        "The same on pixels": lambda data: np.asarray(data.examples).reshape(-1, images[0].size),
    }
    return {"Reconstructions that keep their class": f"{class_agreement:.1%}"} | {
        name: f"{_compute_probe_accuracy(extractor, train, test):.1%}"
        for name, extractor in extractors.items()
    }


def compute_inception_metrics(model: Any, source: str | None) -> dict[str, str]:
    """Returns what `migan evaluate --extractor inception` reports, formatted, by row label."""
    splits = load_splits(model, source)
    samples = model.data_spec.quantize(model.sample(_INCEPTION_SAMPLE_COUNT, seed=0))
    metrics = mk.feature_metrics(splits.select_real_examples(len(samples)), samples, "inception")
    inception: Any = metrics.inception
    return {
        "FID": f"{inception.fid:.1f}",
        "KID": f"{inception.kid:.4f} (standard error {inception.kid_error:.4f})",
        "Inception Score": (
            f"{inception.inception_score:.2f} "
            f"(standard deviation {inception.inception_score_std:.2f} over 10 splits)"
        ),
        "Inception weights": f"{inception.weights}; not the reference weights",
        "Samples": f"{metrics.generated_count:,}",
        "Reference split": f"{splits.reference_split}, {metrics.real_count:,} images",
    }


def compute_card_metrics(
    model: Any, source: str, classifier: ReferenceClassifier
) -> dict[str, str]:
    """Returns formatted metrics by row label, measured on the labelled test split of `source`."""
    metrics = classifier.compute_metrics(model.sample(10_000, seed=0))
    rows = {
        "Frechet distance in the classifier's features": f"{metrics['frechet_distance']:.2f}",
        "The same for real training images": f"{classifier.real_frechet_distance:.2f}",
        "Rarest class": f"{metrics['rarest_class']:.1%}",
        "Commonest class": f"{metrics['commonest_class']:.1%}",
    }
    if class_names := model.data_spec.class_names:
        test = mk.load_data(source, "test", labels=True)
        labels = np.arange(_TRAINING_SAMPLE_COUNT) % len(class_names)
        samples = model.sample(len(labels), 1, labels)
        class_agreement = np.mean(classifier.predict_classes(samples) == labels)
        rows["Samples classified as their requested class"] = f"{class_agreement:.1%}"
        sample_classifier = train_classifier(samples, labels)
        probabilities = sample_classifier.predict(np.asarray(test.examples), 500, verbose=0)
        accuracy = np.mean(probabilities.argmax(axis=1) == test.labels)
        rows["Test accuracy of the classifier, trained on samples alone"] = f"{accuracy:.1%}"
        rows["The same, trained on real images"] = f"{classifier.accuracy:.1%}"
    elif isinstance(model, mk.ALI):
        rows |= _compute_encoder_metrics(model, source, classifier)
    return rows
