import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

import migan_keras as mk


def test_noisy_copies_are_detected_and_blurred_images_are_not(rng):
    train, held_out, unseen = mk.load_data().examples[:3000].reshape(3, 1000, 28, 28)
    copies = (train[:200] + rng.normal(0, 4, (200, 28, 28))).clip(0, 255).astype("uint8")
    result = mk.check_memorisation(train, held_out, np.concatenate([copies, unseen[:800]]))
    assert result.memorised and result.sample_copies == pytest.approx(0.2, abs=0.02)
    assert result.closest_samples == result.their_neighbours
    for samples in (unseen, ndimage.gaussian_filter(unseen, (0, 1, 1))):
        assert not mk.check_memorisation(train, held_out, samples).memorised


def test_the_leave_one_out_baseline_matches_its_definition(rng):
    train, samples = rng.normal(size=(2, 80, 2))
    standardized, copy_count = train / train.std(axis=0), 0
    for index, example in enumerate(standardized):
        others = np.delete(standardized, index, axis=0)
        distances = cdist([example], others)[0]
        spacing = np.sort(cdist([others[distances.argmin()]], others)[0])[1]
        copy_count += distances.min() < spacing / 2
    result = mk.check_memorisation(train, None, samples)
    assert result.held_out_copies == copy_count / 80 > 0
    assert result.leave_one_out and not result.memorised


@pytest.mark.parametrize("has_held_out", [True, False])
def test_flipped_copies_are_detected_only_with_mirror(rng, has_held_out):
    train, held_out, unseen = rng.integers(256, size=(3, 40, 6, 6, 3), dtype=np.uint8)
    held_out = held_out if has_held_out else None
    samples = np.concatenate([train[:10], train[10:30, :, ::-1], unseen[:10]])
    assert mk.check_memorisation(train, held_out, samples).sample_copies == 0.25
    # A training set that already holds flipped images must not raise the baseline.
    train = np.concatenate([train, train[:, :, ::-1]])
    result = mk.check_memorisation(train, held_out, samples, mirror=True)
    assert result.memorised and (result.sample_copies, result.held_out_copies) == (0.75, 0)
    assert result.closest_samples == result.their_neighbours
    assert result.is_flipped == [index >= 10 for index in result.closest_samples]


def test_vectors_cannot_be_mirrored(rng):
    with pytest.raises(mk.InputError, match="Received: mirror=True"):
        mk.check_memorisation(*rng.normal(size=(3, 20, 2)), mirror=True)
