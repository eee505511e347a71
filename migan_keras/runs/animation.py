"""`progress.gif`: the samples from fixed latents, over the course of a run."""

import json
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image, ImageDraw, ImageSequence

from migan_keras.utils import files, plotting
from migan_keras.utils.console import log_message

MAX_FRAME_COUNT = 32
# An 8 x 8 grid of 64 px tiles fits without resampling.
MAX_GRID_SIZE = 528

_CAPTION_HEIGHT = 16
_PALETTE_SAMPLE_SIZE = 80
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 200, 2000
_GIF_TRAILER = b";"


def _encode_frame(frame: Image.Image, milliseconds: int) -> bytes:
    """Returns the GIF blocks of a palette image, which are valid at any position in a file."""
    return b"".join(GifImagePlugin.getdata(frame, duration=milliseconds, include_color_table=True))


def _render_frame(samples_image: Image.Image, step: int) -> Image.Image:
    grid = plotting.composite_over_white(samples_image)
    grid.thumbnail((MAX_GRID_SIZE, MAX_GRID_SIZE))
    frame = Image.new("RGB", (grid.width, grid.height + _CAPTION_HEIGHT), "white")
    frame.paste(grid)
    ImageDraw.Draw(frame).text((2, grid.height + 2), f"Step {step:,}", "black")
    if samples_image.mode == "L":  # All 256 gray levels fit the palette.
        return frame.convert("L").convert("P")
    # Median cut is slow, so it reads a subsample of the pixels.
    palette = frame.resize((_PALETTE_SAMPLE_SIZE,) * 2, Image.Resampling.NEAREST).quantize()
    return frame.quantize(palette=palette, dither=Image.Dither.NONE)


def _restore_palette(frame: Image.Image) -> Image.Image:
    """Returns a decoded frame as a palette image. Pillow's `quantize` would change its colors."""
    pixels = np.asarray(frame.convert("RGBA")).view(np.uint32).ravel()
    colors, indices = np.unique(pixels, return_inverse=True)
    result = Image.frombytes("P", frame.size, indices.astype(np.uint8).tobytes())
    result.putpalette(colors.tobytes(), "RGBX")
    return result


class ProgressAnimation:
    """An animated GIF that grows to `MAX_FRAME_COUNT` frames, and then keeps them evenly spaced.

    Frames stay encoded in memory, so an update encodes only the new one. The file's comment lists
    their steps, so a resumed run continues from the file alone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._frames: dict[int, bytes] | None = None

    def add_frame(self, samples_image: Image.Image, step: int) -> None:
        """Rewrites the file with a last frame for `step`."""
        frame = _render_frame(samples_image, step)
        if self._frames is None:
            self._frames = self._read_frames(frame.size)
        # A run that was killed resumes from before its latest frames.
        frames = {key: value for key, value in self._frames.items() if key < step}
        steps = [*frames, step]
        while len(steps) > MAX_FRAME_COUNT:
            index = min(range(1, len(steps) - 1), key=lambda i: steps[i + 1] - steps[i - 1])
            del frames[steps.pop(index)]
        info = {"loop": 0, "comment": json.dumps(steps)}
        header = GifImagePlugin.getheader(Image.new("P", frame.size), info=info)[0]
        last_frame = _encode_frame(frame, _LAST_FRAME_MILLISECONDS)
        with files.write_atomically(self.path) as temporary_path:
            content = [*header, *frames.values(), last_frame, _GIF_TRAILER]
            temporary_path.write_bytes(b"".join(content))
        self._frames = frames | {step: _encode_frame(frame, _FRAME_MILLISECONDS)}

    def _read_frames(self, size: tuple[int, int]) -> dict[int, bytes]:
        """Returns the encoded frames of the existing file, by step, if they have this `size`."""
        if not self.path.exists():
            return {}
        try:
            with Image.open(self.path, formats=["GIF"]) as animation:
                steps = json.loads(animation.info["comment"]) if animation.size == size else []
                return {
                    int(step): _encode_frame(_restore_palette(frame), _FRAME_MILLISECONDS)
                    for step, frame in zip(steps, ImageSequence.Iterator(animation), strict=False)
                }
        except (OSError, ValueError, KeyError, TypeError, IndexError):
            log_message(f"{self.path} is corrupted, so it restarts at the current step.")
            return {}
