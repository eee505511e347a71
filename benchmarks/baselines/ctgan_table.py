"""CTGAN (Xu et al. 2019) at the defaults of the `ctgan` package, on one thread."""

import time

import pandas as pd
import torch
from ctgan import CTGAN

# Declaring numeric columns with few values as discrete keeps CTGAN's values in them valid.
_MAX_DISCRETE_VALUE_COUNT = 16


def train_and_sample(train: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, float]:
    """Returns as many samples as `train` has rows, and the CPU seconds of the training."""
    torch.set_num_threads(1)
    discrete_columns = [
        name
        for name, column in train.items()
        if not pd.api.types.is_numeric_dtype(column)
        or column.nunique() <= _MAX_DISCRETE_VALUE_COUNT
    ]
    model = CTGAN()
    model.set_random_state(seed)
    start_time = time.process_time()
    model.fit(train, discrete_columns)
    seconds = time.process_time() - start_time
    return model.sample(len(train)), seconds
