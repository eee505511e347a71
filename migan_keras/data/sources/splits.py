"""Assigns the directories of an image source to the train, validation and test splits."""

import collections
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from migan_keras.data.sources.scanning import Directory, SkippedFile
from migan_keras.utils.errors import create_unknown_name_error

Parts = tuple[str, ...]

STANDARD_SPLITS = ("train", "validation", "test")
_GENERIC_WORD = r"sets?|data|dataset|split|images?|imgs?|photos|files|dir|folder|\d+"
_SPLIT_WORD = re.compile(
    r"(?:(?P<train>train|training|trainval)"
    r"|(?P<validation>val|valid|validate|validation|dev|eval|evaluation)"
    rf"|(?P<test>test|tests|testing|holdout|heldout))(?:{_GENERIC_WORD})?"
)
# These are also class names ("valid" and "invalid"), so they need a train directory beside them.
_AMBIGUOUS_NAMES = ("valid", "validate", "dev", "eval", "evaluation")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")


class SplitDirectory(NamedTuple):
    """A directory and its role in the source's layout."""

    directory: Directory
    split: str | None  # `None` if it is outside the splits.
    split_root: Parts  # The ancestor that names the split, or () if none does.
    class_path: Parts  # `directory.parts` without the names of splits.


class _SplitName(NamedTuple):
    split: str
    qualifiers: Parts  # The other words: ("seg",) in seg_train, ("A",) in trainA.


def _parse_split_name(name: str) -> _SplitName | None:
    words = [word for word in _WORD.findall(name) if not re.fullmatch(_GENERIC_WORD, word.lower())]
    for index, word in enumerate(words):
        if match := _SPLIT_WORD.fullmatch(word.lower()):
            return _SplitName(str(match.lastgroup), (*words[:index], *words[index + 1 :]))
    return None


def find_common_prefix(paths: Iterable[Parts]) -> Parts:
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in levels)


class _DirectoryTree:
    """The image counts of a source's directories."""

    def __init__(self, directories: list[Directory]) -> None:
        self.direct_counts = {entry.parts: len(entry.file_names) for entry in directories}
        self.total_counts = collections.Counter[Parts]()
        self.children = collections.defaultdict[Parts, list[str]](list)
        for parts, count in self.direct_counts.items():
            for depth in range(len(parts) + 1):
                self.total_counts[parts[:depth]] += count
            if parts:
                self.children[parts[:-1]].append(parts[-1])
        self.common_prefix = find_common_prefix(p for p, n in self.direct_counts.items() if n)

    def find_split_children(self, parent: Parts) -> dict[str, _SplitName]:
        """Returns the subdirectories of `parent` that are splits, not classes named "train"."""
        counts = {name: self.total_counts[*parent, name] for name in self.children[parent]}
        parsed = {name: result for name in counts if (result := _parse_split_name(name))}
        if not any(counts[name] for name in parsed):
            return {}
        training = {qualifiers for split, qualifiers in parsed.values() if split == "train"}
        held_out = {qualifiers for split, qualifiers in parsed.values() if split != "train"}
        are_most_splits = 2 * len(parsed) > sum(map(bool, counts.values()))
        if training & held_out or (training and held_out and are_most_splits):
            return parsed
        if parent != self.common_prefix[: len(parent)]:
            return {}
        unqualified = {
            name: split_name
            for name, split_name in parsed.items()
            if counts[name] and not split_name.qualifiers and name.lower() not in _AMBIGUOUS_NAMES
        }
        fraction = sum(counts[name] for name in unqualified) / self.total_counts[parent]
        unqualified_held_out = {
            name: parsed[name] for name in unqualified if parsed[name].split != "train"
        }
        if unqualified_held_out:
            return parsed if () in training else unqualified_held_out if fraction < 1 else {}
        has_classes = not any(self.direct_counts[*parent, name] for name in unqualified)
        is_training_split = not parent and (fraction == 1 or (has_classes and fraction > 0.5))
        return unqualified if is_training_split else {}


