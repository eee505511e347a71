from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_fixtures import create_table

import migan_keras as mk
from migan_cli import commands, usage
from migan_keras.outputs.writers import write_table

pytestmark = pytest.mark.slow


def run_command(line):
    name, *tokens = line.split()
    arguments, options = usage.parse(name, tokens)
    getattr(commands, name)(*arguments, **options)


@pytest.mark.both_backends
def test_model_learns_a_dependency_and_survives_saving():
    frame = create_table(1000)
    model = mk.for_data(frame, steps=500, width=48, batch_size=64)
    model.fit(frame, steps_per_epoch=500, verbose=0)
    rows = model.sample(4000, seed=0)
    pd.testing.assert_series_equal(rows.dtypes, frame.dtypes)
    assert ((rows["plan"] == "pro") == (rows["balance"] > 0)).mean() > 0.75  # 0.55 if independent
    assert 0.033 < (rows["plan"] == "=1+1").mean() < 0.075
    assert (rows["refund"] == 0).mean() == pytest.approx(0.7, abs=0.06)
    model.save_preset("preset")
    pd.testing.assert_frame_equal(mk.from_preset("preset").sample(4000, seed=0), rows)
    np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(frame))
    with pytest.raises(mk.InputError, match="'plan' has values"):
        model.fit(frame.assign(plan="new"))
    with pytest.raises(mk.InputError, match="'visits' has values"):
        model.fit(frame.assign(visits=frame["visits"] + 100))
    model.calibrate_anomalies(frame)
    assert (model.anomaly_score(frame[:50].assign(plan="new")) > model.anomaly_threshold()).all()


def test_conditional_run_from_the_command_line(capsys):
    write_table(Path("table.csv"), create_table().assign(id=range(400)))
    train = "train --data table.csv --conditional plan --column id=ignore --encoder --out run"
    run_command(f"{train} --steps 2 --set width=8")
    assert "categorical, 3 values, the class" in capsys.readouterr().err
    run_command("train run --out run --steps 4")
    assert mk.from_preset("run").step == 4
    run_command("sample run --label pro --count 50 --out rows.csv")
    rows = pd.read_csv("rows.csv")
    assert list(rows) == list(create_table())
    assert set(rows["plan"]) == {"pro"}
    run_command("reconstruct run --data table.csv --out reconstructions.csv")
    assert pd.read_csv("reconstructions.csv")["plan"].equals(pd.read_csv("table.csv")["plan"])
    assert list(mk.evaluate("run", count=100).results["table"]["column_distances"]) == list(rows)
    subset = create_table()[5:8].assign(visits=5000)
    assert mk.from_preset("run").anomaly_map(subset).idxmax(axis=1).to_dict() == dict.fromkeys(
        subset.index, "visits"
    )
    later = create_table(100).assign(id=0, visits=range(1000, 1100), is_active=True)
    assert mk.train(data=later, start_from="run", steps=1).sample(50)["visits"].min() >= 1000


def test_compare_encodes_both_tables_alike():
    real, other = create_table(seed=0), create_table(seed=1)
    results = mk.compare(real, other.assign(visits=other["visits"] + 200)).results
    assert results["table"]["column_distances"]["visits"] == 1
    assert results["information"]["accuracy"] > 0.95


def test_array_columns_keep_their_sign_and_stay_integers():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.exponential(size=99) ** 4, rng.integers(-5, 5, 99), rng.normal(size=99)]
    model = mk.for_data(rows)
    model.fit(rows, steps_per_epoch=1, verbose=0)
    restored = mk.for_data(rows)
    restored.set_weights(model.get_weights())
    samples = restored.generate(50 * rng.normal(size=(200, model.latent_dim)))
    assert (samples.min(axis=0) >= 0).tolist() == [True, False, False]
    assert (samples % 1 == 0).all(axis=0).tolist() == [False, True, False]
