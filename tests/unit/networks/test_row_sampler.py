import numpy as np
import pytest
from keras import ops
from scipy import special

from migan_keras.networks.row_sampler import RowSampler

pytestmark = pytest.mark.both_backends


def test_states_are_one_hot_with_the_softmax_frequencies():
    noise = special.ndtri((np.arange(1000) + 0.5) / 1000).astype("float32")[:, None].repeat(3, 1)
    parameters = np.tile(np.float32([0, 0, 0, 0, np.log(3), 0, 2.5]), (1000, 1))
    sampler = RowSampler([[0.7, 0.01, 0.29], [1.0], [0.5, 0.5]], scored_columns=[2])
    rows = ops.convert_to_numpy(sampler([parameters, noise]))
    assert set(np.unique(rows[:, :6])) == {0, 1}
    np.testing.assert_allclose(rows[:, :6].mean(axis=0), [0.7, 0.01, 0.29, 1, 0.75, 0.25], 1e-5)
    np.testing.assert_array_equal(rows[:, 6], 2.5 * rows[:, 5])
