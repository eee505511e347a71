"""A table model beside CTGAN, both at their defaults, on any CSV file. Times are CPU seconds.

Run it on one core, as with `taskset -c 0`. It needs the `benchmarks` extra.
"""

import json
import time
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
from sklearn import ensemble, metrics, model_selection

import migan_keras as mk
from migan_keras.data.sources import tables
from migan_keras.data.tables.schema import infer_schema
from migan_keras.evaluation.table_metrics import compute_table_metrics

_MAX_ESTIMATE_ROW_COUNT = 5000


def count_invalid_rows(train: pd.DataFrame, rows: pd.DataFrame) -> int:
    """Counts the rows with a cell outside its column's range, categories or integers."""
    is_valid = np.ones(len(rows), bool)
    for name, column in train.items():
        is_cell_valid = rows[name].isin(column)
        if pd.api.types.is_numeric_dtype(column):
            is_integer_valid = (rows[name] % 1 == 0) | (column % 1 > 0).any()
            is_cell_valid |= rows[name].between(column.min(), column.max()) & is_integer_valid
        is_valid &= is_cell_valid.to_numpy(bool)
    return int(np.sum(~is_valid))


def compute_test_auroc(
    train: pd.DataFrame, rows: pd.DataFrame, test: pd.DataFrame, target: str
) -> float:
    """Fits boosted trees on `rows` to detect the target's commonest value, and scores `test`."""
    schema, value = infer_schema(train, {target: "ignore"}), train[target].mode()[0]
    classifier = ensemble.HistGradientBoostingClassifier(random_state=0)
    classifier.fit(schema.encode_rows(rows), rows[target] == value)
    scores = classifier.predict_proba(schema.encode_rows(test))[:, 1]
    return float(metrics.roc_auc_score(test[target] == value, scores))


def measure_rows(train: pd.DataFrame, rows: pd.DataFrame, test: pd.DataFrame) -> common.Row:
    """Compares `rows` with the test split, and with the training split for copies and validity."""
    schema, count = infer_schema(train, {}), _MAX_ESTIMATE_ROW_COUNT
    distances = compute_table_metrics(schema, test, rows)
    information = mk.estimate_information(
        schema.encode_rows(test[:count]), schema.encode_rows(rows[:count])
    )
    return {
        "column distance": distances.column_distance,
        "pair distance": distances.pair_distance,
        "bits": information.bits,
        "worst category": compute_table_metrics(schema, train, rows).worst_category_factor,
        "copies": len(rows.merge(train.drop_duplicates())) / len(rows),
        "invalid rows": count_invalid_rows(train, rows) / len(rows),
        "column distances": list(distances.column_distances.items()),
    }


def run_migan(train: pd.DataFrame, **fields: Any) -> tuple[pd.DataFrame, float]:
    start_time = time.process_time()
    model = mk.for_data(train, **fields)
    step_count = int(model.training_state.schedule_steps.numpy())
    model.fit(train, steps_per_epoch=step_count, verbose=0)
    seconds = time.process_time() - start_time
    return model.sample(len(train), seed=0), seconds


def run_ctgan(train: pd.DataFrame, directory: Path) -> tuple[pd.DataFrame, float]:
    """Trains CTGAN, unless `directory` has the result of an earlier, interrupted benchmark."""
    rows_path, record_path = directory / "ctgan.csv", directory / "ctgan.json"
    if not record_path.exists():
        from baselines import ctgan_table

        rows, seconds = ctgan_table.train_and_sample(train, seed=0)
        directory.mkdir(parents=True, exist_ok=True)
        rows.to_csv(rows_path, index=False)
        record_path.write_text(json.dumps({"seconds": seconds}))
    rows = tables.read_for_schema(rows_path, infer_schema(train, {}))
    return rows, json.loads(record_path.read_text())["seconds"]


def main() -> None:
    parser = common.create_parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a CSV file")
    parser.add_argument("--target", required=True, help="the column that the AUROC predicts")
    args = parser.parse_args()
    splits = model_selection.train_test_split(
        tables.read_frame(args.data, {}), test_size=0.2, random_state=0
    )
    train, test = (split.reset_index(drop=True) for split in splits)
    results = {"migan-keras": run_migan(train, **{"steps": 2} if args.quick else {})}
    if not args.quick:
        results["CTGAN"] = run_ctgan(train, args.out / args.data.stem)
        results["the training rows"] = train, 0.0
    records = [
        {
            "rows from": name,
            "CPU seconds": seconds,
            **measure_rows(train, rows, test),
            "AUROC": compute_test_auroc(train, rows, test, args.target),
        }
        for name, (rows, seconds) in results.items()
    ]
    common.publish_results(f"tables-{args.data.stem}", args.out, results=records)


if __name__ == "__main__":
    main()
