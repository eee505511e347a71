"""A classifier of real against generated examples: a calibrated ensemble of several models.

Each model returns a logit, and calibration on the validation split weights them. A linear model is
exact for a shift, boosted trees detect a signal in a few of many columns, and a neural network
detects the remainder. Images use a linear model on an extractor's features, which detects wrong
shapes and textures, and networks on the pixels, which detect the noise and blur that those
features ignore.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from migan_keras.backend import backend
from migan_keras.evaluation import sets
from migan_keras.evaluation.feature_store import FeatureStore
from migan_keras.evaluation.sets import SplitIndices
from migan_keras.utils.console import create_progress_bar
from migan_keras.utils.hashing import hash_examples

Scorer = Callable[[np.ndarray], np.ndarray]

_TRAIN_BATCH_SIZE = 128
_PREDICT_BATCH_SIZE = 512
_MAX_STEPS_PER_EPOCH = 100
_MAX_EPOCH_COUNT = {"images": 24, "vectors": 12}
_MIN_EPOCH_FRACTION = 1 / 6
_EARLY_STOPPING_EPOCHS = {"images": 10, "vectors": 4}
_MAX_TREE_COLUMN_COUNT = 256
_MAX_FLATTENED_IMAGE_SIZE = 32 * 32 * 3


class _LabeledSplit(NamedTuple):
    examples: np.ndarray
    labels: np.ndarray  # 1 for real, 0 for generated
    weights: np.ndarray  # balance the two classes


def _label_split(real: np.ndarray, generated: np.ndarray, split: SplitIndices) -> _LabeledSplit:
    counts = np.array([len(split.real), len(split.generated)])
    return _LabeledSplit(
        np.concatenate([real[split.real], generated[split.generated]]),
        np.repeat([1.0, 0.0], counts),
        np.repeat(counts.mean() / counts, counts),
    )


def _fit_logistic_regression(train_split: _LabeledSplit) -> Scorer:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return LogisticRegression().fit(*train_split).decision_function


def _fit_boosted_trees(
    train_split: _LabeledSplit, validation_split: _LabeledSplit, seed: int
) -> Scorer:
    from sklearn.ensemble import HistGradientBoostingClassifier

    trees = HistGradientBoostingClassifier(
        max_iter=300,
        max_leaf_nodes=8,
        min_samples_leaf=max(5, min(100, len(train_split.examples) // 100)),
        l2_regularization=1.0,
        early_stopping=True,
        random_state=seed,
    )
    return trees.fit(
        *train_split,
        X_val=validation_split.examples,
        y_val=validation_split.labels,
        sample_weight_val=validation_split.weights,
    ).decision_function


def _build_network(shape: tuple[int, ...], seed: int) -> keras.Model:
    initializers = (keras.initializers.HeUniform(seed + index) for index in range(100))

    def create_hidden_layer(layer_class: type, *args: Any) -> Any:
        return layer_class(*args, activation="relu", kernel_initializer=next(initializers))

    if len(shape) == 1:
        hidden_layers = [create_hidden_layer(layers.Dense, 128) for _ in range(2)]
    else:
        convolution_count = max(2, math.ceil(math.log2(max(shape[:2]) / 4)))
        filter_counts = [min(16 * 2**index, 64) for index in range(convolution_count)]
        hidden_layers = [
            layers.Rescaling(1 / 127.5, -1),
            *(create_hidden_layer(layers.Conv2D, count, 4, 2, "same") for count in filter_counts),
            layers.Flatten(),
            create_hidden_layer(layers.Dense, 64),
        ]
    return keras.Sequential(
        [keras.Input(shape), *hidden_layers, layers.Dense(1, kernel_initializer="zeros")]
    )


def _fit_network(
    train_split: _LabeledSplit, validation_split: _LabeledSplit, seed: int, epoch_fraction: float
) -> Scorer:
    """Trains a network on class-balanced batches, and keeps the weights of its best epoch."""
    x, y, _ = train_split
    modality = "images" if x.ndim == 4 else "vectors"
    network, rng = _build_network(x.shape[1:], seed), np.random.default_rng(seed)
    # Small sets are overfitted within a few passes, so they are validated more often.
    step_count = int(np.clip(2 * len(x) // _TRAIN_BATCH_SIZE, 5, _MAX_STEPS_PER_EPOCH))
    epoch_count = math.ceil(epoch_fraction * _MAX_EPOCH_COUNT[modality])
    schedule = keras.optimizers.schedules.CosineDecay(2e-3, step_count * epoch_count, alpha=0.05)
    network.compile(
        keras.optimizers.Adam(schedule), keras.losses.BinaryCrossentropy(from_logits=True)
    )

    def compute_logits(examples: np.ndarray) -> np.ndarray:
        batches = np.split(examples, range(_PREDICT_BATCH_SIZE, len(examples), _PREDICT_BATCH_SIZE))
        logits = [network.predict_on_batch(batch.astype("float32")) for batch in batches]
        return np.concatenate(logits)[:, 0]

    class_indices = [np.flatnonzero(y == label) for label in (1, 0)]
    best_loss, best_epoch, best_weights = math.inf, 0, network.get_weights()
    with create_progress_bar() as bar:
        for epoch in bar.track(range(epoch_count), description="Fitting a classifier"):
            for _ in range(step_count):
                batch_indices = np.concatenate(
                    [rng.choice(indices, _TRAIN_BATCH_SIZE // 2) for indices in class_indices]
                )
                network.train_on_batch(x[batch_indices].astype("float32"), y[batch_indices, None])
            # The loss is computed after calibration, which corrects overconfidence.
            logits = compute_logits(validation_split.examples)
            loss = _fit_calibration(logits[:, None], validation_split, 0.5)[1]
            if loss < best_loss:
                best_loss, best_epoch, best_weights = loss, epoch, network.get_weights()
            if epoch - best_epoch >= _EARLY_STOPPING_EPOCHS[modality] or best_loss < 1e-4:
                break
    network.set_weights(best_weights)
    return compute_logits


def _fit_calibration(
    scores: np.ndarray, split: _LabeledSplit, pi: float
) -> tuple[np.ndarray, float]:
    """Fits non-negative weights for the columns of `scores`, and a bias, by logistic regression.

    Returns those coefficients and their loss in nats, which is H(pi) minus the lower bound.
    """
    from scipy import optimize, special

    _, y, weights = split
    sign, weights = 2 * y - 1, 2 * weights * np.where(y, 1 - pi, pi) / len(y)
    columns = np.column_stack([scores, np.ones(len(y))]).astype(np.float64)
    l2_weight = 1 / len(y)  # keeps the logits finite when the sets are separable

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        margin = sign * (columns @ coefficients + math.log((1 - pi) / pi))
        loss = weights @ np.logaddexp(0, -margin) + l2_weight * coefficients @ coefficients / 2
        gradient = -columns.T @ (weights * sign * special.expit(-margin))
        return loss, gradient + l2_weight * coefficients

    bounds = [(0, None)] * scores.shape[1] + [(None, None)]
    result = optimize.minimize(
        compute_loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds
    )
    return result.x, result.fun


def _fit_standardizer(examples: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    rows = examples.reshape(len(examples), -1)
    mean, scales = rows.mean(axis=0, dtype=np.float64), sets.compute_column_scales(rows)
    return lambda x: ((x.reshape(len(x), -1) - mean) / scales).clip(-20, 20).astype(np.float32)


def _fit_linear_discriminant(train_split: _LabeledSplit) -> Scorer:
    """Fits a ridge regression to the labels, with its penalty chosen by leave-one-out."""
    from sklearn.linear_model import RidgeCV

    features, labels, weights = train_split
    standardize = _fit_standardizer(features)
    ridge = RidgeCV(np.geomspace(1, 1e5, 11))
    ridge.fit(standardize(features).astype(np.float64), 2 * labels - 1, weights)
    # For Gaussian classes the logit is twice the prediction over its mean squared error.
    scale = 2 / max(-ridge.best_score_, 0.01)
    return lambda x: scale * ridge.predict(standardize(x))


def _fit_tabular_models(
    train_split: _LabeledSplit, validation_split: _LabeledSplit, seed: int, epoch_fraction: float
) -> Scorer:
    """Fits the models that take flattened, standardized examples. Each returns one column."""
    standardize = _fit_standardizer(train_split.examples)
    train_split, validation_split = (
        split._replace(examples=standardize(split.examples))
        for split in (train_split, validation_split)
    )
    scorers = [_fit_network(train_split, validation_split, seed, epoch_fraction)]
    if train_split.examples.shape[1] <= _MAX_TREE_COLUMN_COUNT:
        scorers.append(_fit_logistic_regression(train_split))
        scorers.append(_fit_boosted_trees(train_split, validation_split, seed))
    return lambda x: _stack_scores(scorers, standardize(x))


def _stack_scores(scorers: list[Scorer], examples: np.ndarray) -> np.ndarray:
    return np.column_stack([scorer(examples) for scorer in scorers])


class Classifier:
    """Splits two sets and fits the ensemble. Its logits estimate log p_real(x) / p_generated(x).

    Args:
        real: Images or vectors, as `sets.validate_sample_sets` returns them.
        generated: Examples of the same shape.
        store: The source of features, or `None` to use only the raw examples.
        pi: The prior probability of a generated example, for calibration.
        seed: The seed of the split and of the models.
        preferred_test_ids: Hashes of the examples that are assigned to the test split first.

    Attributes:
        test_indices: The test split, on which no model was fitted or calibrated.
        test_ids: The hashes of its real examples, then those of its generated examples.
        test_logits: Their logits, in the same order.
        extractor_name: The name of the feature space, or `None`.
        feature_counts: The number of examples of each set whose features were extracted.
    """

    def __init__(
        self,
        real: np.ndarray,
        generated: np.ndarray,
        store: FeatureStore | None,
        pi: float,
        seed: int,
        preferred_test_ids: Any = (),
    ) -> None:
        real_ids, generated_ids = hash_examples(real), hash_examples(generated)
        max_count = store.extractor.max_count if store else None
        splits = sets.split_examples(real_ids, generated_ids, seed, preferred_test_ids, max_count)
        train_split, validation_split = (_label_split(real, generated, x) for x in splits[:2])
        self._scorers: list[Scorer] = []
        self.extractor_name = store.extractor.name if store else None
        self.feature_counts, epoch_fraction = [0, 0], 1.0
        if store:
            subset = sets.subsample_train_split(splits, max_count, seed)
            extracted = SplitIndices(*map(np.concatenate, zip(subset, *splits[1:], strict=True)))
            self.feature_counts = [len(indices) for indices in extracted]
            store.get_features(real[extracted.real], use_disk_cache=True)
            examples, labels, weights = _label_split(real, generated, subset)
            score_features = _fit_linear_discriminant(
                _LabeledSplit(store.get_features(examples), labels, weights)
            )
            self._scorers.append(lambda x: score_features(store.get_features(x)))
            # The networks can remove no more than the remaining loss, so their training time is
            # proportional to it.
            loss = self._calibrate_scorers(validation_split, 0.5)[1]
            epoch_fraction = float(np.clip(loss / math.log(2), _MIN_EPOCH_FRACTION, 1))

        is_image = real.ndim == 4
        fit_arguments = train_split, validation_split, seed, epoch_fraction
        with backend.disable_tf32():
            if is_image:
                self._scorers.append(_fit_network(*fit_arguments))
            if not is_image or real[0].size <= _MAX_FLATTENED_IMAGE_SIZE:
                self._scorers.append(_fit_tabular_models(*fit_arguments))

        self._coefficients = self._calibrate_scorers(validation_split, pi)[0]
        self.test_indices = test = splits[2]
        self.test_ids = [real_ids[test.real], generated_ids[test.generated]]
        self.test_logits = [
            self.compute_logits(x) for x in (real[test.real], generated[test.generated])
        ]

    def _compute_scores(self, examples: np.ndarray) -> np.ndarray:
        with backend.disable_tf32():
            return _stack_scores(self._scorers, examples)

    def _calibrate_scorers(self, split: _LabeledSplit, pi: float) -> tuple[np.ndarray, float]:
        return _fit_calibration(self._compute_scores(split.examples), split, pi)

    def compute_logits(self, examples: np.ndarray) -> np.ndarray:
        """Returns the calibrated logit of each example, which is high for real ones."""
        return self._compute_scores(examples) @ self._coefficients[:-1] + self._coefficients[-1]
