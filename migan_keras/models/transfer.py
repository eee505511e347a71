"""Copies weights between models whose networks differ, for fine-tuning."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np

from migan_keras.models import distillation, preset_format
from migan_keras.models.adversarial_model import AdversarialModel
from migan_keras.models.weight_layouts import Axis, LayerLayout, Segment, describe_layers
from migan_keras.utils.errors import InputError

# Two layers are unrelated if their common channels are a smaller fraction of their kernels.
_MIN_CHANNEL_OVERLAP = 0.05
DISTILLATION_STEPS = 200

Values = dict[int, np.ndarray]  # The source's weights, by the `id` of their variables.


class _AxisMap(NamedTuple):
    """For each index of a target axis, the source's index (-1 for none) and a factor."""

    indices: np.ndarray
    factors: np.ndarray


def _resample_indices(source_size: int, target_size: int) -> np.ndarray:
    """Returns the nearest source index for each target index."""
    return (2 * np.arange(target_size) + 1) * source_size // (2 * target_size)


def _map_segment(source: Segment, target: Segment, class_indices: np.ndarray) -> _AxisMap:
    """Maps classes by name, colours and positions by resampling, and channels by index."""
    indices, factor = np.arange(target.channels), 1.0
    if target.kind == "classes" and len(class_indices) == target.channels:
        indices = class_indices
    elif target.kind == "colours":
        indices = _resample_indices(source.channels, target.channels)
        factor = source.channels / target.channels
    indices = np.where(indices < source.channels, indices, -1)
    if target.grid:
        rows, columns = map(_resample_indices, source.grid, target.grid)
        offsets = (rows[:, None] * source.grid[1] + columns).reshape(-1, 1) * source.channels
        indices = np.where(indices < 0, -1, offsets + indices).ravel()
        factor *= math.prod(source.grid) / math.prod(target.grid)
    return _AxisMap(indices, np.full(target.size, factor))


def _pair_segments(source: Axis, target: Axis) -> list[int | None]:
    """Returns, for each segment of `target`, the index of the next such segment of `source`."""
    keys: list[Any] = [(segment.kind, len(segment.grid)) for segment in source.segments]
    pairs: list[int | None] = []
    for segment in target.segments:
        key = (segment.kind, len(segment.grid))
        pairs.append(index := keys.index(key) if key in keys else None)
        if index is not None:
            keys[index] = None
    return pairs


def _map_axis(source: Axis, target: Axis, class_indices: np.ndarray) -> _AxisMap:
    offsets = np.cumsum([0, *(segment.size for segment in source.segments)])
    parts = []
    for segment, index in zip(target.segments, _pair_segments(source, target), strict=True):
        if index is None:
            parts.append((np.full(segment.size, -1), np.ones(segment.size)))
        else:
            indices, factors = _map_segment(source.segments[index], segment, class_indices)
            parts.append((np.where(indices < 0, -1, indices + offsets[index]), factors))
    indices, factors = map(np.concatenate, zip(*parts, strict=True))
    # The factors keep a sum over resampled inputs at its magnitude.
    return _AxisMap(indices, factors if target.is_input else np.ones_like(factors))


def _compute_channel_overlap(source: Axis, target: Axis) -> float:
    """Returns 1 if the corresponding segments have equal channel counts, and 0 if there is none."""
    ratios = []
    for segment, index in zip(target.segments, _pair_segments(source, target), strict=True):
        if index is not None:
            low, high = sorted((source.segments[index].channels, segment.channels))
            ratios.append(1.0 if segment.kind in ("classes", "colours") else low / high)
    return min(ratios, default=0.0)


def _score_layers(source: LayerLayout, target: LayerLayout) -> float:
    """Returns about the number of values that fit, discounted for differences; 0 if none does."""
    name, (weight, axes) = next(iter(target.weights.items()))
    if type(source.layer) is not type(target.layer) or name not in source.weights:
        return 0.0
    source_weight, source_axes = source.weights[name]
    if len(source_axes) != len(axes) or source_weight.shape[:-2] != weight.shape[:-2]:
        return 0.0
    overlap = math.prod(map(_compute_channel_overlap, source_axes, axes))
    octaves = abs(math.log2(source.side / target.side))
    # A slice of a layer is useful only at the resolution that the layer was trained for.
    if overlap < _MIN_CHANNEL_OVERLAP or (overlap < 1 and octaves >= 1):
        return 0.0
    size = min(math.prod(source_weight.shape), math.prod(weight.shape))
    return size * overlap / (1 + octaves)


