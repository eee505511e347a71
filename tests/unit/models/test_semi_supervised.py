import csv

import keras
import numpy as np
import pytest
from keras import layers
from scipy import special
from support import assert_same_state, build_mlp

import migan_keras as mk
from migan_keras.models import partial_labels
from migan_keras.outputs.predictions import save_predictions
from migan_keras.utils import hashing

CLASSES = ["=1+1", "middle", "right"]


def build_model(has_pair_output=True, activation=None, classes=CLASSES, **options):
    keras.utils.set_random_seed(0)
    x, z = keras.Input((2,)), keras.Input((2,))
    pair = layers.Concatenate()([x, z])
    hidden = layers.Dense(16, "tanh")(x if has_pair_output else pair)
    logits = layers.Dense(3, activation)(hidden)
    outputs = [logits, layers.Dense(1)(pair)] if has_pair_output else logits
    networks = build_mlp(2, 2), build_mlp(2, 4), keras.Model([x, z], outputs)
    model = mk.SemiSupervisedALI(*networks, classes=classes, seed=0, batch_size=8, **options)
    model.compile(*(keras.optimizers.Adam(0.02) for _ in range(2)), steps_per_execution=1)
    return model


def create_clusters(count=150, label_count=6):
    classes = np.arange(count) % 3
    noise = np.random.default_rng(0).normal(0, 0.3, (count, 2))
    examples = (noise + np.array([[-2, 0], [0, 2], [2, 0]])[classes]).astype("float32")
    return examples, np.where(np.arange(count) < label_count, classes, -1), classes


@pytest.fixture(scope="module")
def trained_model():
    model = build_model(schedule_steps=60)
    examples, labels, classes = create_clusters()
    model.fit(examples, labels, steps_per_epoch=60, validation_data=(examples, classes), verbose=0)
    return model


@pytest.mark.both_backends
def test_fit_learns_the_classes_from_two_labels_each(trained_model):
    examples, _, classes = create_clusters()
    np.testing.assert_array_equal(trained_model.classify(examples).argmax(axis=1), classes)
    history = trained_model.history.history
    assert history["val_class_accuracy"] == [1] and history["pseudo_label_fraction"][0] > 0.2
    assert trained_model.sample(3).shape == (3, 2)


@pytest.mark.both_backends
def test_evaluate_measures_the_labelled_examples(trained_model):
    examples, _, classes = create_clusters()
    labels = np.full(150, -1)
    labels[[0, 1, 2, 140]] = *classes[:3], (classes[140] + 1) % 3
    logs = trained_model.evaluate(examples, labels, batch_size=50, return_dict=True, verbose=0)
    assert logs["class_accuracy"] == pytest.approx(0.75)


@pytest.mark.both_backends
@pytest.mark.parametrize("has_pair_output", [True, False])
def test_outputs_are_those_of_a_softmax_over_one_more_class(has_pair_output):
    model, examples = build_model(has_pair_output), create_clusters(6)[0]
    latents = model.encode(examples)
    outputs = [np.asarray(y) for y in keras.tree.flatten(model.discriminator([examples, latents]))]
    np.testing.assert_allclose(model.classify(examples), special.softmax(outputs[0], 1), atol=1e-5)
    logits = np.column_stack([outputs[0] + sum(outputs[1:]), np.full(6, np.log(3))])
    pair_logits = np.asarray(model.compute_logits([examples, latents], [], False))[:, 0]
    expected = special.softmax(logits, axis=1)[:, -1]
    np.testing.assert_allclose(special.expit(-pair_logits), expected, atol=1e-5)


@pytest.mark.both_backends
def test_saved_model_classifies_alike(trained_model):
    trained_model.save("model.keras")
    model, examples = mk.from_preset("model.keras"), create_clusters()[0]
    assert_same_state(model, trained_model)
    assert model.class_names == tuple(CLASSES) and model.options == trained_model.options
    np.testing.assert_array_equal(model.classify(examples), trained_model.classify(examples))


@pytest.mark.both_backends
def test_resumed_fit_equals_an_uninterrupted_one_and_checks_the_labels():
    examples, labels, _ = create_clusters()
    model = build_model(has_pair_output=False, pseudo_label_threshold=0.4, schedule_steps=6)
    model.save_weights("initial.weights.h5")

    def fit_from_start(labels, epochs, directory):
        model.load_weights("initial.weights.h5")
        callbacks = [mk.callbacks.Checkpoint(directory)]
        model.fit(examples, labels, epochs=epochs, callbacks=callbacks, verbose=0)
        return model.get_weights()

    expected = fit_from_start(labels, 2, "uninterrupted")
    fit_from_start(labels, 1, "resumed")
    for actual_value, value in zip(fit_from_start(labels, 2, "resumed"), expected, strict=True):
        np.testing.assert_array_equal(actual_value, value)
    with pytest.raises(mk.InputError, match="differs in its data"):
        fit_from_start(np.roll(labels, 3), 3, "resumed")
    assert "class_loss" in model.train_on_batch(examples[:32], labels[:32], return_dict=True)


def test_every_group_starts_with_labelled_examples():
    labelled = np.array([5, 17, 30])
    stream = partial_labels.GroupedBatchStream((np.arange(48),), 4, None, True, labelled)
    groups = np.stack([stream[index][0] for index in range(len(stream))]).reshape(-1, 6)
    assert np.bincount(groups[:, :2].ravel())[labelled].tolist() == [8, 8, 8]
    assert sorted(groups[:, 2:].ravel()) == list(range(48))


def test_held_out_split_leaves_the_labels_in_training():
    examples, labels, _ = create_clusters(1000, label_count=100)
    data = mk.load_data((examples, labels), labels="partial")
    split = partial_labels.keep_labels_in_training(hashing.split_by_content, data)
    train, held_out = split(examples, 100)
    assert set(range(100)) <= set(train) and 50 < len(held_out) < 100
    assert sorted([*train, *held_out]) == list(range(1000))


def test_csv_keeps_class_names_as_text(trained_model):
    examples = create_clusters(3)[0]
    with save_predictions(trained_model, examples, "classes.csv").open(
        encoding="utf-8-sig"
    ) as file:
        header, *rows = csv.reader(file)
    assert header == ["name", "class", "probability", "p(=1+1)", "p(middle)", "p(right)"]
    assert [row[:2] for row in rows] == [["0", "'=1+1"], ["1", "middle"], ["2", "right"]]
    arrays = np.load(save_predictions(trained_model, examples, "classes.npz"))
    np.testing.assert_array_equal(np.float32([row[3:] for row in rows]), arrays["probabilities"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "needs labels"),
        ([-1] * 6, "at least 2 classes"),
        ([1, 1, -1, -1, -1, -1], "at least 2 classes"),
        ([0, 1, 3, -1, -1, -1], "out of range"),
        ([0, 1, -2, -1, -1, -1], "label=-2"),
        (["middle", "rigth", "", "", "", ""], "right"),
    ],
)
def test_invalid_labels_are_rejected(trained_model, labels, message):
    with pytest.raises(mk.InputError, match=message):
        trained_model.fit(create_clusters(6)[0], labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"activation": "softmax"}, "Remove its final softmax"),
        ({"classes": 4}, r"Dense\(4\)"),
        ({"classes": ["a", "a", "b"]}, "distinct"),
        ({"mixup": 0.9}, "mixup"),
    ],
)
def test_invalid_models_are_rejected(arguments, message):
    with pytest.raises(mk.InputError, match=message):
        build_model(**arguments)
