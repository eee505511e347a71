import numpy as np
import pandas as pd
import pytest
from scipy import stats
from table_fixtures import create_table

import migan_keras as mk
from migan_keras.data.tables.schema import TableSchema, infer_schema


def test_types_are_inferred_and_can_be_declared():
    frame = create_table()
    assert [column.type for column in infer_schema(frame, {}).columns] == [
        *("categorical", "continuous", "integer", "continuous"),
        *("integer", "categorical", "datetime"),
    ]
    schema = infer_schema(frame, {"visits": "continuous", "age": "categorical", "plan": "ignore"})
    rows = schema.decode_rows(np.random.default_rng(0).normal(size=(50, schema.vector_size)))
    assert "plan" not in rows
    assert (rows["visits"] % 1 > 0).mean() > 0.5
    assert set(rows["age"].dropna()) <= set(frame["age"].dropna())


def test_rows_survive_encoding_and_storage_with_their_dtypes():
    frame = create_table()
    frame["size"] = pd.Categorical(["L", "S", None, "S"] * 100, ["S", "M", "L"], ordered=True)
    frame["note"] = pd.Series(["a", None] * 200, dtype="string")
    frame["time"] = frame["joined"].dt.tz_localize("Asia/Tokyo").mask(frame["is_active"])
    frame["count"] = frame["age"].astype("float32")
    frame[3], frame["empty"] = np.uint8(7), np.nan
    schema = TableSchema.model_validate_json(infer_schema(frame, {}).model_dump_json())
    pd.testing.assert_frame_equal(schema.decode_rows(schema.encode_rows(frame)), frame, atol=1e-4)


def test_any_vector_decodes_to_valid_values():
    frame = create_table()
    schema = infer_schema(frame, {})
    rows = schema.decode_rows(np.random.default_rng(0).normal(0, 3, (2000, schema.vector_size)))
    pd.testing.assert_series_equal(rows.dtypes, frame.dtypes)
    for name in ("balance", "visits", "refund", "age", "joined"):
        assert frame[name].min() <= rows[name].min() <= rows[name].max() <= frame[name].max()
    assert rows["balance"].equals(rows["balance"].round(2))
    assert rows["joined"].equals(rows["joined"].dt.normalize())
    assert rows.columns[rows.isna().any()].tolist() == ["age"]


def test_scores_are_normal_and_grow_outside_the_range():
    frame = pd.DataFrame({"x": np.random.default_rng(0).lognormal(0, 2, 2000)})
    schema = infer_schema(frame, {})
    assert stats.kstest(schema.encode_rows(frame)[:, 1], "norm").statistic < 0.01
    assert schema.encode_rows(pd.DataFrame({"x": [3 * frame["x"].max()]}))[0, 1] > 10


@pytest.mark.parametrize(
    ("columns", "declared_types", "message"),
    [
        ({"email": [f"user{i}" for i in range(99)]}, {}, "identifier.*email=ignore"),
        ({"code": [f"c{i}" for i in range(1001)] * 3}, {}, "1,001 categories"),
        ({name: [f"c{i}" for i in range(900)] * 3 for name in "abc"}, {}, "limit of 2,048"),
        ({i: [1.0] for i in range(257)}, {}, "257 columns"),
        ({"x": [1.0, np.inf]}, {}, "'x' has an infinite"),
        ({"x": [[1], [2]]}, {}, "'x' holds list"),
        ({"x": [1.5, 2]}, {"x": "integer"}, "has fractions"),
        ({"x": ["a", "b"]}, {"x": "continuous"}, "'x' is continuous"),
        ({"age": [1, 2]}, {"aeg": "integer"}, "column 'aeg'"),
        ({"age": [1, 2]}, {"age": "int"}, "column type 'int'"),
    ],
)
def test_invalid_table_is_refused(columns, declared_types, message):
    with pytest.raises(mk.InputError, match=message):
        mk.load_data(pd.DataFrame(columns), columns=declared_types)


def test_float32_column_keeps_its_decimals():
    frame = pd.DataFrame({"x": np.arange(-500, 500).astype("float32") / 10})
    assert infer_schema(frame, {}).columns[0].resolution == pytest.approx(0.1)
