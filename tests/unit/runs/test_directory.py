"""A run identifies its data, and selects its held-out examples, by content."""

import numpy as np
from support import create_noise_images, create_vectors

import migan_keras as mk


def edit_row(rows, index):
    rows = rows.copy()
    rows[index, 0] += 1e-3
    return rows


def test_the_fingerprint_covers_every_example_and_label_in_any_order():
    rows, labels = create_vectors(50_000), np.arange(50_000) % 3

    def compute_fingerprint(*arrays):
        return mk.load_data(arrays, labels=True).compute_fingerprint()

    changed = [(edit_row(rows, index), labels) for index in (0, 101, 49_999)]
    changed += [(rows, np.roll(labels, 1)), (rows[1:], labels[1:])]
    assert len({compute_fingerprint(*arrays) for arrays in [(rows, labels), *changed]}) == 6
    assert compute_fingerprint(rows[::-1], labels[::-1]) == compute_fingerprint(rows, labels)


def test_adding_an_image_moves_at_most_one_held_out_image():
    images = create_noise_images(1001)
    before, after = (
        {image.tobytes() for image in mk.load_data(part).hold_out()[1].examples}
        for part in (images[1:], images)
    )
    assert len(before) == 100 and len(before - after) <= 1


def test_a_frequent_value_is_not_held_out_entirely():
    train, _ = mk.load_data((np.arange(5000) % 10)[:, None]).hold_out()
    np.testing.assert_allclose(np.bincount(train.examples[:, 0].astype(int)), 450, atol=15)
