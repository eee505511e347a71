"""Trains ALI without one class, and measures the AUROC of `anomaly_score` for that class."""

import argparse
from pathlib import Path
from typing import Any

import common
import numpy as np
from common import workloads
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import migan_keras as mk

PCA_COMPONENT_COUNTS = (8, 16, 32, 64, 128)
PCA_ROW_COUNT = 10_000
HELD_OUT_COUNT, CALIBRATION_COUNT = 5000, 2000
FALSE_POSITIVE_RATE = 0.05
SMALL_FIELDS = {"width": 16, "hidden": 64, "latent_dim": 32, "batch_size": 32}


def _flatten_images(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1).astype(np.float32) / 255


def _compute_pca_errors(train: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the squared reconstruction errors of `test`, by number of principal components."""
    train, test = _flatten_images(train[:PCA_ROW_COUNT]), _flatten_images(test)
    pca = PCA(max(PCA_COMPONENT_COUNTS), svd_solver="covariance_eigh").fit(train)
    explained = np.cumsum(pca.transform(test) ** 2, axis=1)
    squared_norms = np.sum((test - pca.mean_) ** 2, axis=1)
    return {f"PCA {n}": squared_norms - explained[:, n - 1] for n in PCA_COMPONENT_COUNTS}


def _compute_class_distances(train: Any, test: np.ndarray) -> dict[str, np.ndarray]:
    """Returns classes x test images: the distance to the nearest training image of each class."""
    queries, images = _flatten_images(test), np.asarray(train.examples)
    query_norms, euclidean, cosine = np.linalg.norm(queries, axis=1), [], []
    for label in range(train.labels.max() + 1):
        references = _flatten_images(images[train.labels == label])
        products, norms = queries @ references.T, np.linalg.norm(references, axis=1)
        euclidean.append(np.min(norms**2 - 2 * products, axis=1) + query_norms**2)
        cosine.append(1 - np.max(products / norms, axis=1) / query_norms)
    return {"pixel 1-NN": np.stack(euclidean), "cosine 1-NN": np.stack(cosine)}


def _train_unless_saved(recipe: Any, examples: np.ndarray, path: Path) -> None:
    if not path.exists():
        model = recipe.build()
        model.fit(examples, steps_per_epoch=recipe.training.steps, verbose=0)
        path.parent.mkdir(parents=True, exist_ok=True)
        model.save(path)


def _measure_model(
    model: Any, train: np.ndarray, held_out: np.ndarray, test: np.ndarray, is_anomalous: np.ndarray
) -> common.Row:
    """Returns the AUROC of each score of `model`, and the false-positive rate of its threshold."""
    uncalibrated_scores = model.anomaly_score(test)
    model.calibrate_anomalies(held_out, reference=train)
    signals = model.anomaly_signals(test)
    scores = {"ALI": model.anomaly_score(test), "uncalibrated": uncalibrated_scores, **signals}
    is_flagged = scores["ALI"] > model.anomaly_threshold(FALSE_POSITIVE_RATE)
    row = {name: roc_auc_score(is_anomalous, values) for name, values in scores.items()}
    return row | {"false positives": float(is_flagged[~is_anomalous].mean())}


def _append_means(key: str, rows: list[common.Row]) -> list[common.Row]:
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return [*rows, means | {key: "mean"}]


def measure_images(source: str, args: argparse.Namespace) -> list[common.Row]:
    recipe = mk.load_recipe("mnist_ali").replace(steps=args.steps, ema_momentum=0.98, seed=0)
    if args.quick:
        recipe = recipe.replace(steps=2, **workloads.QUICK_FIELDS)
        train, test = mk.load_data(labels=True).sample_subset(400).hold_out()
    else:
        recipe = recipe if args.full_size else recipe.replace(**SMALL_FIELDS)
        train, test = (mk.load_data(source, split, labels=True) for split in ("train", "test"))
    assert test is not None and test.labels is not None
    images, labels = np.asarray(test.examples)[: args.test_count], test.labels[: args.test_count]
    distances, rows = _compute_class_distances(train, images), []
    model = recipe.build()  # Loading each class's weights into one model avoids recompiling.
    for label in [int(labels[0])] if args.quick else args.classes:
        normal, is_anomalous = np.asarray(train.examples)[train.labels != label], labels == label
        normal, held_out = np.split(normal, [-min(HELD_OUT_COUNT, len(normal) // 4)])
        path = (args.models or args.out / "anomalies") / f"{Path(source).stem}-{label}.keras"
        _train_unless_saved(recipe, normal, path)
        model.load_weights(path)
        row = _measure_model(model, normal, held_out[-CALIBRATION_COUNT:], images, is_anomalous)
        baselines = {k: np.delete(v, label, axis=0).min(axis=0) for k, v in distances.items()}
        baselines |= _compute_pca_errors(normal, images)
        row |= {name: roc_auc_score(is_anomalous, values) for name, values in baselines.items()}
        rows.append({"class held out": label} | row)
    return _append_means("class held out", rows)


def measure_breast_cancer(seed: int, steps: int) -> common.Row:
    """Trains on benign tumours. The test set is the other benign ones and all malignant ones."""
    rows, is_benign = load_breast_cancer(return_X_y=True)
    benign = np.random.default_rng(seed).permutation(rows[is_benign == 1])
    train, held_out, normal_test = np.split(benign, [200, 250])
    test = np.concatenate([normal_test, rows[is_benign == 0]])
    is_anomalous = np.arange(len(test)) >= len(normal_test)
    model = mk.for_data(train, encoder=True, steps=steps, seed=seed)
    model.fit(train, steps_per_epoch=steps, verbose=0)
    forest = IsolationForest(random_state=seed).fit(np.concatenate([train, held_out]))
    row = {"seed": seed} | _measure_model(model, train, held_out, test, is_anomalous)
    return row | {"IsolationForest": roc_auc_score(is_anomalous, -forest.score_samples(test))}


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", nargs="*", default=["mnist", "fashion_mnist"], help="28 x 28")
    parser.add_argument("--classes", type=int, nargs="+", default=range(10))
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--full-size", action="store_true", help="use mnist_ali's own networks")
    parser.add_argument("--test-count", type=int, default=2000)
    parser.add_argument("--models", type=Path, help="a directory of models to reuse and add to")
    parser.add_argument("--vector-seeds", type=int, default=3, help="runs on breast cancer")
    parser.add_argument("--vector-steps", type=int, default=2000)
    args = parser.parse_args()
    sources = ["quick"] if args.quick else args.data
    tables = {Path(source).stem: measure_images(source, args) for source in sources}
    if args.vector_seeds and not args.quick:
        rows = [measure_breast_cancer(seed, args.vector_steps) for seed in range(args.vector_seeds)]
        tables["breast_cancer"] = _append_means("seed", rows)
    common.publish_results("anomalies", args.out, None, **tables)


if __name__ == "__main__":
    main()