def _align_layers(sources: list[LayerLayout], targets: list[LayerLayout]) -> dict[int, int]:
    """Returns source indices by target index: the order-preserving pairs of highest total score."""
    scores = np.array([[_score_layers(source, target) for target in targets] for source in sources])
    totals = np.zeros((len(sources) + 1, len(targets) + 1))
    for row, column in reversed(list(np.ndindex(len(sources), len(targets)))):
        paired_total = scores[row, column] + totals[row + 1, column + 1]
        totals[row, column] = max(paired_total, totals[row + 1, column], totals[row, column + 1])
    pairs, row, column = {}, 0, 0
    while row < len(sources) and column < len(targets):
        score = scores[row, column]
        # A tie goes to the earliest pair, such as the marginal head of a joint discriminator.
        if score and totals[row, column] == score + totals[row + 1, column + 1]:
            pairs[column] = row
            row, column = row + 1, column + 1
        elif totals[row, column] == totals[row, column + 1]:
            column += 1
        else:
            row += 1
    return pairs


def _get_spectral_gain(layout: LayerLayout) -> float | None:
    return getattr(layout.layer, "spectral_gain", None)


def _copy_layer(
    source: LayerLayout, target: LayerLayout, values: Values, class_indices: np.ndarray
) -> int:
    """Copies the common part of each weight, and returns the number of values assigned from it."""
    copied_count = 0
    for name, (weight, axes) in target.weights.items():
        source_weight, source_axes = source.weights.get(name, (None, ()))
        if source_weight is None or len(source_axes) != len(axes):
            continue
        value = values[id(source_weight)]
        is_copied, is_new_input = np.array(True), np.array(False)
        if value.shape[:-2] != tuple(weight.shape[:-2]):
            continue
        gain = _get_spectral_gain(source)
        if name == "kernel" and gain and not _get_spectral_gain(target):
            value = value * gain / np.linalg.norm(value.reshape(-1, value.shape[-1]), 2)
        for index in range(-len(axes), 0):
            indices, factors = _map_axis(source_axes[index], axes[index], class_indices)
            shape = (-1,) + (1,) * (-index - 1)
            value = np.take(value, indices, index) * factors.reshape(shape)
            is_copied = is_copied & (indices >= 0).reshape(shape)
            if axes[index].is_input and axes[index].segments[0].kind != "classes":
                is_new_input = (indices < 0).reshape(shape)
        # A new input has no effect until it is trained. A new output keeps its random values.
        value = np.where(is_copied, value, np.where(is_new_input, 0, weight.numpy()))
        weight.assign(value.astype(weight.dtype))
        copied_count += int(np.broadcast_to(is_copied, value.shape).sum())
    return copied_count


def _disable_new_branch(layout: LayerLayout) -> None:
    """Zeroes a new layer that adds to, or modulates by label, the copied layers' activations."""
    kernel, axes = layout.weights.get("kernel", (None, ()))
    if kernel is None or _get_spectral_gain(layout):  # A zero kernel cannot be normalized.
        return
    input_kinds = {segment.kind for axis in axes if axis.is_input for segment in axis.segments}
    if layout.is_summand or input_kinds == {"embedding"}:
        for weight in layout.layer.weights if layout.is_summand else [kernel]:
            weight.assign(np.zeros(weight.shape, weight.dtype))


def _copy_network(
    source: keras.Model, target: keras.Model, values: Values, class_indices: np.ndarray
) -> list[tuple[LayerLayout, int]]:
    """Copies the layers that correspond. Returns each layer of `target` with its copied count."""
    sources, targets = describe_layers(source), describe_layers(target)
    pairs, copied_counts = _align_layers(sources, targets), []
    for index, layout in enumerate(targets):
        count = 0
        if index in pairs:
            count = _copy_layer(sources[pairs[index]], layout, values, class_indices)
        elif pairs:
            _disable_new_branch(layout)
        copied_counts.append((layout, count))
    return copied_counts


