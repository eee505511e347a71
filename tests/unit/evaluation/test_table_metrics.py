import pandas as pd
import pytest

from migan_keras.data.tables.schema import infer_schema
from migan_keras.evaluation.table_metrics import compute_table_metrics


def test_distances_match_values_derived_from_the_counts():
    real = pd.DataFrame({"group": ["a"] * 50 + ["b"] * 50, "x": range(100)})
    schema = infer_schema(real, {})
    # Reversing one column keeps both marginals, and makes the joint distributions disjoint.
    metrics = compute_table_metrics(schema, real, real.assign(x=range(99, -1, -1)))
    assert (metrics.column_distance, metrics.pair_distance) == pytest.approx((0, 1))
    shifted = pd.DataFrame({"group": ["a"] * 90 + ["b"] * 10, "x": range(30, 130)})
    metrics = compute_table_metrics(schema, real, shifted)
    assert metrics.column_distances == pytest.approx({"group": 0.4, "x": 0.3})
    assert metrics.worst_category_factor == pytest.approx(5)


def test_frequent_numbers_count_as_categories():
    real = pd.DataFrame({"rating": [1] * 50 + [2] * 50})
    generated = pd.DataFrame({"rating": [1] * 75 + [2] * 25})
    metrics = compute_table_metrics(infer_schema(real, {}), real, generated)
    assert metrics.worst_category_factor == pytest.approx(2)
