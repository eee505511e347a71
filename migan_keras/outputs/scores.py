"""The outputs of `migan score`."""

from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.data import Dataset
from migan_keras.models.ali import ALI
from migan_keras.models.gan import GAN
from migan_keras.outputs import writers
from migan_keras.outputs.inputs import load_inputs
from migan_keras.outputs.writers import IMAGE_SUFFIXES
from migan_keras.utils import files, plotting
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError
from migan_keras.utils.files import PathLike


def save_scores(
    model: GAN | ALI,
    data: Any,
    out: PathLike,
    split: str = "train",
    overwrite: bool = False,
    *,
    labels: Any = None,
    normal: Any = None,
    false_positive_rate: float | None = None,
    maps: PathLike | None = None,
) -> list[tuple[str, float]]:
    """Writes the anomaly score of each example, in descending order.

    Args:
        model: A GAN or an ALI.
        data: Any source that `load_data` accepts. It is preprocessed as the training data was.
        out: A `.csv` file. For images, a `.png` file of the same name shows the 64 with the
            highest scores.
        split: The split of `data`.
        overwrite: Whether existing files may be replaced.
        labels: For a conditional model, a class that replaces those of `data` and `normal`.
        normal: A source of held-out normal examples, on which `model` is first calibrated.
        false_positive_rate: If set, the column `anomalous` is 1 for a score above
            `model.anomaly_threshold(false_positive_rate)`, and otherwise 0.
        maps: An `.npz` file for the `maps` and `names` of all examples; or an image file, which
            shows the 32 images with the highest scores above their `anomaly_map`.

    Returns:
        The file name or index, and the score, of each example, in descending order of score.

    Example:

    >>> model = mk.from_preset("gaussians_ali")
    >>> scores = mk.outputs.save_scores(model, np.array([[0.0, 0.0], [9.0, 9.0]]), "anomalies.csv")
    >>> [name for name, score in scores]
    ['1', '0']
    """
    spec, (path, _) = model.data_spec, writers.resolve_output(out, (".csv",), overwrite)
    grid_path = maps_path = None
    if spec.is_image:
        grid_path = files.validate_overwrite(path.with_suffix(".png"), overwrite)
    if maps is not None:
        suffixes = (".npz", *IMAGE_SUFFIXES) if spec.is_image else (".npz",)
        maps_path, _ = writers.resolve_output(maps, suffixes, overwrite)
        if grid_path and maps_path.resolve() == grid_path.resolve():
            raise InputError(f"maps must differ from {grid_path}. Received: maps={str(maps)!r}")
    data = load_inputs(model, data, split, labels)
    if normal is not None:
        model.calibrate_anomalies(load_inputs(model, normal, "train", labels))
    threshold = None
    if false_positive_rate is not None:
        threshold = model.anomaly_threshold(false_positive_rate)
    scores, names = model.anomaly_score(data), data.get_example_names()
    order = np.argsort(-scores, kind="stable")
    sorted_names, columns = [names[index] for index in order], {"score": scores[order]}
    if threshold is not None:
        columns["anomalous"] = (scores[order] > threshold).astype(int)
        log_message(
            f"{columns['anomalous'].sum():,} of {len(scores):,} examples score above "
            f"{threshold:.4f}, the threshold for a false-positive rate of {false_positive_rate:g}."
        )
    writers.write_csv(path, ["name", *columns], sorted_names, zip(*columns.values(), strict=True))
    if grid_path:
        images = spec.quantize(spec.validate_examples(data.examples[order[:64]]))
        writers.write_image(grid_path, plotting.create_image_grid(images, 8))
    if maps_path and maps_path.suffix.lower() == ".npz":
        writers.write_arrays(maps_path, maps=model.anomaly_map(data), names=np.array(names))
    elif maps_path:
        _write_map_grid(maps_path, model, data.select_subset(order[:32]))
    written_paths = [str(x) for x in (path, grid_path, maps_path) if x]
    log_message(f"Wrote {', '.join(written_paths)}")
    return list(zip(sorted_names, scores[order].tolist(), strict=True))


def _write_map_grid(path: Path, model: GAN | ALI, data: Dataset) -> None:
    """Writes each image above its map. All maps share one colour scale."""
    from matplotlib import colormaps

    spec, errors = model.data_spec, model.anomaly_map(data)
    images = spec.quantize(spec.validate_examples(data.examples[:]))
    colors = colormaps["inferno"](errors / (errors.max() or 1), bytes=True)[..., :3]
    images = np.array([np.array(plotting.convert_to_pil_image(x).convert("RGB")) for x in images])
    writers.write_image(path, plotting.create_comparison_grid(images, colors))
