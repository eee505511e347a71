"""The labels of a directory of images: from its `dataset.json`, or else its subdirectories."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from migan_keras.data.sources import class_labels, label_file, splits
from migan_keras.data.sources.scanning import SkippedFile
from migan_keras.data.sources.splits import FileList, Parts, SplitDirectory
from migan_keras.utils.errors import MissingLabelsError

_UNLABELLED_NAMES = {"unlabelled", "unlabeled"}


def _is_unlabelled_path(parts: Parts) -> bool:
    return not _UNLABELLED_NAMES.isdisjoint(map(str.lower, parts))


def include_unlabelled_directories(layout: list[SplitDirectory]) -> list[SplitDirectory]:
    """Adds an `unlabelled` directory that is beside the splits to the training split."""
    return [
        member._replace(split="train")
        if member.split is None and _is_unlabelled_path(member.directory.parts)
        else member
        for member in layout
    ]


def _find_class_depth(class_paths: set[Parts], known_names: Sequence[str] = ()) -> int:
    """Returns the index of the class name in each of `class_paths`.

    Directories that enclose every class, as `images` does in `images/cat` and `images/dog`, are
    not classes unless they are among `known_names`.
    """
    prefix = splits.find_common_prefix(class_paths)
    depth = len(prefix)
    child_names = {path[depth] for path in class_paths if len(path) > depth}
    known_depths = [index for index, name in enumerate(prefix) if name in known_names]
    if known_depths and not (len(child_names) > 1 and child_names <= set(known_names)):
        return known_depths[0]
    return depth if len(child_names) > 1 else max(depth - 1, 0)


def _read_label_file(
    source: Path, file_list: FileList, skipped: list[SkippedFile], allow_unlabelled: bool
) -> np.ndarray | None:
    """Returns the labels in the nearest `dataset.json` above all the files. Extends `skipped`."""
    paths = [(*file_list.root, *name.split("/")) for name in file_list.names]
    prefix = splits.find_common_prefix(path[:-1] for path in paths)
    for depth in range(len(prefix), -1, -1):
        label_path = source.joinpath(*prefix[:depth], label_file.FILE_NAME)
        if label_path.is_file() and (
            result := label_file.read_labels(
                label_path, ["/".join(p[depth:]) for p in paths], allow_unlabelled
            )
        ):
            reason = f"listed in {label_file.FILE_NAME}, but not found"
            skipped += [SkippedFile("/".join((*prefix[:depth], n)), reason) for n in result[1]]
            return result[0]
    return None


def _combine_labels(
    classes: list[str | None], file_labels: np.ndarray, model_names: Sequence[str]
) -> tuple[np.ndarray, Sequence[str]]:
    """Returns labels and class names, given both directory names and a label file's labels."""
    if set(file_labels.tolist()) <= {*model_names, ""} or -1 in file_labels.tolist():
        return file_labels, ()
    if not class_labels.are_indices(model_names) and set(classes) <= set(model_names):
        return np.array(classes), ()  # The model was trained on the directory names.
    pairs = sorted(set(zip(file_labels.tolist(), map(str, classes), strict=True)))
    indices, names = zip(*pairs, strict=True)
    is_one_to_one = indices == tuple(range(len(set(names)))) and len(names) > 1
    has_names = is_one_to_one and None not in classes and not any(map(str.isdecimal, names))
    return file_labels, names if has_names and not model_names else ()


def load_labels(
    source: Path,
    layout: list[SplitDirectory],
    file_list: FileList,
    model_names: Sequence[str],
    skipped: list[SkippedFile],
    allow_unlabelled: bool,
) -> tuple[np.ndarray, Sequence[str]]:
    """Returns the `labels` and `class_names` for a `Dataset` of `file_list`. Extends `skipped`."""

    def select_labelled_paths(paths: Iterable[Parts]) -> set[Parts]:
        return {p for p in set(paths) if not allow_unlabelled or (p and not _is_unlabelled_path(p))}

    # The training classes identify the class level in a split that has only one class.
    training_paths = select_labelled_paths(m.class_path for m in layout if m.split == "train")
    depth = _find_class_depth(training_paths, model_names)
    known_names = [*model_names, *(path[depth] for path in training_paths if len(path) > depth)]
    labelled_paths = select_labelled_paths(file_list.class_paths)
    depth = _find_class_depth(labelled_paths, known_names)
    classes = [
        path[depth] if len(path) > depth and path in labelled_paths else None
        for path in file_list.class_paths
    ]
    if (file_labels := _read_label_file(source, file_list, skipped, allow_unlabelled)) is not None:
        return _combine_labels(classes, file_labels, model_names)
    if None in classes and not (allow_unlabelled and any(classes)):
        path = source.joinpath(*file_list.root, file_list.names[classes.index(None)])
        raise MissingLabelsError(
            f"Classes come from subdirectories, but {path.name} is directly in {path.parent}. "
            "Move each image into a directory named after its class."
        )
    return np.array([name or "" for name in classes]), ()
