"""Images with 16-bit samples, of which cameras and scanners often use only the low 10 to 14."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags

MAX_BIT_DEPTH = 16
_BIT_DEPTHS = (8, 10, 12, 14, MAX_BIT_DEPTH)
_MAX_SAMPLE = 2**MAX_BIT_DEPTH - 1
_PNG_BIT_DEPTH_OFFSET = 24

# libpng logs a harmless warning for every interlaced file.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)


def _get_color_samples(samples: np.ndarray) -> np.ndarray:
    return samples[..., :-1] if samples.shape[-1] in (2, 4) else samples


def infer_bit_depth(samples: np.ndarray) -> int:
    """Returns the smallest of 8, 10, 12, 14 and 16 bits that fits channels-last `samples`."""
    color = _get_color_samples(samples)
    minimum, maximum = int(color.min()), int(color.max())
    if minimum < 0 or maximum > _MAX_SAMPLE:
        raise ValueError(f"its pixels span {minimum}..{maximum}, outside 0..{_MAX_SAMPLE}")
    return next(depth for depth in _BIT_DEPTHS if maximum < 2**depth)


def scale_to_uint8(samples: np.ndarray, bit_depth: int) -> np.ndarray:
    """Maps 0..2**bit_depth - 1 to 0..255. An alpha channel above that range is read as 16-bit."""
    if bit_depth == MAX_BIT_DEPTH and samples.shape[-1] > 1:
        return (samples >> 8).astype(np.uint8)  # Matches Pillow's conversion.
    maxima = np.full(samples.shape[-1], 2**bit_depth - 1)
    if samples[..., -1].max() > maxima[-1]:
        maxima[-1] = _MAX_SAMPLE
    return np.rint(samples * (255 / maxima)).astype(np.uint8)


def has_truncated_samples(image: Any) -> bool:
    """Whether an opened, unloaded Pillow image has 16-bit color, which Pillow reduces to 8."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    if image.format == "PPM":
        return image.tile[0].args[-1] == _MAX_SAMPLE
    if image.format == "PNG":
        image.fp.seek(_PNG_BIT_DEPTH_OFFSET)
        return image.fp.read(1) == bytes([MAX_BIT_DEPTH])
    return False


def has_declared_range(image: Any) -> bool:
    """Whether an opened, unloaded Pillow image is a PGM that Pillow scales by its own maximum."""
    if image.format != "PPM" or image.mode != "I":
        return False
    return image.tile[0].codec_name != "raw" and image.tile[0].args[-1] != _MAX_SAMPLE


def read_color_samples(path: Path, image: Any) -> np.ndarray:
    """Returns the unscaled H x W x C samples of an image for which `has_truncated_samples`."""
    if image.format == "PPM":
        image.fp.seek(image.tile[0].offset)
        content, sample_count = image.fp.read(), 3 * image.height * image.width
        is_text = image.tile[0].codec_name == "ppm_plain"
        values = (
            np.array(content.split(), int)
            if is_text
            else np.frombuffer(content, ">u2", sample_count)
        )
        return values.reshape(image.height, image.width, 3)
    import imagecodecs

    if image.format == "PNG":
        return imagecodecs.png_decode(path.read_bytes())
    samples = imagecodecs.tiff_decode(path.read_bytes())
    is_planar = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    return (np.moveaxis(samples, 0, -1) if is_planar else samples)[..., : len(image.getbands())]
