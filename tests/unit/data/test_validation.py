"""Errors for invalid examples and labels name the offending value."""

import re

import numpy as np
import pytest

from migan_keras.data import validation
from migan_keras.data.spec import DataSpec
from migan_keras.utils.errors import InputError


@pytest.mark.parametrize(
    ("examples", "expected"),
    [
        (np.array([["a"]]), "dtype=<U1"),
        (np.zeros((0, 3)), "shape=(0, 3)"),
        (np.zeros(3), "shape=(3,)"),
        (np.zeros((1, 8, 8, 5, 1)), "shape=(1, 8, 8, 5, 1)"),
        (np.full((1, 8, 8), -99), "range=-99..-99"),
        (np.full((1, 8, 8), 400.0), "range=400..400"),
    ],
)
def test_invalid_examples(examples, expected):
    with pytest.raises(InputError, match=re.escape(f"Received: {expected}") + "$"):
        DataSpec(shape=(8, 8, 1)).validate_examples(examples)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0], "labels.shape=(1,)"),
        ([0, -1], "label=-1"),
        ([0, 0.5], "label=0.5"),
        ([0, np.nan], "label=nan"),
        ([0, 2**31], "label=2147483648"),
    ],
)
def test_invalid_labels(labels, expected):
    with pytest.raises(InputError, match=re.escape(f"Received: {expected}") + "$"):
        validation.validate_labels(labels, 2)
