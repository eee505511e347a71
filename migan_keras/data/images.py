"""Decodes and resizes images."""

import struct
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from migan_keras.data import bit_depths, value_ranges
from migan_keras.utils.errors import InputError
from migan_keras.utils.plotting import composite_over_white, convert_to_pil_image

DEFAULT_IMAGE_SIZE = 64
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
# What the decoders raise for corrupted pixel data or metadata, or an image over the size limit.
DECODING_ERRORS = (
    OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, RuntimeError,
    struct.error, Image.DecompressionBombError,
)  # fmt: skip

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SIGNATURE_BYTES = 16
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns at half of its pixel limit, which phone cameras exceed.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These warnings concern only metadata, and do not name the file.
warnings.filterwarnings("ignore", "(Possibly c|C)orrupt EXIF|Truncated File Read", module="PIL")


class ResizeOptions(NamedTuple):
    """The preprocessing stored in a data spec. Fields that are `None` are inferred."""

    size: tuple[int, int] | None = None  # height, width
    channels: int | None = None
    crop: float = 1.0
    bit_depth: int | None = None  # The minimum for 16-bit samples.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an image, or `()` unless both its size and its channels are set."""
        return (*self.size, self.channels) if self.size and self.channels else ()


def has_image_header(path: str) -> bool:
    """Whether the file starts like an image in one of `FORMATS`."""
    Image.init()
    try:
        with open(path, "rb", buffering=0) as file:
            signature = file.read(_SIGNATURE_BYTES)
        predicates = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN)
        if not any(accept and accept(signature) for accept in predicates):
            return False
        # The signatures of BMP and PPM are two letters, which a text file may start with.
        if signature.startswith((b"B", b"P")):
            Image.open(path, formats=FORMATS).close()
    except DECODING_ERRORS:
        return False
    return True


def _get_orientation(image: Image.Image) -> Any:
    """Returns the EXIF orientation, or `None` if it is absent or cannot be parsed."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except DECODING_ERRORS:
        return None


def read_upright_size(path: Path) -> tuple[int, int]:
    """Returns an image file's height and width, after its EXIF orientation is applied."""
    with Image.open(path, formats=FORMATS) as image:
        is_transposed = image.format != "TIFF" and _get_orientation(image) in (5, 6, 7, 8)
        return image.size if is_transposed else image.size[::-1]


def read_image(
    path: Path, size: tuple[int, int], channels: int, crop: float, min_bit_depth: int = 0
) -> tuple[np.ndarray, int]:
    """Returns a file's pixels, and the bit depth that its 16-bit samples require, or else 0.

    16-bit samples are scaled with the larger of that depth and `min_bit_depth`.
    """
    with Image.open(path, formats=FORMATS) as file_image:
        # JPEG decodes several times faster at a reduced size.
        file_image.draft(None, (round(4 * max(size) / crop),) * 2)
        image, bit_depth = _decode_to_uint8(path, file_image, min_bit_depth)
        # ImageOps.exif_transpose also rewrites the EXIF block, which fails on any mistyped tag.
        if (transposition := _TRANSPOSITIONS.get(_get_orientation(file_image))) is not None:
            image = image.transpose(transposition)
        return resize_image(image, size, channels, crop), bit_depth


def _decode_to_uint8(path: Path, image: Image.Image, min_bit_depth: int) -> tuple[Image.Image, int]:
    if image.mode == "F" or bit_depths.has_declared_range(image):
        values = np.asarray(image) / (1.0 if image.mode == "F" else 65535.0)
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError(
                "its float pixels are outside 0..1; pass physical units in an .npy file"
            )
        return Image.fromarray(np.rint(values * 255).astype(np.uint8)), 0
    if image.mode.startswith("I"):
        samples = np.asarray(image)[..., None]
    elif bit_depths.has_truncated_samples(image):
        samples = bit_depths.read_color_samples(path, image)
    else:
        image.load()
        return image, 0
    bit_depth = bit_depths.infer_bit_depth(samples)
    pixels = bit_depths.scale_to_uint8(samples, max(bit_depth, min_bit_depth))
    return convert_to_pil_image(pixels), bit_depth


def _fit_image(image: Image.Image, size: tuple[int, int], crop: float) -> Image.Image:
    return ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS, bleed=(1 - crop) / 2)


def resize_image(
    image: Image.Image, size: tuple[int, int], channels: int, crop: float
) -> np.ndarray:
    """Resizes with antialiasing and center-crops. Without alpha output, composites over white."""
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels in (1, 3):
            image = composite_over_white(image)
    image = _fit_image(image.convert(_MODES[channels]), size, crop)
    return np.asarray(image).reshape(*size, channels)


def _resize_channels(pixels: np.ndarray, size: tuple[int, int], crop: float) -> np.ndarray:
    """Resizes each channel of an image separately, in floating point and without overshoot."""
    channels = []
    for values in np.moveaxis(pixels, 2, 0):
        image = _fit_image(Image.fromarray(values.astype(np.float32)), size, crop)
        channels.append(np.asarray(image).clip(values.min(), values.max()))
    result = np.stack(channels, axis=2)
    return np.rint(result) if pixels.dtype == np.uint8 else result


def conform_images(images: np.ndarray, options: ResizeOptions) -> np.ndarray:
    """Resizes N x H x W x C `images`. Returns them unchanged if they match `options`.

    Floats keep their units, unless the number of channels changes, which only that of pixels can.
    """
    size, channels = options.size or images.shape[1:3], options.channels or images.shape[3]
    if images.shape[1:] == (*size, channels):
        return images
    if channels != images.shape[3]:
        if not {channels, images.shape[3]} <= _MODES.keys() or value_ranges.has_physical_units(
            images
        ):
            raise InputError(
                f"Expected images with {channels} channel(s). Only pixels with 1 to 4 channels can "
                f"be converted. Received: shape={images.shape}"
            )
        if images.dtype != np.uint8:
            images = value_ranges.convert_to_uint8(images, value_ranges.measure_range(images))
    crop = 1.0 if images.shape[1:3] == size else options.crop
    is_picture = images.dtype == np.uint8 and channels in _MODES
    result = np.empty((len(images), *size, channels), images.dtype)
    for index, pixels in enumerate(images):
        if is_picture:
            result[index] = resize_image(convert_to_pil_image(pixels), size, channels, crop)
        else:
            result[index] = _resize_channels(pixels, size, crop)
    return result
