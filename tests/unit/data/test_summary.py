"""The statistics that `fit` computes from each type of input."""

import keras
import numpy as np
import pytest
from support import build_small_model, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.data import batches

SORTED_LABELS = np.repeat([0, 1, 2], [1500, 1000, 500])
# The last column is constant in the first 1,500 rows.
SORTED_ROWS = np.column_stack(
    [create_vectors(3000, 2) + 50 * SORTED_LABELS[:, None], SORTED_LABELS > 0]
)


def build_vector_model(**fields):
    return mk.from_recipe("gaussians_gan", shape=(3,), width=8, depth=1, r1=0, r2=0, **fields)


class BatchDataset(keras.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return len(self.arrays[0]) // 100

    def __getitem__(self, index):
        return tuple(array[100 * index : 100 * index + 100] for array in self.arrays)


def create_generator(*arrays):
    dataset = BatchDataset(*arrays)
    return (dataset[index] for index in range(len(dataset)))


def create_tf_dataset(*arrays):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(arrays).batch(100)


def create_unsized_dataset(*arrays):
    return create_tf_dataset(*arrays).filter(lambda *batch: True)


def create_loaded_dataset(*arrays):
    return mk.load_data(arrays, labels=True)


BATCHED_INPUTS = [BatchDataset, create_generator, create_tf_dataset, create_unsized_dataset]


@pytest.mark.parametrize("create_input", [*BATCHED_INPUTS, create_loaded_dataset])
def test_statistics_cover_all_of_sorted_data(create_input):
    model = build_vector_model(classes=("a", "b", "c"))
    model.fit(create_input(SORTED_ROWS, SORTED_LABELS), epochs=0)
    np.testing.assert_allclose(model.data_spec.class_frequencies, [1 / 2, 1 / 3, 1 / 6], 1e-6)
    np.testing.assert_allclose(model.data_spec.mean, SORTED_ROWS.mean(axis=0), 1e-5)
    np.testing.assert_allclose(model.data_spec.standard_deviation, SORTED_ROWS.std(axis=0), 1e-5)


@pytest.mark.parametrize("create_input", BATCHED_INPUTS)
def test_pixel_range_covers_every_batch(create_input):
    images, model = create_noise_images(1500) / 255, build_small_model(family="mlp")
    images[1400:] -= 1
    invalid_images = images.copy()
    invalid_images[1234, 0, 0] = np.nan
    with pytest.raises(mk.InputError, match=r"batch 12 .* example 34"):
        model.fit(create_input(invalid_images))
    model.fit(create_input(images), epochs=0)
    assert model.data_spec.float_range == (-1, 1)


def test_infinite_input_is_scanned_up_to_the_limit(monkeypatch, capsys):
    monkeypatch.setattr(batches, "MAX_UNSIZED_EXAMPLES", 1200)
    model = build_vector_model(classes=("a", "b", "c"))
    model.fit(create_tf_dataset(SORTED_ROWS, SORTED_LABELS).repeat(), epochs=0)
    assert "lack the class 'b'" in capsys.readouterr().err
    np.testing.assert_allclose(model.data_spec.class_frequencies, 1 / 3, 1e-6)
    assert model.data_spec.standard_deviation[2] == 1


@pytest.mark.parametrize(("shuffle", "expected"), [(True, [3, 2, 1]), (False, [3.75, 2.25, 0])])
def test_class_frequencies_use_training_split(shuffle, expected):
    model = build_vector_model(classes=("a", "b", "c"))
    model.fit(SORTED_ROWS, SORTED_LABELS, epochs=0, validation_split=0.2, shuffle=shuffle)
    np.testing.assert_allclose(model.data_spec.class_frequencies, np.divide(expected, 6), atol=0.02)


def test_ambiguous_labels_and_empty_classes_are_reported(capsys):
    model = build_vector_model(classes=("1", "2", "10"))
    with pytest.raises(mk.InputError, match="Pass labels='2' or labels='1'"):
        model.sample(2, labels=1)
    model.fit(create_vectors(10), ["2"] * 10, epochs=0)
    assert "2 of the 3 classes have no training example" in capsys.readouterr().err


def test_held_out_score_samples_all_of_sorted_data():
    model, score = build_vector_model(classes=("a", "b", "c")), mk.callbacks.HeldOutScore()
    model.fit(BatchDataset(SORTED_ROWS, SORTED_LABELS), epochs=0, callbacks=[score])
    rows, labels = score._real
    np.testing.assert_allclose(np.bincount(labels), [500, 333, 167], atol=45)
    np.testing.assert_array_equal(np.rint(rows[:, 0] / 50), labels)


def test_separate_labels_require_arrays_or_loaded_dataset():
    data, labels = mk.load_data(create_vectors(90)), np.repeat(["x", "y"], [30, 60])
    model = mk.for_data(data, labels=labels, width=8, depth=1)
    model.fit(data, labels, epochs=0)
    assert model.data_spec.class_names == ("x", "y")
    np.testing.assert_allclose(model.data_spec.class_frequencies, [1 / 3, 2 / 3], 1e-6)
    with pytest.raises(mk.InputError, match="beside a batched dataset"):
        model.fit(BatchDataset(create_vectors(100)), labels)
