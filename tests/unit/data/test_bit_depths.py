"""The scaling of images with 16-bit samples."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support import build_small_model, create_noise_images

import migan_keras as mk
from migan_keras.data import load_for_spec
from migan_keras.data.spec import DataSpec

PIXELS = create_noise_images(1, (8, 12, 3))[0]


def encode_pnm(samples, max_value=65535):
    header = f"P{5 if samples.ndim == 2 else 6} {samples.shape[1]} {len(samples)} {max_value}\n"
    return header.encode() + samples.astype(">u2").tobytes()


def encode_planar_tiff(samples):
    planes = np.ascontiguousarray(samples.transpose(2, 0, 1))
    return imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate")


def write_samples(name, pixels, bit_depth, encode=imagecodecs.png_encode):
    Path("data", name).parent.mkdir(parents=True, exist_ok=True)
    samples = np.rint(pixels / 255 * (2**bit_depth - 1)).astype(np.uint16)
    Path("data", name).write_bytes(encode(np.ascontiguousarray(samples)))


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_sixteen_bit_files_share_one_scale(bit_depth):
    grayscale, opaque = PIXELS[..., 0], np.full((8, 12), 255)
    cases = [
        (PIXELS // 32, imagecodecs.png_encode),  # Decoded before the brighter files.
        (grayscale, imagecodecs.png_encode),
        (grayscale, imagecodecs.tiff_encode),
        (grayscale, encode_pnm),
        (PIXELS, imagecodecs.png_encode),
        (PIXELS, imagecodecs.tiff_encode),
        (PIXELS, encode_planar_tiff),
        (PIXELS, encode_pnm),
        (np.dstack([PIXELS, opaque]), imagecodecs.png_encode),
    ]
    for index, (pixels, encode) in enumerate(cases):
        write_samples(f"{index}", pixels, bit_depth, encode)
    write_samples("a_declared_range", grayscale, 10, lambda samples: encode_pnm(samples, 1023))
    Image.fromarray(PIXELS).save("data/b_eight_bits.png")
    expected = [*(pixels for pixels, _ in cases), grayscale, PIXELS]
    expected = [np.broadcast_to(np.atleast_3d(x)[..., :3], PIXELS.shape) for x in expected]
    for _ in ("decoded", "cached"):
        np.testing.assert_array_equal(mk.load_data("data").examples[:], expected)


def test_darker_files_use_training_bit_depth():
    dark = PIXELS // 8
    write_samples("train/1.png", PIXELS, 12)
    write_samples("test/1.png", dark, 12)
    np.testing.assert_array_equal(mk.load_data("data", "test").examples[0], dark)
    bit_depth = mk.load_data("data").examples.bit_depth
    spec = DataSpec(shape=(8, 12, 3), bit_depth=bit_depth)
    np.testing.assert_array_equal(load_for_spec("data/test/1.png", spec).examples[0], dark)


def test_bit_depth_outlier_is_logged(capsys):
    for name, bit_depth in (("1.png", 12), ("2.png", 12), ("outlier.png", 16)):
        write_samples(name, PIXELS, bit_depth)
    mk.load_data("data")
    assert "outlier.png requires" in capsys.readouterr().err


def test_twelve_bit_array_keeps_its_values():
    samples = np.arange(3968, 4096, dtype=np.uint16).reshape(2, 8, 8)
    np.testing.assert_array_equal(mk.load_data(samples).examples[..., 0], samples)


def test_fit_stores_bit_depth_in_data_spec(tmp_path):
    for name, level in (("bright", 4095), ("dark", 1023)):
        (tmp_path / name).mkdir()
        Image.fromarray(np.full((8, 8), level, np.uint16)).save(f"{name}/0.png")
    model = build_small_model(family="mlp")
    model.fit(mk.load_data("bright"), epochs=0)
    assert load_for_spec("dark", model.data_spec).examples[0].max() == round(1023 / 4095 * 255)
