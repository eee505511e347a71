"""Every entry point accepts every iterable of batches, and none reads an infinite one."""

import functools
import itertools

import keras
import numpy as np
import pytest
from PIL import Image
from support import build_small_gan, build_small_model, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.data import batches
from migan_keras.evaluation import sets

IMAGES = create_noise_images(20)
NAMES = np.array(["cat", "dog"] * 10)
SMALL_FIELDS = {"family": "mlp", "width": 4, "optimizer": "adam", "augment": False}


class Tensor:
    """Converts to NumPy only after `detach`, as a PyTorch tensor with a gradient does."""

    requires_grad = True

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def detach(self):
        return self

    def cpu(self):
        return self.array


class Loader:
    """Yields lists of channels-first floats and tuples of names, as a PyTorch `DataLoader` does."""

    def __iter__(self):
        for start in range(0, 20, 8):
            pixels = IMAGES[start : start + 8].transpose(0, 3, 1, 2) / np.float32(255)
            yield [Tensor(pixels), tuple(NAMES[start : start + 8].tolist())]

    def __len__(self):
        raise TypeError("The dataset has no length.")


def create_unknown_rank_dataset():
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices((IMAGES, NAMES))
    return dataset.map(lambda x, y: (tf.numpy_function(np.copy, [x], tf.uint8), y)).batch(8)


def create_batch_list():
    return [(IMAGES[start : start + 8], NAMES[start : start + 8]) for start in range(0, 20, 8)]


def create_reusing_generator():
    buffer = np.empty((8, 8, 8, 1), np.uint8)
    for images, names in create_batch_list():
        buffer[: len(images)] = images
        yield {"image": buffer[: len(images)], "label": names}


INPUTS = [Loader, create_unknown_rank_dataset, create_batch_list, create_reusing_generator]


@functools.cache
def get_conditional_model():
    return build_small_model(family="mlp", classes=("dog", "cat"))


@pytest.mark.parametrize("create_input", INPUTS)
def test_loading_inference_and_metrics_read_the_same_examples(create_input):
    data = mk.load_data(create_input(), labels=True)
    np.testing.assert_array_equal(data.examples, IMAGES)
    np.testing.assert_array_equal(data.get_label_names(), NAMES)
    np.testing.assert_array_equal(sets.validate_sample_sets(20, real=create_input())[0], IMAGES)
    model = get_conditional_model()
    expected = model.logits(IMAGES, [1, 0] * 10)
    np.testing.assert_allclose(model.logits(create_input()), expected, atol=1e-5)


@pytest.mark.both_backends
def test_fit_restarts_an_iterable_of_unknown_length_and_accepts_every_other():
    model = mk.for_data(Loader(), labels=True, **SMALL_FIELDS)
    assert (model.data_spec.shape, model.data_spec.class_names) == ((8, 8, 1), ("cat", "dog"))
    model.compile(steps_per_execution=1)
    history = model.fit(Loader(), epochs=2, validation_data=Loader(), verbose=0).history
    assert (model.step, model.data_spec.float_range) == (6, (0, 1))
    assert np.isfinite(history["val_bound_bits"]).all()
    model.fit(create_reusing_generator(), verbose=0)
    assert model.step == 9


def test_image_directory_dataset_keeps_its_class_names(tmp_path):
    for index, image in enumerate(IMAGES):
        (tmp_path / "images" / NAMES[index]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"images/{NAMES[index]}/{index:02}.png")
    dataset = keras.utils.image_dataset_from_directory(
        "images", color_mode="grayscale", image_size=(8, 8), shuffle=False, verbose=False
    )
    images, model = np.concatenate([IMAGES[::2], IMAGES[1::2]]), get_conditional_model()
    data = mk.load_data(dataset, labels=True)
    np.testing.assert_array_equal(data.examples, images)
    assert data.class_names == ("cat", "dog")
    expected = model.logits(images, [1] * 10 + [0] * 10)
    for source in (dataset, "images", (images, np.sort(NAMES))):
        np.testing.assert_allclose(model.logits(source), expected, atol=1e-5)


def test_pixel_range_is_inferred_once_for_all_batches():
    model, images = build_small_model(family="mlp"), IMAGES.copy()
    images[16:] |= 128  # As floats in -1..1, this batch also fits 0..1.
    parts = np.split(images / 127.5 - 1, [16])
    np.testing.assert_allclose(model.logits(parts), model.logits(images), atol=1e-5)


class InfiniteLoader:
    def __iter__(self):
        return itertools.repeat(create_vectors(64))


def create_repeated_dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensors(create_vectors(64)).repeat()


@pytest.mark.parametrize(
    "create_input", [InfiniteLoader, lambda: iter(InfiniteLoader()), create_repeated_dataset]
)
def test_infinite_input_is_rejected_unless_the_call_limits_it(create_input, monkeypatch):
    monkeypatch.setattr(batches, "MAX_UNSIZED_EXAMPLES", 2000)
    model = build_small_gan()
    for call in (
        model.fit,
        model.predict,
        model.evaluate,
        lambda x: model.fit(create_vectors(), validation_data=x),
        mk.load_data,
        lambda x: mk.train(data=x),
        lambda x: mk.feature_metrics(x, create_vectors()),
    ):
        with pytest.raises(mk.InputError, match=r"is infinite|limit of 2,000 examples"):
            call(create_input())
    assert model.predict(create_input(), steps=3).shape == (192,)
    assert mk.for_data(create_input(), width=4, depth=1).data_spec.shape == (3,)


def test_buffered_bytes_are_limited(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BUFFERED_BYTES", 10 * 768)
    source = iter([create_vectors(64)] * 100)  # 768 bytes each.
    with pytest.raises(mk.InputError, match="did not end within the limit"):
        mk.load_data(source)
    assert len(list(source)) == 89


@pytest.mark.parametrize(
    "elements", [IMAGES, zip(IMAGES[..., 0], NAMES, strict=True), [np.ones(3)]]
)
def test_unbatched_iterable_is_rejected(elements):
    with pytest.raises(mk.InputError, match="one example, not a batch"):
        mk.load_data(iter(elements))
