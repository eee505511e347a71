import hashlib

import numpy as np
import pytest
from support import create_noise_images

from migan_keras.evaluation import extractors, feature_store
from migan_keras.evaluation.extractors import pretrained
from migan_keras.utils import files


def test_resizing_is_bicubic_and_does_not_crop():
    image = np.full((1, 8, 32, 1), 100, np.uint8)
    image[:, :, 2] = 228
    resized = extractors.resize_images(image, 64)
    # Keys's kernel with a = -0.5 at distances 1.75, 1.25, 0.75 and 0.25, in 128ths.
    weights = np.array([-3, -9, 29, 111])
    expected = np.full(64, 100)
    expected[1:9] += np.concatenate([weights, weights[::-1]])
    np.testing.assert_allclose(resized[0], np.broadcast_to(expected[:, None], (64, 64, 3)), atol=1)


@pytest.mark.both_backends
def test_features_are_uncropped_in_full_precision_and_ignore_stale_caches(tf32_disabled_flags):
    pixels = create_noise_images(1, (16, 64, 3)).repeat(2, axis=0)
    pixels[1, :, :8] = 0
    with pretrained.locate_weights("resnet18").open("rb") as file:
        weights_digest = hashlib.file_digest(file, "sha256").hexdigest()
    stale_key = hashlib.sha256(
        f"{weights_digest} 64 {pixels.shape} uint8".encode() + pixels.tobytes()
    )
    np.save(files.get_cache_directory("features") / stale_key.hexdigest()[:32], np.zeros((2, 512)))
    store = feature_store.create_metric_store("resnet18", pixels)
    features = store.get_features(pixels, use_disk_cache=True)
    assert np.abs(features[0] - features[1]).max() > 0.1
    assert set(tf32_disabled_flags) == {True}


@pytest.mark.slow
def test_inception_matches_timm():
    # The expected values are from timm 1.1.0, computed as in benchmarks/agreement.py.
    pixels = create_noise_images(1, (6, 9, 3))
    extractor = extractors.resolve_extractor("inception", pixels)
    features = extractor.extract(pixels)
    logits = extractor.compute_logits(features)
    assert extractor.name == "timm/inception_v3.tv_in1k at 299 px"
    np.testing.assert_allclose(features[0, :4], [0.7681, 0.1187, 0, 0.2168], atol=2e-4)
    np.testing.assert_allclose(logits[0, :4], [-0.2071, 2.9041, -1.4258, -0.8664], atol=2e-4)
    assert (features.shape, features.argmax(), logits.argmax()) == ((1, 2048), 1058, 906)
