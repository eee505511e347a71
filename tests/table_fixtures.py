import numpy as np
import pandas as pd


def create_table(row_count=400, seed=0):
    """A table with every column type. `plan` determines the sign of `balance`."""
    rng = np.random.default_rng(seed)
    plan = rng.choice(["free", "=1+1", "pro"], row_count, p=[0.6, 0.05, 0.35])
    return pd.DataFrame(
        {
            "plan": plan,
            "balance": (np.where(plan == "pro", 1, -1) * rng.uniform(1, 99, row_count)).round(2),
            "visits": rng.integers(1, 200, row_count),
            "refund": np.where(rng.random(row_count) < 0.7, 0, rng.exponential(5, row_count)),
            "age": pd.Series(rng.integers(18, 90, row_count), dtype="Int64").mask(
                rng.random(row_count) < 0.1
            ),
            "is_active": rng.random(row_count) < 0.5,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
        }
    )
