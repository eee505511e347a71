"""Renders samples as an image, which a notebook displays."""

from typing import Any

from PIL import Image

from migan_keras.data import load_data
from migan_keras.data.spec import measure_spec
from migan_keras.models.adversarial_model import AdversarialModel
from migan_keras.outputs.writers import MAX_GRID_IMAGE_COUNT
from migan_keras.utils.errors import InputError

_DEFAULT_SAMPLE_COUNT = 64
_DEFAULT_MAX_EXAMPLE_COUNT = 256


def show_samples(
    source: Any, count: int | None = None, columns: int | None = None, **options: Any
) -> Image.Image:
    """Renders a grid of images, line plots of the first 8 sequences, or a scatter plot of vectors.

    Args:
        source: A model to sample from; or examples, as any source that `load_data` accepts.
        count: The number of examples, at most 4,096. By default, 64 of a model's images, the first
            256 given images, or 4,096 vectors.
        columns: The number of images in a row. By default, the grid is square.
        **options: For a model: `seed`, `labels` and `truncation`, as for `sample`.

    Returns:
        A Pillow image. A notebook displays it if it is the last expression of a cell.

    Example:

    >>> mk.outputs.show_samples(np.zeros((6, 64, 64, 3), "uint8"), columns=3).size
    (196, 130)
    """
    for name, value in (("count", count), ("columns", columns)):
        if value is not None and not 1 <= value <= MAX_GRID_IMAGE_COUNT:
            raise InputError(
                f"{name} must be from 1 to {MAX_GRID_IMAGE_COUNT:,}. Received: {name}={value}"
            )
    if isinstance(source, AdversarialModel):
        spec = source.data_spec
        count = count or (_DEFAULT_SAMPLE_COUNT if spec.is_image else MAX_GRID_IMAGE_COUNT)
        examples = source.sample(count, **options)
    elif options:
        raise InputError(f"Only a model takes sampling options. Received: options={list(options)}")
    else:
        data = load_data(source)
        examples, spec = data.examples, measure_spec(data.examples).replace(table=data.table)
        count = count or (_DEFAULT_MAX_EXAMPLE_COUNT if spec.is_image else MAX_GRID_IMAGE_COUNT)
    return spec.plot_samples(examples[:count], columns=columns)
