"""The output of `migan interpolate`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.data import load_for_spec
from migan_keras.models import inference, interpolation
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.outputs import writers
from migan_keras.outputs.writers import IMAGE_SUFFIXES, MAX_GRID_IMAGE_COUNT
from migan_keras.utils import plotting
from migan_keras.utils.errors import InputError
from migan_keras.utils.files import PathLike


def _draw_endpoints(
    model: GAN | ALI, steps: int, seed: int | None, labels: Any, truncation: float
) -> list[np.ndarray]:
    inference.validate_truncation(truncation)
    z = truncation * inference.create_random_generator(seed).standard_normal((2, model.latent_dim))
    indices = interpolation.encode_path_labels(labels, steps, model.data_spec)
    if indices is not None and indices[0] != indices[-1]:
        z[1] = z[0]
    if interpolation.is_latent_shape(model, z[0].shape):
        return list(z)
    return list(model.generate(z, None if indices is None else indices[[0, -1]]))


def save_interpolation(
    model: GAN | ALI,
    out: PathLike,
    ends: Iterable[PathLike] = (),
    steps: int = 12,
    seed: int | None = None,
    labels: Any = None,
    overwrite: bool = False,
    *,
    truncation: float = 1.0,
) -> Path:
    """Writes an interpolation in latent space between two random samples or two image files.

    Args:
        model: A GAN or an ALI.
        out: An image file for one row of frames, or for a scatter plot of vectors; or a `.gif`
            file for a looping animation.
        ends: The two image files to interpolate between. If it is empty, the endpoints are random
            latents.
        steps: The number of frames, at most 4,096.
        seed: The seed of the random endpoints.
        labels: A conditional model's class, or a pair of classes to blend. Between two classes,
            both random endpoints are the same latent, so that only the class changes.
        overwrite: Whether an existing file at `out` may be replaced.
        truncation: Multiplies the random endpoints, as for `sample`.

    Returns:
        The path that was written.

    Example:

    >>> mk.outputs.save_interpolation(mk.from_preset("gaussians_ali"), "interpolation.png").name
    'interpolation.png'
    """
    spec, endpoint_paths = model.data_spec, list(ends)
    suffixes = (*IMAGE_SUFFIXES, ".gif") if spec.is_image else IMAGE_SUFFIXES
    path, suffix = writers.resolve_output(out, suffixes, overwrite)
    if len(endpoint_paths) not in (0, 2):
        raise InputError(
            f"Pass two images or none. Received: ends={[str(x) for x in endpoint_paths]}"
        )
    if steps > MAX_GRID_IMAGE_COUNT:
        raise InputError(f"steps must be at most {MAX_GRID_IMAGE_COUNT:,}. Received: steps={steps}")
    if endpoint_paths:
        if truncation != 1:
            raise InputError(
                "truncation applies to random endpoints. Remove it, or the images. "
                f"Received: {truncation=}"
            )
        unconditional_spec = spec.replace(class_names=())
        endpoints = [load_for_spec(x, unconditional_spec).examples[0] for x in endpoint_paths]
    else:
        endpoints = _draw_endpoints(model, steps, seed, labels, truncation)
    frames = spec.quantize(model.interpolate(endpoints[0], endpoints[1], steps, labels))
    if suffix == ".gif":
        images = [plotting.create_image_grid(frame[None]) for frame in (*frames, *frames[-2:0:-1])]
        writers.write_image(
            path, images[0], save_all=True, append_images=images[1:], duration=100, loop=0
        )
    elif spec.is_image:
        writers.write_image(path, plotting.create_image_grid(frames, steps))
    else:
        writers.write_image(path, plotting.plot_samples(frames))
    return path