def _needs_fitting(layout: LayerLayout, copied_count: int) -> bool:
    """Returns whether a layer lacks values, other than those for new labels."""
    axes = (axis for _, axes in layout.weights.values() for axis in axes)
    has_labels = any(segment.kind == "embedding" for axis in axes for segment in axis.segments)
    return copied_count < layout.layer.count_params() and not (copied_count and has_labels)


def _is_resized(source: AdversarialModel, target: AdversarialModel) -> bool:
    """Returns whether the models map the same latents to images of different sizes."""
    specs = source.data_spec, target.data_spec
    has_images = all(spec.is_image for spec in specs) and source.latent_dim == target.latent_dim
    return has_images and specs[0].shape[:2] != specs[1].shape[:2]


def _get_networks_by_name(model: AdversarialModel) -> dict[str, keras.Model]:
    names = (*model.generator_network_names, "discriminator", "marginal discriminator")
    return dict(zip(names, model.get_networks(), strict=False))


def _list_shapes(network: keras.Model) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in network.weights]


def copy_weights(
    source: AdversarialModel, target: AdversarialModel, distillation_steps: int = DISTILLATION_STEPS
) -> dict[str, float]:
    """Initializes an untrained model with every weight of another model that fits it.

    Layers are matched by their order, type, shape and resolution, and classes by name. Where two
    layers differ in size, their common slice is copied, and the weights of new inputs are zero. An
    encoder that `source` lacks is initialized from its discriminator.

    Args:
        source: A `GAN` or `ALI`. Its EMA weights and its discriminator are read.
        target: A `GAN` or `ALI` at step 0, which is modified.
        distillation_steps: If the image size differs, the generator's new layers are trained for
            this many steps to output the resized samples of `source`. 0 leaves them random.

    Returns:
        For each network of `target`, by name, the fraction of its values that were copied.

    Example:

    >>> from migan_keras.models.transfer import copy_weights
    >>> model = mk.from_recipe("gaussians_ali", classes=["left", "right"])
    >>> list(copy_weights(mk.from_preset("gaussians_ali"), model))
    ['generator', 'encoder', 'discriminator']
    """
    for name, model in (("source", source), ("target", target)):
        if not isinstance(model, AdversarialModel):
            raise InputError(
                f"{name} must be a GAN or an ALI. Load a saved one with mk.from_preset. "
                f"Received: {name}={model!r}"
            )
    if target.step:
        raise InputError(
            "target is already trained, so its EMA and optimizers would not match the copied "
            f"weights. Pass a new model. Received: target.step={target.step}"
        )
    if distillation_steps < 0:
        raise InputError(
            f"distillation_steps must not be negative. Received: {distillation_steps=}"
        )
    weights = [weight for network in source.get_networks() for weight in network.weights]
    values = dict(zip(map(id, weights), preset_format.get_preset_weights(source), strict=True))
    source_spec, spec = source.data_spec, target.data_spec
    indices_by_class = {name: index for index, name in enumerate(source_spec.class_names)}
    class_indices = np.array([indices_by_class.get(name, -1) for name in spec.class_names], int)

    source_networks, fractions = _get_networks_by_name(source), {}
    has_same_classes = source_spec.class_names == spec.class_names
    for name, network in _get_networks_by_name(target).items():
        source_network = source_networks.get(name, source.discriminator)
        if has_same_classes and _list_shapes(source_network) == _list_shapes(network):
            network.set_weights([values[id(weight)] for weight in source_network.weights])
            fractions[name] = 1.0
            continue
        counts = _copy_network(source_network, network, values, class_indices)
        fractions[name] = sum(count for _, count in counts) / max(1, network.count_params())
        new_layers = [layout.layer for layout, count in counts if _needs_fitting(layout, count)]
        is_resized = name == "generator" and _is_resized(source, target)
        if is_resized and distillation_steps and 0 < len(new_layers) < len(counts):
            distillation.distill_generator(
                source, target, new_layers, class_indices, distillation_steps
            )
    if source_spec.shape == spec.shape:  # The weights depend on the scale of each column.
        deviation = source_spec.standard_deviation
        target.set_data_spec(spec.replace(mean=source_spec.mean, standard_deviation=deviation))
    return fractions
