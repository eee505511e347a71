"""The form of a model's data, and its conversion to and from network units."""

import itertools
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops
from PIL.Image import Image

from migan_keras.data import validation, value_ranges
from migan_keras.data.tables import plots
from migan_keras.data.tables.schema import TableSchema
from migan_keras.data.value_ranges import PIXEL_RANGES, UINT8_RANGE, FloatRange
from migan_keras.utils import plotting
from migan_keras.utils.config import Config
from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

if TYPE_CHECKING:
    from migan_keras.data.summary import DataSummary

Tensor = Any

_MAX_STANDARD_SCORE = 10


def _round_to_float32(values: np.ndarray) -> list[float]:
    """Statistics are also kept in a float32 weight, and must be equal after loading it."""
    return values.astype(np.float32).tolist()


def is_multispectral(shape: tuple[int, ...]) -> bool:
    """Whether `shape` is that of an image with more channels than an image file has."""
    return len(shape) == 3 and shape[2] not in validation.CHANNELS


class DataSpec(Config):
    """The form of a model's data. It is saved with the model.

    Args:
        shape: The shape of one example: H x W x C for an image, T x C for a sequence, or D.
        float_range: The range of float images, if the model was first fitted on those: a pixel
            range, or else the minimum and the maximum in physical units.
        scale_channels: Whether the first `fit` on float images sets `channel_ranges`.
        channel_ranges: The minimum and the maximum of each channel, which replace `float_range`.
        standardize: Whether the first `fit` sets `mean` and `standard_deviation`.
        mean: Subtracted from each column of vectors, or each channel of sequences.
        standard_deviation: They are then divided by this. 0 marks a constant column.
        is_non_negative: For each column of standardized vectors, whether samples are clipped at 0.
        is_integer: For each such column, whether samples are rounded.
        crop: The fraction of an image file's largest centred window that is kept, on each side.
        class_names: A conditional model's classes.
        class_frequencies: How often each class occurred in the first `fit`.
        bit_depth: The depth that the first `fit`'s 16-bit image files were scaled with.
        network_range: The range of pixels in network units.
        table: The columns of a model of a table, whose examples are encoded rows.
    """

    shape: tuple[int, ...]
    float_range: tuple[float, float] | None = None
    scale_channels: bool = False
    channel_ranges: tuple[tuple[float, float], ...] | None = None
    standardize: bool = False
    mean: tuple[float, ...] | None = None
    standard_deviation: tuple[float, ...] | None = None
    is_non_negative: tuple[bool, ...] | None = None
    is_integer: tuple[bool, ...] | None = None
    crop: float = 1.0
    class_names: tuple[str, ...] = ()
    class_frequencies: tuple[float, ...] | None = None
    bit_depth: int | None = None
    network_range: tuple[float, float] = (-1.0, 1.0)
    table: TableSchema | None = None

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_sequence(self) -> bool:
        return len(self.shape) == 2

    @property
    def has_physical_units(self) -> bool:
        """Whether images have a measured range. Inputs of any dtype are then in those units."""
        return bool(self.channel_ranges) or self.float_range not in (None, *PIXEL_RANGES)

    def validate_shape(self, values: Any, argument_name: str) -> np.ndarray:
        """`values` as a regular array of this spec's shape, or an error."""
        if hasattr(values, "shape") and tuple(values.shape) in (self.shape, self.shape[:2]):
            raise InputError(
                f"{argument_name} is one example of shape {tuple(values.shape)}, not a batch. "
                "Add an axis with x[None], or batch a dataset with .batch(64)."
            )
        array = validation.validate_examples(values, argument_name, self.shape, self.is_sequence)
        if array.shape[1:] != self.shape:
            raise InputError(
                f"{argument_name} has shape {np.shape(values)}, but the model works on "
                f"N x {' x '.join(map(str, self.shape))}. Resize the data, or use mk.for_data to "
                "get networks that fit it."
            )
        return array.astype(np.float32, copy=False) if self.has_physical_units else array

    def infer_source_range(self, array: np.ndarray, argument_name: str) -> FloatRange | None:
        """The pixel range that `array` must be converted from; `None` if it is in this spec's."""
        if not self.is_image or array.dtype == np.uint8 or self.has_physical_units:
            return None
        own = self.float_range
        if own and value_ranges.is_within_range(array, own, value_ranges.OVERSHOOT_TOLERANCE):
            # One image may cover only part of its range. A large set that does is in another range.
            is_small_batch = len(array) < value_ranges.MIN_REPRESENTATIVE_COUNT and own[1] == 1
            bounds = value_ranges.find_pixel_range(array) or own
            is_narrower = PIXEL_RANGES.index(bounds) < PIXEL_RANGES.index(own)
            return bounds if is_narrower and not is_small_batch else None
        return value_ranges.infer_pixel_range(array, argument_name)

    def convert_range(self, array: np.ndarray, source_range: FloatRange | None) -> np.ndarray:
        """Converts pixels from a result of `infer_source_range` to this spec's own form."""
        if source_range is None or self.float_range is None:
            return value_ranges.convert_to_uint8(array, source_range)
        (source_low, source_high), (low, high) = source_range, self.float_range
        return (array - source_low) * ((high - low) / (source_high - source_low)) + low

    def validate_examples(self, values: Any, argument_name: str = "The data") -> np.ndarray:
        """`values` as a regular array of this spec's shape and range, or an error."""
        array = self.validate_shape(values, argument_name)
        return self.convert_range(array, self.infer_source_range(array, argument_name))

    def adapt_to_range(self, channel_extremes: np.ndarray) -> "DataSpec":
        """This spec for float images, given the 2 x C minima and maxima of their channels."""
        return self.replace(
            float_range=value_ranges.measure_range(channel_extremes),
            channel_ranges=channel_extremes.T.tolist() if self.scale_channels else None,
        )

    def adapt_to(self, summary: "DataSummary") -> "DataSpec":
        """This spec with the range, scale and class frequencies of the first training data."""
        spec = self
        changes: dict[str, Any] = {"bit_depth": summary.bit_depth or self.bit_depth}
        if self.is_image and summary.extremes.dtype != np.uint8:
            spec = self.adapt_to_range(summary.channel_extremes)
        elif self.is_image and summary.extremes.max() == 1:
            raise InputError("The images hold only 0 and 1 out of 255. Multiply them by 255.")
        elif self.standardize and not (self.is_image or self.table):
            changes |= self._fit_column_scale(summary)
            if not self.is_sequence:
                changes["is_non_negative"] = summary.is_non_negative.tolist()
                changes["is_integer"] = summary.is_integer.tolist()
        counts = summary.class_counts
        if not (summary.is_complete or counts.all()):
            log_message(
                f"The first {summary.example_count:,} examples lack the class "
                f"{self.class_names[counts.argmin()]!r}, so sample() will draw all classes "
                "equally often."
            )
            counts = np.ones_like(counts)
        if self.class_names:
            changes["class_frequencies"] = tuple(_round_to_float32(counts / counts.sum()))
        if not counts.all() and changes["class_frequencies"] != self.class_frequencies:
            log_message(
                f"{np.sum(counts == 0):,} of the {len(counts):,} classes have no training example, "
                f"such as {self.class_names[counts.argmin()]!r}. They will not be learnt."
            )
        return spec.replace(**changes)

    def _fit_column_scale(self, summary: "DataSummary") -> dict[str, Any]:
        mean, deviation = summary.columns.mean, np.sqrt(summary.columns.variance)
        if not summary.is_complete:  # A column may vary in the part that was not read.
            deviation = np.where(deviation > 0, deviation, 1.0)
        if self.mean and self.standard_deviation:
            # Trained networks depend on their scale, so it changes only where it cannot fit.
            unit = np.where(
                np.array(self.standard_deviation) > 0,
                self.standard_deviation,
                np.spacing(np.float32(mean)),
            )
            is_out_of_range = np.hypot(mean - self.mean, deviation) > _MAX_STANDARD_SCORE * np.abs(
                unit
            )
            if is_out_of_range.any():
                log_message(
                    f"Columns {np.flatnonzero(is_out_of_range).tolist()} lie over "
                    f"{_MAX_STANDARD_SCORE} standard deviations from the model's earlier data, and "
                    "are standardised anew."
                )
            mean = np.where(is_out_of_range, mean, self.mean)
            deviation = np.where(is_out_of_range, deviation, self.standard_deviation)
        return {"mean": _round_to_float32(mean), "standard_deviation": _round_to_float32(deviation)}

    def _get_statistic_sizes(self) -> dict[str, int]:
        column_count = 0 if self.is_image else self.shape[-1]
        sizes = {
            "float_range": 2,
            "mean": column_count,
            "standard_deviation": column_count,
            "class_frequencies": len(self.class_names),
            "bit_depth": 1,
        }
        if len(self.shape) == 1:
            sizes |= {"is_non_negative": column_count, "is_integer": column_count}
        return sizes | ({"channel_ranges": 2 * self.shape[-1]} if self.scale_channels else {})

    def encode_statistics(self) -> np.ndarray:
        """The fields that `fit` sets, as one vector. Each follows a flag for whether it is set."""
        values: list[float] = []
        for name, size in self._get_statistic_sizes().items():
            field = getattr(self, name)
            values += [0] * (1 + size) if field is None else [1, *np.ravel(field)]
        return np.array(values, np.float32)

    def decode_statistics(self, vector: np.ndarray) -> "DataSpec":
        """This spec with the fields from a result of `encode_statistics`."""
        values, fields = iter(vector.tolist()), {}
        for name, size in self._get_statistic_sizes().items():
            is_set, *field = itertools.islice(values, 1 + size)
            fields[name] = (field[0] if name == "bit_depth" else field) if is_set else None
        if ranges := fields.get("channel_ranges"):
            fields["channel_ranges"] = np.reshape(ranges, (-1, 2)).tolist()
        return self.replace(**fields)

    def _reject_ambiguous_label(self, label: Any) -> None:
        names = self.class_names
        is_index = isinstance(label, int) and 0 <= label < len(names)
        if is_index and str(label) in names and names[label] != str(label):
            raise InputError(
                f"labels={label} is ambiguous: it is the index of the class {names[label]!r} and "
                f"the name of another. Pass labels={names[label]!r} or labels='{label}'."
            )

    def encode_labels(self, labels: Any, count: int, allow_unlabelled: bool = False) -> np.ndarray:
        """`count` class indices, from indices or names: one for each example, or one for all.

        With `allow_unlabelled`, the index of an unlabelled example is -1.
        """
        if labels is None:
            raise InputError("This model is conditional: pass labels, one for each example.")
        if np.ndim(labels) == 0:
            self._reject_ambiguous_label(np.asarray(labels).item())
            labels = np.full(count, labels)
        labels = validation.validate_labels(labels, count, allow_unlabelled)
        if labels.dtype.kind == "U":
            return validation.index_class_names(labels, self.class_names)
        if labels.max() >= len(self.class_names):
            raise InputError(
                f"Label {labels.max()} is out of range: the model's classes are numbered 0 to "
                f"{len(self.class_names) - 1}. To select a class by name, pass a string."
            )
        return labels

    def decode_examples(self, examples: np.ndarray, labels: np.ndarray | None = None) -> Any:
        """Generated examples as users receive them: a `DataFrame` for a table, or unchanged."""
        return self.table.decode_rows(examples, labels) if self.table else examples

    def _get_bounds(self) -> Any:
        """The minimum and the maximum of images in this spec's own form, or of each channel."""
        if self.channel_ranges:
            return np.array(self.channel_ranges, np.float32).T
        return self.float_range or UINT8_RANGE

    def quantize(self, values: Any) -> np.ndarray:
        """Examples for display and feature extraction: images as uint8, and rows as vectors."""
        if self.table and not isinstance(values, np.ndarray):
            return self.table.encode_rows(values)
        if not self.is_image or values.dtype == np.uint8:
            return values
        bounds = self._get_bounds() if self.float_range else value_ranges.infer_pixel_range(values)
        pixels = value_ranges.convert_to_uint8(values, bounds)
        if self.has_physical_units and self.shape[2] in (2, 4):
            # Without an extra channel, the last would be read as opacity.
            return np.concatenate([pixels, np.zeros_like(pixels[..., :1])], axis=-1)
        return pixels

    def plot_samples(self, samples: Any, real: Any = None, columns: int | None = None) -> Image:
        """Plots `samples`, over `real` unless they are images. `columns` is a grid's width."""
        samples, real = (None if x is None else self.quantize(x) for x in (samples, real))
        if self.table:
            return plots.plot_columns(self.table, samples, real)
        return plotting.plot_samples(samples, real, columns)

    def _compute_offset_and_scale(self, is_uint8: bool) -> tuple[Any, Any]:
        if self.is_image:
            is_pixel = is_uint8 and not self.has_physical_units
            low, high = UINT8_RANGE if is_pixel else self._get_bounds()
            network_low, network_high = self.network_range
            scale = (high - low) / (network_high - network_low)
            return low - network_low * scale, scale
        return np.array(self.mean or 0, np.float32), np.array(
            self.standard_deviation or 1, np.float32
        )

    def normalize_examples(self, x: Tensor) -> Tensor:
        """Converts examples from the data's own form to network units."""
        is_integer = "int" in keras.backend.standardize_dtype(x.dtype)
        offset, scale = self._compute_offset_and_scale(is_integer)
        x = ops.cast(x, "float32")
        if self.is_image and tuple(x.shape[1:]) == (self.shape[2], *self.shape[:2]) != self.shape:
            x = ops.transpose(x, (0, 2, 3, 1))
        scale = np.where(scale == 0, 1, scale).astype(np.float32)
        return (ops.reshape(x, (-1, *self.shape)) - offset) / scale

    def denormalize_examples(self, x: Tensor) -> Tensor:
        """Converts network units to the data's own form."""
        offset, scale = self._compute_offset_and_scale(is_uint8=False)
        x = ops.cast(x, "float32")
        x = (ops.clip(x, *self.network_range) if self.is_image else x) * scale + offset
        if self.is_non_negative and any(self.is_non_negative):
            x = ops.where(np.array(self.is_non_negative), ops.relu(x), x)
        if self.is_integer and any(self.is_integer):
            x = ops.where(np.array(self.is_integer), ops.round(x), x)
        to_uint8 = self.is_image and not self.float_range
        return ops.cast(x + 0.5, "uint8") if to_uint8 else x


def measure_spec(examples: Any) -> DataSpec:
    """Returns a spec with the shape of validated `examples`, and the range of float images."""
    spec = DataSpec(shape=examples.shape[1:])
    if not spec.is_image or examples.dtype == np.uint8:
        return spec
    extremes = value_ranges.compute_channel_extremes(examples)
    is_physical = value_ranges.measure_range(extremes) not in PIXEL_RANGES
    scale_channels = is_multispectral(spec.shape) or (is_physical and spec.shape[2] > 1)
    return spec.replace(scale_channels=scale_channels).adapt_to_range(extremes)
