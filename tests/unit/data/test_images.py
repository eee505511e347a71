"""File formats, color modes, EXIF orientation and resizing."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps
from support import create_noise_images

import migan_keras as mk
from migan_keras.data import load_for_spec
from migan_keras.data.spec import DataSpec

PIXELS = create_noise_images(1, (8, 12, 3))[0]
# Four constant quadrants: lossy formats preserve them, and any rotation or flip is detected.
QUADRANTS = np.uint8([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [120, 120, 120]]])
QUADRANTS = QUADRANTS.repeat(16, axis=0).repeat(24, axis=1)
GRAYSCALE = QUADRANTS[..., 0]


def save_image(name, image=QUADRANTS, **options):
    path = Path("photos", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def load_images(**options):
    return np.asarray(mk.load_data("photos", **options).examples)


def test_mixed_formats_load_and_corrupted_files_are_skipped(capsys):
    rotated, exif = Image.fromarray(QUADRANTS).rotate(90, expand=True), Image.Exif()
    exif[0x0112] = 6
    for name in ("a.png", "B.JPG", "deep/er/c d.webp", "写真.bmp", "e.TIFF", "f.gif", "g.jfif"):
        save_image(name)
    save_image("rotated.jpg", rotated, exif=exif)
    save_image("rotated.tif", rotated, exif=exif)
    save_image("cmyk.jpg", Image.fromarray(QUADRANTS).convert("CMYK"))
    save_image("palette.png", Image.fromarray(QUADRANTS).quantize(4))
    save_image("larger.png", QUADRANTS.repeat(3, 0).repeat(3, 1))
    save_image("no suffix", format="PNG")
    for name in (".DS_Store", "._a.jpg", "notes.txt", "Thumbs.db", "broken.png", "phone.HEIC"):
        Path("photos", name).write_bytes(b"not an image")
    Path("photos/cut.jpg").write_bytes(Path("photos/B.JPG").read_bytes()[:-20])
    Path("photos/deep/loop").symlink_to(Path("photos").absolute())

    data = mk.load_data("photos")
    assert data.examples.shape == (13, 32, 48, 3)
    assert np.abs(data.examples[:] - QUADRANTS.astype(int)).mean(axis=(1, 2, 3)).max() < 5
    assert {"deep/er/c d.webp", "写真.bmp"} < set(data.names)
    message = capsys.readouterr().err
    assert "Skipped 3" in message and "notes" not in message
    assert all(name in message for name in ("broken.png", "phone.HEIC", "cut.jpg"))


def test_grayscale_sixteen_bit_and_transparent_images():
    save_image("a.png", GRAYSCALE)
    save_image("b.png", GRAYSCALE.astype(np.uint16) * 257)
    save_image("c.tif", (GRAYSCALE.astype(np.uint16) * 257).astype(">u2"))
    save_image("d.png", np.dstack([GRAYSCALE] * 3))
    save_image("e.png", np.dstack([0 * QUADRANTS, 255 - GRAYSCALE]))
    np.testing.assert_allclose(
        load_images(), np.broadcast_to(GRAYSCALE[..., None], (5, 32, 48, 1)), atol=1
    )


def test_resizing_is_antialiased_and_preserves_aspect_ratio():
    stripes = np.full((64, 192), 255, np.uint8)
    stripes[:, 56:136:2] = 0
    save_image("wide.png", stripes)
    np.testing.assert_allclose(load_images(image_size=16), 127.5, atol=6)
    frame = np.pad(np.zeros((40, 40), np.uint8), 12, constant_values=255)
    assert load_for_spec(frame[None], DataSpec(shape=(8, 8, 3), crop=0.3)).examples.max() < 8


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Path("data").mkdir()
    for name in ("image.png", "image.tif"):
        Image.fromarray(PIXELS).save(f"data/{name}", exif=exif)
    with Image.open("data/image.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    # The encoder cannot write an orientation, so it replaces the PlanarConfiguration entry.
    old_entry, new_entry = (
        struct.pack("<HHIH", t, 3, 1, v) for t, v in ((284, 1), (274, orientation))
    )
    content = imagecodecs.tiff_encode(PIXELS.astype(np.uint16) * 257)
    Path("data/sixteen_bits.tif").write_bytes(content.replace(old_entry, new_entry))
    np.testing.assert_array_equal(mk.load_data("data").examples[:], [expected] * 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_malformed_exif_is_ignored(suffix):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 3)
    mistyped_resolution = struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    exif = (
        b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + mistyped_resolution + bytes(4)
    )
    image = Image.fromarray(np.repeat(np.uint8([0, 255]), 128).reshape(16, 16))
    Path("data").mkdir()
    for length in range(7, len(exif) + 1):
        image.save(f"data/{length:02}.{suffix}", exif=exif[:length])
    is_rotated = mk.load_data("data").examples[:][:, 0, 0, 0] > 127
    assert len(is_rotated) == len(exif) - 6
    assert is_rotated[-1] and not is_rotated[0]
