"""The outputs of `migan sample`, `encode`, `project` and `reconstruct`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.data import Dataset
from migan_keras.data.sources import class_labels
from migan_keras.models import inference, projection
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.outputs import sample_files, writers
from migan_keras.outputs.inputs import load_inputs
from migan_keras.outputs.writers import DIRECTORY_SUFFIX, IMAGE_SUFFIXES, MAX_GRID_IMAGE_COUNT
from migan_keras.utils import plotting
from migan_keras.utils.errors import InputError
from migan_keras.utils.files import PathLike

_MAX_SCATTER_POINT_COUNT = 5000


def _select_plotted_subset(data: Dataset, count: int) -> Dataset:
    if count < 1:
        raise InputError(f"count must be at least 1. Received: {count=}")
    is_image = len(data.examples.shape) == 4
    return data.sample_subset(
        min(count, MAX_GRID_IMAGE_COUNT) if is_image else _MAX_SCATTER_POINT_COUNT
    )


def _write_comparison(path: Path, model: GAN | ALI, data: Dataset, outputs: np.ndarray) -> None:
    spec = model.data_spec
    originals, reconstructions = map(
        spec.quantize, (spec.validate_examples(data.examples), outputs)
    )
    writers.write_image(path, plotting.plot_reconstructions(originals, reconstructions))


def _write_latents(path: Path, suffix: str, data: Dataset, latents: np.ndarray) -> None:
    names = data.get_example_names()
    if suffix == ".npz":
        writers.write_arrays(path, latents=latents, names=np.array(names))
    else:
        header = ["name", *(f"z{index}" for index in range(latents.shape[1]))]
        writers.write_csv(path, header, names, latents)


def _write_sample_table(
    path: Path, samples: np.ndarray, labels: np.ndarray | None, class_names: tuple[str, ...]
) -> None:
    header = ["row", *(f"x{column}" for column in range(samples.shape[1]))]
    rows: Iterable[Any] = samples
    if labels is not None:
        cells = list(map(writers.escape_cell, class_names))
        header.append("label")
        rows = ([*row, cells[label]] for row, label in zip(samples, labels, strict=True))
    writers.write_csv(path, header, map(str, range(len(samples))), rows)


def save_samples(
    model: GAN | ALI,
    out: PathLike,
    count: int = 64,
    seed: int | None = None,
    labels: Any = None,
    overwrite: bool = False,
    *,
    truncation: float = 1.0,
) -> Path:
    """Generates samples and writes them, with their classes if the model is conditional.

    Args:
        model: A GAN or an ALI.
        out: An image file for a grid, or for a scatter plot of vectors; an `.npz` file with the
            array `images`; a directory of PNG files, for images; or a `.csv` file, for vectors
            or a table.
        count: The number of samples. A grid holds at most 4,096.
        seed: The seed of the latents.
        labels: For a conditional model, one class for all samples or one for each.
        overwrite: Whether `out` may be replaced. In a directory, all previous samples are
            replaced and every other file is kept.
        truncation: Multiplies the latents, as for `sample`.

    Returns:
        The path that was written.

    Example:

    >>> mk.outputs.save_samples(mk.from_preset("gaussians_ali"), "points.csv", count=100).name
    'points.csv'
    """
    spec = model.data_spec
    array_suffixes = () if spec.table else (".npz",)
    other_suffixes = () if spec.is_sequence else (DIRECTORY_SUFFIX if spec.is_image else ".csv",)
    suffixes = (*IMAGE_SUFFIXES, *array_suffixes, *other_suffixes)
    path, suffix = writers.resolve_output(out, suffixes, overwrite)
    if spec.is_image and suffix in IMAGE_SUFFIXES and count > MAX_GRID_IMAGE_COUNT:
        raise InputError(
            f"An image grid holds at most {MAX_GRID_IMAGE_COUNT:,} samples. Write an .npz file or "
            f"a directory instead. Received: count={count}"
        )
    samples, labels = model.sample(count, seed, labels, truncation=truncation, return_labels=True)
    if suffix == DIRECTORY_SUFFIX:
        sample_files.write_sample_files(path, samples, labels, spec)
    elif suffix == ".npz" and labels is None:
        writers.write_arrays(path, images=samples)
    elif suffix == ".npz":
        has_names = not class_labels.are_indices(spec.class_names)
        labels = np.array(spec.class_names)[labels] if has_names else labels
        writers.write_arrays(path, images=samples, labels=labels)
    elif suffix == ".csv" and spec.table:
        writers.write_table(path, samples)
    elif suffix == ".csv":
        _write_sample_table(path, samples, labels, spec.class_names)
    else:
        writers.write_image(path, spec.plot_samples(samples))
    return path


def save_encodings(
    model: GAN | ALI,
    data: Any,
    out: PathLike,
    split: str = "train",
    overwrite: bool = False,
    *,
    labels: Any = None,
) -> Path:
    """Encodes examples and writes each latent with the example's file name or index.

    Args:
        model: An ALI, which uses its encoder, or a GAN, which uses `project`.
        data: Any source that `load_data` accepts. It is preprocessed as the training data was.
        out: A `.csv` file, or an `.npz` file with the arrays `latents` and `names`.
        split: The split of `data`.
        overwrite: Whether an existing file at `out` may be replaced.
        labels: For a conditional model, a class that replaces those of `data`.

    Returns:
        The path that was written.

    Example:

    >>> model = mk.from_preset("gaussians_ali")
    >>> path = mk.outputs.save_encodings(model, np.eye(2), "encodings.npz")
    >>> np.load(path)["names"].tolist()
    ['0', '1']
    """
    path, suffix = writers.resolve_output(out, (".npz", ".csv"), overwrite)
    data = load_inputs(model, data, split, labels)
    latents = inference.map_examples(model.infer_latents, data, None, model.data_spec)
    _write_latents(path, suffix, data, latents)
    return path


def save_projections(
    model: GAN | ALI,
    data: Any,
    out: PathLike,
    split: str = "train",
    count: int = 32,
    overwrite: bool = False,
    *,
    labels: Any = None,
    steps: int = projection.DEFAULT_STEPS,
    seed: int = 0,
) -> Path:
    """Finds each example's latent by gradient descent, and writes the latents or their images.

    Args:
        model: A GAN or an ALI.
        data: Any source that `load_data` accepts. It is preprocessed as the training data was.
        out: A `.csv` or `.npz` file, as for `save_encodings`; or an image file, as for
            `save_reconstructions`.
        split: The split of `data`.
        count: The number of examples in a grid.
        overwrite: Whether an existing file at `out` may be replaced.
        labels: For a conditional model, a class that replaces those of `data`.
        steps: The number of gradient steps.
        seed: The seed of a GAN's initial latents.

    Returns:
        The path that was written.

    Example:

    >>> model = mk.from_preset("gaussians_ali")
    >>> path = mk.outputs.save_projections(model, np.eye(2), "projections.npz", steps=10)
    >>> np.load(path)["latents"].shape
    (2, 2)
    """
    path, suffix = writers.resolve_output(out, (".npz", ".csv", *IMAGE_SUFFIXES), overwrite)
    data = load_inputs(model, data, split, labels)
    if suffix in IMAGE_SUFFIXES:
        data = _select_plotted_subset(data, count)
        latents = model.project(data, steps=steps, seed=seed)
        _write_comparison(path, model, data, model.generate(latents, data.get_label_names()))
    else:
        _write_latents(path, suffix, data, model.project(data, steps=steps, seed=seed))
    return path


def save_reconstructions(
    model: GAN | ALI,
    data: Any,
    out: PathLike,
    split: str = "train",
    count: int = 32,
    overwrite: bool = False,
    *,
    labels: Any = None,
) -> Path:
    """Reconstructs examples and writes the result.

    Args:
        model: An ALI, which uses its encoder, or a GAN, which uses `project`.
        data: Any source that `load_data` accepts. It is preprocessed as the training data was.
        out: An image file for a grid of examples above their reconstructions, or for a scatter
            plot of vectors; or an `.npz` file with the `images` and `names` of all examples.
            For a table, a `.csv` file.
        split: The split of `data`.
        count: The number of examples in a grid.
        overwrite: Whether an existing file at `out` may be replaced.
        labels: For a conditional model, a class that replaces those of `data`.

    Returns:
        The path that was written.

    Example:

    >>> model = mk.from_preset("gaussians_ali")
    >>> path = mk.outputs.save_reconstructions(model, np.eye(2), "reconstructions.npz")
    >>> np.load(path)["images"].shape
    (2, 2)
    """
    suffixes = (".csv",) if model.data_spec.table else (*IMAGE_SUFFIXES, ".npz")
    path, suffix = writers.resolve_output(out, suffixes, overwrite)
    data = load_inputs(model, data, split, labels)
    if suffix == ".csv":
        writers.write_table(path, model.reconstruct(data))
    elif suffix == ".npz":
        names = np.array(data.get_example_names())
        writers.write_arrays(path, images=model.reconstruct(data), names=names)
    else:
        data = _select_plotted_subset(data, count)
        _write_comparison(path, model, data, model.reconstruct(data))
    return path
