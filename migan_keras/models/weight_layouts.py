"""Derives from a network's graph what each axis of each weight indexes."""

import collections
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import keras
from keras import layers

from migan_keras.networks.layers import Conv2DTranspose, UpsampleConv2D

Kind = Literal["features", "vector", "colours", "embedding", "classes"]


class Segment(NamedTuple):
    """Consecutive indices of an axis: `channels` values at each position of a flattened `grid`."""

    kind: Kind
    channels: int
    grid: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.grid) * self.channels


Segments = tuple[Segment, ...]


class Axis(NamedTuple):
    """One axis of a weight. `is_input` marks the axis that a kernel sums over."""

    segments: Segments
    is_input: bool = False


class LayerLayout(NamedTuple):
    """A layer with weights.

    Args:
        layer: The layer.
        weights: Each weight by name, with its last axes. Any others are a kernel's window.
        side: The longer side of the layer's output, or 1 for a vector.
        is_summand: Whether the output is used only as one term of a sum.
    """

    layer: Any
    weights: dict[str, tuple[Any, tuple[Axis, ...]]]
    side: int = 1
    is_summand: bool = False


def _list_inputs(operation: Any) -> list[Any]:
    return [] if isinstance(operation, layers.InputLayer) else keras.tree.flatten(operation.input)


def _has_kernel(operation: Any) -> bool:
    return any(len(weight.shape) > 1 for weight in getattr(operation, "weights", ()))


def _create_plain_segments(size: int) -> Segments:
    return (Segment("features", size),)


def _describe_weights(
    layer: Any, inputs: Segments = (), outputs: Segments = ()
) -> dict[str, tuple[Any, tuple[Axis, ...]]]:
    """Returns `LayerLayout.weights`, given the segments of the layer's input and output."""
    is_transposed = isinstance(layer, Conv2DTranspose | layers.Conv2DTranspose)
    is_transposed &= not isinstance(layer, UpsampleConv2D)  # It stores a convolution's kernel.
    kernel_axes = (Axis(inputs, is_input=True), Axis(outputs))
    candidates: list[tuple[Axis, ...]] = [kernel_axes[::-1]] if is_transposed else []
    candidates += [kernel_axes, kernel_axes[::-1], (Axis(outputs),)]
    weights = {}
    for index, weight in enumerate(layer.weights):
        shape = tuple(weight.shape[-2:])
        matches = (
            axes
            for axes in candidates
            if shape == tuple(sum(segment.size for segment in axis.segments) for axis in axes)
        )
        axes = next(matches, tuple(Axis(_create_plain_segments(size)) for size in shape))
        weights[f"{weight.name} {index}" if weight.name in weights else weight.name] = weight, axes
    return weights


class _Graph:
    """The operations of a functional model, with the segments of each tensor's last axis."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._producers = {
            id(tensor): operation
            for operation in network.operations
            for tensor in keras.tree.flatten(operation.output)
        }
        self._consumers = collections.defaultdict(list)
        for operation in network.operations:
            for tensor in _list_inputs(operation):
                self._consumers[id(tensor)].append(operation)
        self._segments: dict[int, Segments] = {}

    def _sort_operations(self) -> list[Any]:
        """Returns a depth-first order, in which, unlike in Keras's, a branch stays contiguous."""
        ordered: dict[int, Any] = {}
        roots = [self._producers.get(id(tensor)) for tensor in self._network.outputs]
        stack = [(root, False) for root in reversed([*roots, *self._network.operations])]
        while stack:
            operation, is_expanded = stack.pop()
            if is_expanded:
                ordered[id(operation)] = operation
            elif operation is not None and id(operation) not in ordered:
                stack.append((operation, True))
                for tensor in reversed(_list_inputs(operation)):
                    stack.append((self._producers.get(id(tensor)), False))
        return list(ordered.values())

    def _iterate_successors(self, tensor: Any) -> Iterator[Any]:
        """Yields the operations after `tensor`, until the graph forks or applies a kernel."""
        while len(consumers := self._consumers[id(tensor)]) == 1 and not _has_kernel(consumers[0]):
            yield consumers[0]
            tensor = consumers[0].output

    def _get_segments(self, tensor: Any) -> Segments:
        size = (getattr(tensor, "shape", ()) or (None,))[-1]
        return self._segments.get(id(tensor), _create_plain_segments(size or 0))

    def _infer_kernel_outputs(self, output: Any) -> Segments:
        successors = list(self._iterate_successors(output))
        last = successors[-1].output if successors else output
        is_image = any(last is tensor and tensor.ndim == 4 for tensor in self._network.outputs)
        kind: Kind = "colours" if is_image else "features"
        for operation in successors:
            if isinstance(operation, layers.Dot):
                return (Segment("classes", output.shape[-1]),)
            is_grid = isinstance(operation, layers.Reshape) and operation.output.ndim == 4
            if is_grid and output.ndim == 2:
                _, *grid, channels = operation.output.shape
                if math.prod(grid) > 1:
                    return (Segment(kind, channels, tuple(grid)),)
        is_colour = is_image and output.shape[-1] == last.shape[-1]
        return (Segment("colours" if is_colour else "features", output.shape[-1]),)

    def _infer_outputs(self, operation: Any, output: Any) -> Segments:
        inputs, size = _list_inputs(operation), output.shape[-1] or 0
        if not inputs:
            return (Segment("colours" if output.ndim == 4 else "vector", size),)
        if isinstance(operation, layers.Embedding):
            return (Segment("embedding", size),)
        if _has_kernel(operation):
            return self._infer_kernel_outputs(output)
        segments = self._get_segments(inputs[0])
        if isinstance(operation, layers.Concatenate):
            segments = tuple(segment for x in inputs for segment in self._get_segments(x))
        elif isinstance(operation, layers.Flatten) and inputs[0].ndim == 4:
            segments = (Segment(segments[0].kind, inputs[0].shape[3], inputs[0].shape[1:3]),)
        is_preserved = sum(segment.size for segment in segments) == size
        return segments if is_preserved else _create_plain_segments(size)

    def describe_layers(self) -> Iterator[LayerLayout]:
        for operation in self._sort_operations():
            output = keras.tree.flatten(operation.output)[0]
            outputs = self._infer_outputs(operation, output) if output.ndim else ()
            self._segments[id(output)] = outputs
            if not getattr(operation, "weights", None):
                continue
            inputs = self._get_segments(_list_inputs(operation)[0])
            if isinstance(operation, layers.Embedding):
                inputs = (Segment("classes", operation.input_dim),)
            yield LayerLayout(
                operation,
                _describe_weights(operation, inputs, outputs),
                max([1, *(side or 1 for side in output.shape[1:-1])]),
                isinstance(next(self._iterate_successors(output), None), layers.Add),
            )


def describe_layers(network: keras.Model) -> list[LayerLayout]:
    """Returns the layers of `network` that have weights, from its inputs to its outputs."""
    if hasattr(network, "operations"):
        return list(_Graph(network).describe_layers())
    return [LayerLayout(x, _describe_weights(x)) for x in network.layers if x.weights]
