"""The layouts and errors of `.npy` and `.npz` files."""

from pathlib import Path

import numpy as np
import pytest
from support import create_noise_images

import migan_keras as mk

IMAGES, LABELS = create_noise_images(6, (9, 8, 3)), np.array([0, 2, 1, 1, 0, 2])


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": IMAGES, "y_train": LABELS[:, None], "x_test": IMAGES[:1]},
        {"images": IMAGES.transpose(0, 3, 1, 2), "labels": np.eye(3)[LABELS]},
        {"X": IMAGES / 255, "y": LABELS.astype(float)},
        {"data": np.asfortranarray(IMAGES / 127.5 - 1), "target": np.array(list("abc"))[LABELS]},
        {"x": IMAGES.astype(">i8"), "y": LABELS},
    ],
)
def test_npz_keys_layouts_and_dtypes(arrays):
    np.savez_compressed("data.npz", **arrays)
    data = mk.load_data("data.npz", labels=True)
    np.testing.assert_array_equal(data.examples, IMAGES)
    np.testing.assert_array_equal(data.labels, LABELS)


def test_invalid_array_files_raise_input_error():
    np.save("objects.npy", np.array([{}], object))
    np.savez("ambiguous.npz", a=IMAGES, b=IMAGES)
    np.save("truncated.npy", IMAGES)
    Path("truncated.npy").write_bytes(Path("truncated.npy").read_bytes()[:-9])
    Path("text.npz").write_text("hello")
    for name, message in {
        "objects.npy": "never loaded",
        "ambiguous.npz": r"which array .* Received: keys=\['a', 'b'\]",
        "truncated.npy": "corrupted",
        "text.npz": "corrupted",
    }.items():
        with pytest.raises(mk.InputError, match=message):
            mk.load_data(name)
