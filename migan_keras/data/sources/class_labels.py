"""The correspondence between the class names of a source and those of a model."""

import collections
import re
from collections.abc import Sequence


def are_indices(class_names: Sequence[str]) -> bool:
    """Whether `class_names` is "0", "1", ..., the default names of integer labels."""
    return all(name == str(index) for index, name in enumerate(class_names))


def make_names_unique(class_names: Sequence[str]) -> tuple[str, ...]:
    """Appends the index to each repeated name, since labels are matched by name."""
    counts = collections.Counter(class_names)
    return tuple(
        name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(class_names)
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def translate_class_names(
    source_names: tuple[str, ...], model_names: tuple[str, ...], used_count: int
) -> tuple[str, ...]:
    """Returns the model's name for each class of a source that defines its own class indices.

    Names are matched by spelling, ignoring case and punctuation. Failing that they are matched by
    index, unless a name that both have contradicts it; then `source_names` is returned.

    Args:
        source_names: The source's class names, by index.
        model_names: The model's class names, by index.
        used_count: One more than the largest label in the data.
    """
    by_index = model_names if used_count <= len(model_names) else source_names
    if are_indices(model_names):
        return by_index
    if set(source_names) <= set(model_names):
        return source_names
    model_indices = {_normalize_name(name): index for index, name in enumerate(model_names)}
    matches = {
        index: model_indices[key]
        for index, key in enumerate(map(_normalize_name, source_names))
        if key in model_indices
    }
    if len(set(matches.values())) == len(source_names):
        return tuple(model_names[index] for index in matches.values())
    is_consistent = all(index == model_index for index, model_index in matches.items())
    return by_index if is_consistent else source_names
