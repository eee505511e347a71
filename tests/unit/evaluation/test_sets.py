import numpy as np
from support import create_noise_images

from migan_keras.evaluation import sets


def test_duplicates_stay_in_one_split():
    real_ids = np.arange(150).repeat(20)
    generated_ids = np.concatenate([real_ids + 150, real_ids[:200]])
    ids_by_split = [
        {*real_ids[split.real], *generated_ids[split.generated]}
        for split in sets.split_examples(real_ids, generated_ids, seed=0)
    ]
    assert sum(map(len, ids_by_split)) == len(set().union(*ids_by_split)) == 300


def test_the_real_splits_do_not_depend_on_the_generated_set():
    first, second = (
        sets.split_examples(np.arange(0, 600, 2), np.arange(1, stop, 2), seed=0, max_count=100)
        for stop in (200, 900)
    )
    assert [split.real.tolist() for split in first] == [split.real.tolist() for split in second]


def test_images_in_any_range_are_quantized_to_the_same_pixels():
    images = create_noise_images()
    for array in sets.validate_sample_sets(1, signed=images / 127.5 - 1, unit=images / 255):
        np.testing.assert_array_equal(array, images, strict=True)
