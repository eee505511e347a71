"""Built-in sources, single images, missing sources and size limits."""

import contextlib
import io
import resource
import struct
import zipfile
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support import (
    create_noise_images,
)

import migan_keras as mk
from migan_keras.data import load_for_spec
from migan_keras.data.spec import DataSpec

PIXELS = create_noise_images(1, (8, 12, 3))[0]


def test_embedded_and_synthetic_sources():
    data = mk.load_data(labels=True)
    assert data.examples.shape == (10_000, 28, 28, 1)
    assert data.labels[:5].tolist() == [9, 0, 0, 3, 0]
    points = mk.load_data("gaussians").examples
    assert len(np.unique(np.rint(points / 2), axis=0)) == 25
    assert np.std(points - 2 * np.rint(points / 2)) == pytest.approx(0.05, rel=0.02)


def test_single_image_array_is_one_example():
    np.save("photo.npy", PIXELS)
    spec = DataSpec(shape=PIXELS.shape)
    np.testing.assert_array_equal(mk.load_data("photo.npy").examples, [PIXELS])
    np.testing.assert_array_equal(load_for_spec(Image.fromarray(PIXELS), spec).examples, [PIXELS])
    np.testing.assert_array_equal(load_for_spec(PIXELS / 255, spec).examples, [PIXELS])
    assert load_for_spec(PIXELS[..., 0], spec).examples.shape == (1, 8, 12, 3)
    assert load_for_spec(PIXELS, DataSpec(shape=(12, 3, 1))).examples.shape == (8, 12, 3, 1)
    with pytest.raises(mk.InputError, match="one channels-first image or 3 grayscale images"):
        load_for_spec(PIXELS.transpose(2, 0, 1), spec)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("empty", "contains no images"),
        ("missing.npz", "no file or directory.*Received: source='missing.npz'"),
        ("fashion_mnst", "Did you mean 'fashion_mnist'"),
    ],
)
def test_missing_source_raises_input_error(source, message):
    Path("empty").mkdir()
    with pytest.raises(mk.InputError, match=message):
        mk.load_data(source)


@contextlib.contextmanager
def limit_address_space(extra_bytes):
    """Makes allocations fail once the process has grown by `extra_bytes`."""
    previous_limits = resource.getrlimit(resource.RLIMIT_AS)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + extra_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, previous_limits)


def write_png_header(path, size):
    """Writes a PNG that declares `size` x `size` pixels and contains one."""
    content = bytearray(imagecodecs.png_encode(np.zeros((1, 1), np.uint8)))
    content[16:24] = struct.pack(">II", size, size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path(path).write_bytes(content)


def test_oversized_files_are_rejected_before_allocation():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (10**7, 64, 64)}
    )
    Path("huge.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    write_png_header("huge.png", 40_000)
    with open("huge.toml", "wb") as file:
        file.truncate(2**33)
    for name in ("huge.npy", "huge.npz", "huge.png", "huge.toml"):
        load = mk.load_recipe if name.endswith(".toml") else mk.load_data
        with limit_address_space(2**29), pytest.raises(mk.InputError, match="limit"):
            load(name)
