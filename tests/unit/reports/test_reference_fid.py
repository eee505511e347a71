"""Tests the calls to torch-fidelity, with mocks in place of that library and of PyTorch."""

import hashlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import build_small_gan, create_noise_images, create_vectors

import migan_keras as mk
from migan_keras.evaluation import Extractor

pytestmark = pytest.mark.usefixtures("features_only")

PIXEL_EXTRACTOR = Extractor("first row", lambda x: x[:, 0, :, 0])
FAILING_EXTRACTOR = Extractor("unused", lambda _: pytest.fail("Features were extracted."))


@pytest.fixture
def torch_fidelity(monkeypatch):
    torch, library = mock.Mock(from_numpy=np.asarray), mock.Mock()
    torch.utils.data.Dataset, torch.cuda.is_available.return_value = object, False
    # SciPy and scikit-learn test arrays against `torch.Tensor` once that module is imported.
    torch.Tensor = type("Tensor", (), {})
    library.calculate_metrics.return_value = {
        "frechet_inception_distance": 12.345,
        "inception_score_mean": 6.5,
        "inception_score_std": 0.25,
    }
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch_fidelity", library)
    return library


def test_the_library_receives_rgb_sets_and_its_results_are_labelled(torch_fidelity):
    real, generated = create_noise_images(60, (8, 6, 1)), create_noise_images(50, (8, 6, 1), 1)
    report = mk.compare(real, generated, extractor=PIXEL_EXTRACTOR, reference_fid=True)
    first_call = torch_fidelity.calculate_metrics.call_args.kwargs
    for key, images in (("input1", generated), ("input2", real)):
        assert len(first_call[key]) == len(images)
        np.testing.assert_array_equal(first_call[key][7], [images[7, :, :, 0]] * 3)
    assert report.results["reference_fid"]["fid"] == 12.345
    assert ".pth, the reference weights (60 real, 50 generated; reference split" in str(report)
    assert "6.50" in str(report) and "KID" not in str(report)

    Path("local.pth").write_bytes(b"weights")
    report = mk.compare(real, generated, extractor=PIXEL_EXTRACTOR, reference_fid="local.pth")
    second_call = torch_fidelity.calculate_metrics.call_args.kwargs
    assert second_call["feature_extractor_weights_path"] == "local.pth"
    assert second_call["input2_cache_name"] != first_call["input2_cache_name"]
    digest = hashlib.sha256(b"weights").hexdigest()[:8]
    assert f"local.pth (SHA-256 {digest}), not the reference weights" in str(report)


@pytest.mark.parametrize(
    ("reference_fid", "message"),
    [(True, "pip install torch-fidelity"), ("absent.pth", "no file of"), (3, "must be True")],
)
def test_invalid_requests_raise_before_any_extraction(monkeypatch, reference_fid, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    images = create_noise_images(60)
    with pytest.raises(mk.InputError, match=message):
        mk.compare(images, images, extractor=FAILING_EXTRACTOR, reference_fid=reference_fid)


def test_a_failed_download_raises_before_any_extraction(torch_fidelity):
    torch_fidelity.FeatureExtractorInceptionV3.side_effect = OSError
    images = create_noise_images(60)
    with pytest.raises(mk.InputError, match="could not download the Inception weights"):
        mk.compare(images, images, extractor=FAILING_EXTRACTOR, reference_fid=True)


def test_vectors_have_no_fid():
    with pytest.raises(mk.InputError, match="FID is for images"):
        mk.evaluate(build_small_gan(), create_vectors(), reference_fid=True)
