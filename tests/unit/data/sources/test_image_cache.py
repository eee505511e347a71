"""Incremental decoding, and the replacement of cache generations."""

import os
from pathlib import Path

from PIL import Image

import migan_keras as mk
from migan_keras.data import images


def write_images(*names):
    """Writes constant images under data/. Each one's pixel value is its index in `names`."""
    for index, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), index).save(Path("data", name), "PNG")


def get_pixel_values(data):
    return data.examples[:][:, 0, 0, 0].tolist()


def test_only_changed_files_are_decoded(monkeypatch):
    write_images("0.png", "1.png", "2.png")
    original, read_image, decoded_names = mk.load_data("data"), images.read_image, []

    def record_read(path, *arguments):
        decoded_names.append(path.name)
        return read_image(path, *arguments)

    monkeypatch.setattr(images, "read_image", record_read)
    assert get_pixel_values(mk.load_data("data")) == [0, 1, 2] and not decoded_names
    Image.new("L", (8, 8), 9).save("data/1.png")
    Path("data/0.png").unlink()
    assert get_pixel_values(mk.load_data("data")) == [9, 2] and decoded_names == ["1.png"]
    assert get_pixel_values(original) == [0, 1, 2]


def test_open_generation_is_kept_until_closed(monkeypatch):
    write_images("1.png")
    original = mk.load_data("data")
    (open_path,) = Path(".cache").absolute().glob("images/*/pixels*")
    unlink, replace = os.unlink, os.replace

    def check_closed(path):
        if Path(path) == open_path:
            raise PermissionError(13, "The file is open in another process")
        return path

    with monkeypatch.context() as windows_patch:
        windows_patch.setattr(os, "unlink", lambda path: unlink(check_closed(path)))
        windows_patch.setattr(os, "replace", lambda old, new: replace(old, check_closed(new)))
        for count in (2, 3):
            write_images(*(f"{index}.png" for index in range(count, 0, -1)))
            assert get_pixel_values(mk.load_data("data")) == [*range(count)][::-1]
        assert len(list(open_path.parent.glob("pixels*"))) == 2
    assert original.examples[:].max() == 0
    del original
    mk.load_data("data")
    assert len(list(open_path.parent.glob("pixels*"))) == 1
