import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence
from support import create_noise_images

from migan_keras.runs.animation import ProgressAnimation

PATH = Path("progress.gif")


def read_animation():
    with Image.open(PATH) as animation:
        steps = json.loads(animation.info["comment"])
        return steps, [np.asarray(x.convert("RGB")) for x in ImageSequence.Iterator(animation)]


def test_frames_stay_bounded_and_evenly_spaced():
    animation = ProgressAnimation(PATH)
    for step in range(1, 101):
        animation.add_frame(Image.new("L", (16, 8), step), step)
    steps, frames = read_animation()
    assert (len(steps), steps[0], steps[-1]) == (32, 1, 100) and np.diff(steps).max() <= 6
    assert [frame[0, 0, 0] for frame in frames] == steps


def test_resuming_keeps_the_earlier_frames_and_replaces_the_later_ones():
    images = [Image.fromarray(pixels) for pixels in create_noise_images(3, (24, 64, 3))]
    animation = ProgressAnimation(PATH)
    for step, image in zip((10, 20, 30), images, strict=True):
        animation.add_frame(image, step)
    expected = read_animation()[1][:2]
    ProgressAnimation(PATH).add_frame(images[0], 25)
    steps, frames = read_animation()
    assert steps == [10, 20, 25]
    np.testing.assert_array_equal(frames[:2], expected)

    PATH.write_bytes(PATH.read_bytes()[:1000])
    ProgressAnimation(PATH).add_frame(images[0], 40)
    assert read_animation()[0] == [40]


def test_a_large_grid_is_downscaled():
    ProgressAnimation(PATH).add_frame(Image.new("RGBA", (1056, 528)), 1)
    assert Image.open(PATH).size == (528, 264 + 16)
