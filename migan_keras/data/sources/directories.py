"""Loads a directory of image files, or one image file."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from migan_keras.data import bit_depths, images
from migan_keras.data.dataset import Dataset
from migan_keras.data.sources import directory_labels, scanning, splits
from migan_keras.data.sources.image_cache import CacheEntry, decode_files
from migan_keras.data.sources.scanning import Directory, SkippedFile
from migan_keras.data.sources.splits import FileList
from migan_keras.data.validation import LabelMode
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

_SIZE_SAMPLE_COUNT = 64


def _infer_image_size(root: Path, names: list[str]) -> tuple[int, int]:
    """Returns the images' median size, at most 64 px; a square if their aspect ratios differ."""
    sizes = []
    for index in np.random.default_rng(0).permutation(len(names)):
        try:
            sizes.append(images.read_upright_size(root / names[index]))
        except images.DECODING_ERRORS:
            continue
        if len(sizes) == _SIZE_SAMPLE_COUNT:
            break
    heights, widths = np.array(sizes or [(1, 1)]).T
    low, high = np.quantile(heights / widths, (0.1, 0.9))
    size = np.median(
        [heights, widths] if high < 1.1 * low else [np.minimum(heights, widths)] * 2, 1
    )
    height, width = np.rint(size * min(1, images.DEFAULT_IMAGE_SIZE / size.max())).clip(8)
    return int(height), int(width)


def _validate_readable_count(
    source: Path, readable_count: int, unreadable: list[SkippedFile], skipped: list[SkippedFile]
) -> None:
    if readable_count and len(unreadable) <= max(5, readable_count // 100):
        return
    listing = scanning.format_skipped_files(source, unreadable + skipped)
    if not unreadable:
        listing = listing and f" Skipped {len(skipped):,} path(s):{listing}"
        raise InputError(
            f"{source} contains no images to load. Formats: {', '.join(images.FORMATS)}.{listing}"
        )
    raise InputError(
        f"{len(unreadable):,} of the {len(unreadable) + readable_count:,} images in {source} "
        f"cannot be read. Convert them to PNG or JPEG, or remove them:{listing}"
    )


def _get_required_depths(file_list: FileList, entries: list[CacheEntry]) -> dict[str, int]:
    """Returns the bit depth that each 16-bit file requires, by its path in the source."""
    return {
        "/".join((*file_list.root, name)): entry.required_bit_depth
        for name, entry in zip(file_list.names, entries, strict=True)
        if entry.required_bit_depth
    }


def _select_bit_depth(source: Path, depths: dict[str, int], model_bit_depth: int | None) -> int:
    """Returns one bit depth for all 16-bit files, which preserves their relative brightness."""
    brightest = max(depths, key=depths.__getitem__)
    bit_depth = max(depths[brightest], model_bit_depth or 0)
    has_outlier = np.median(list(depths.values())) <= depths[brightest] - 4
    if bit_depth < bit_depths.MAX_BIT_DEPTH or has_outlier:
        log_message(
            f"Scaling the 16-bit files in {source} as {bit_depth}-bit, from 0..{2**bit_depth - 1}."
            + (f" Most are dark at that scale, which {brightest} requires." if has_outlier else "")
        )
    return bit_depth


def load_directory(
    path: Path,
    split: str,
    options: images.ResizeOptions,
    with_labels: LabelMode,
    model_names: Sequence[str] = (),
) -> Dataset:
    """Loads one split. `model_names` are the class names of the model that will use it, if any."""
    if path.is_dir():
        source, (directories, skipped) = path, scanning.scan_directory(path)
    else:
        source, directories, skipped = path.parent, [Directory((), "", [path.name])], []
    layout = splits.assign_splits(directories)
    if with_labels == "partial":
        layout = directory_labels.include_unlabelled_directories(layout)
    members = splits.select_split(layout, split)
    file_list = splits.list_files(members)
    skipped += file_list.duplicates
    other_counts = collections.Counter[str]()
    for member in layout:
        if member.split is None:
            skipped += [SkippedFile(p, "outside the splits") for p in member.directory.list_paths()]
        elif member.split not in (selected.split for selected in members[:1]):
            other_counts[member.split] += len(member.directory.file_names)
    if not file_list.names:
        _validate_readable_count(source.joinpath(split) if other_counts else source, 0, [], skipped)

    root = source.joinpath(*file_list.root)
    shape = (*(options.size or _infer_image_size(root, file_list.names)), options.channels or 3)
    examples, entries = decode_files(root, file_list.names, shape, options.crop)
    readable = [index for index, entry in enumerate(entries) if not entry.error]
    unreadable = [
        SkippedFile("/".join((*file_list.root, name)), entry.error)
        for name, entry in zip(file_list.names, entries, strict=True)
        if entry.error
    ]
    _validate_readable_count(source, len(readable), unreadable, skipped)

    if depths := _get_required_depths(file_list, entries):
        # Splits share one scale, unless a model or this split's own samples already fix it.
        if not options.bit_depth and max(depths.values()) < bit_depths.MAX_BIT_DEPTH:
            for name in other_counts.keys() & splits.STANDARD_SPLITS:
                other = splits.list_files(splits.select_split(layout, name))
                decoded = decode_files(
                    source.joinpath(*other.root), other.names, shape, options.crop
                )
                depths |= _get_required_depths(other, decoded[1])
        bit_depth = _select_bit_depth(source, depths, options.bit_depth)
        del examples  # Closes the pixel file, so that Windows can delete it.
        examples, entries = decode_files(root, file_list.names, shape, options.crop, bit_depth)
    channel_count = options.channels or (3 if any(entry.is_color for entry in entries) else 1)
    examples = examples.select_subset(np.array(readable), channel_count)
    file_list = file_list._replace(
        names=[file_list.names[index] for index in readable],
        class_paths=[file_list.class_paths[index] for index in readable],
    )

    label_array, class_names = (
        directory_labels.load_labels(
            source, layout, file_list, model_names, skipped, with_labels == "partial"
        )
        if with_labels
        else (None, ())
    )
    if other_counts:
        others = ", ".join(f"{name} ({count:,})" for name, count in other_counts.items())
        log_message(
            f"Loaded split {split!r} of {source}: {len(examples):,} images. Other splits: {others}."
        )
    scanning.report_skipped_files(source, unreadable + skipped)
    return Dataset(examples, label_array, class_names, file_list.names)