def _resolve_variants(siblings: dict[str, _SplitName]) -> dict[str, _SplitName]:
    """Makes train_masks beside train a separate split. Keeps qualifiers that are classes."""
    resolved = {}
    for name, (split, qualifiers) in siblings.items():
        is_variant = any(
            other.split == split and set(other.qualifiers) < set(qualifiers)
            for other in siblings.values()
        )
        resolved[name] = _SplitName(name.lower() if is_variant else split, qualifiers)
    if len({qualifiers for split, qualifiers in resolved.values() if split == "train"}) > 1:
        return resolved
    return {name: _SplitName(split_name.split, ()) for name, split_name in resolved.items()}


def assign_splits(directories: list[Directory]) -> list[SplitDirectory]:
    """Returns the directories that hold images, each with its split."""
    tree = _DirectoryTree(directories)
    groups = {parent: tree.find_split_children(parent) for parent in tree.children}
    # In a CLASS/SPLIT layout, a class may lack a split that its siblings have.
    by_grandparent = collections.defaultdict[Parts, dict[str, _SplitName]](dict)
    for parent in filter(None, groups):
        by_grandparent[parent[:-1]] |= groups[parent]
    for parent, group in groups.items():
        if parent and not group and parent[-1] not in groups[parent[:-1]]:
            known = by_grandparent[parent[:-1]]
            group |= {name: known[name] for name in tree.children[parent] if name in known}
    groups = {parent: _resolve_variants(group) for parent, group in groups.items()}
    # Beside an explicit train directory, nothing else is training data.
    exclusive_parents = {
        parent for parent, group in groups.items() if "train" in (s for s, _ in group.values())
    }
    exclusive_count = sum(tree.total_counts[parent] for parent in exclusive_parents)
    default_split = None if 2 * exclusive_count > tree.total_counts[()] else "train"

    def assign_split(directory: Directory) -> SplitDirectory:
        parts, split = directory.parts, default_split
        split_root: Parts = ()
        class_path: list[str] = []
        for depth, name in enumerate((*parts, "")):
            if split_name := groups.get(parts[:depth], {}).get(name):
                if not split_root or split == "train":
                    split, split_root = split_name.split, parts[: depth + 1]
                name = "_".join(split_name.qualifiers)
            elif parts[:depth] in exclusive_parents:
                return SplitDirectory(directory, None, (), ())
            class_path += [name] if name else []
        return SplitDirectory(directory, split, split_root, tuple(class_path))

    return [assign_split(directory) for directory in directories if directory.file_names]


def select_split(layout: list[SplitDirectory], split: str) -> list[SplitDirectory]:
    """Returns the members of `split`: any spelling of a standard split, or a directory name."""
    available = dict.fromkeys(["train", *(member.split for member in layout if member.split)])
    name = split.lower()
    if name not in available:
        members = [
            member
            for member in layout
            if member.split_root and member.split_root[-1].lower() == name
        ]
        if members:
            return members
        parsed = _parse_split_name(split)
        if not parsed or parsed.qualifiers or parsed.split not in available:
            raise create_unknown_name_error("split", split, available)
        name = parsed.split
    return [member for member in layout if member.split == name]


class FileList(NamedTuple):
    """The image files of one split."""

    root: Parts  # Relative to the source.
    names: list[str]  # Relative to `root`.
    class_paths: list[Parts]
    duplicates: list[SkippedFile]


def list_files(members: list[SplitDirectory]) -> FileList:
    """Returns the files of `members`. A directory that is linked twice is listed once."""
    roots = {member.split_root for member in members}
    result = FileList(roots.pop() if len(roots) == 1 else (), [], [], [])
    visited: dict[str, Directory] = {}
    for directory, _, _, class_path in members:
        if (first := visited.setdefault(directory.real_path, directory)) is directory:
            result.names.extend(directory.list_paths(len(result.root)))
            result.class_paths.extend([class_path] * len(directory.file_names))
        else:
            reason = f"already loaded from {'/'.join(first.parts)}/"
            result.duplicates.extend(SkippedFile(path, reason) for path in directory.list_paths())
    return result
