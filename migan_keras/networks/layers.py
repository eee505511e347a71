"""Layers with built-in spectral normalization and optimized CPU kernels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from migan_keras.backend import activations, convolution, device, normalization
from migan_keras.utils.errors import InputError

Tensor = Any
Shape = tuple[Any, ...]

register_serializable = keras.saving.register_keras_serializable("migan_keras")


class LinearLayer(keras.layers.Layer):
    """A linear map, a bias and an activation. Subclasses define the map and its kernel shape."""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        spectral_gain: float | None = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.activation = keras.activations.get(activation)
        self.spectral_gain = spectral_gain
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)

    def _get_kernel_shape(self, channels: int) -> Shape:
        raise NotImplementedError

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool) -> Tensor:
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        shape = self._get_kernel_shape(input_shape[-1])
        self.kernel = self.add_weight(shape, self.kernel_initializer, autocast=False, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.units,), self.bias_initializer, name="bias")
        if self.spectral_gain:
            self.direction = self.add_weight(
                (shape[-1],), "random_normal", trainable=False, autocast=False, name="direction"
            )

    def _estimate_spectral_norm(self, training: bool) -> Tensor:
        """Returns the largest singular value, differentiably, from one step of power iteration."""
        matrix = ops.reshape(self.kernel, (-1, self.kernel.shape[-1]))
        left_vector = _normalize_vector(
            ops.sum(ops.stop_gradient(matrix) * self.direction, axis=1, keepdims=True)
        )
        right_vector = ops.sum(matrix * left_vector, axis=0)
        if training:
            self.direction.assign(_normalize_vector(ops.stop_gradient(right_vector)))
        return ops.sqrt(ops.sum(ops.square(right_vector)) + 1e-24)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        kernel = ops.convert_to_tensor(self.kernel)
        if self.spectral_gain:
            kernel = kernel * (self.spectral_gain / self._estimate_spectral_norm(training))
        outputs = self._apply_kernel(inputs, ops.cast(kernel, self.compute_dtype), training)
        outputs = ops.add(outputs, self.bias) if self.use_bias else outputs
        if training:
            return activations.apply_in_training(self.activation, outputs)
        return self.activation(outputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "units": self.units,
            "activation": keras.activations.serialize(self.activation),
            "spectral_gain": self.spectral_gain,
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
        }


def _normalize_vector(vector: Tensor) -> Tensor:
    return vector * ops.rsqrt(ops.sum(ops.square(vector)) + 1e-24)


@register_serializable
class Dense(LinearLayer):
    """A dense layer with optional spectral normalization (Miyato et al. 2018).

    Unlike `keras.layers.SpectralNormalization`, it does not modify the stored kernel, and the
    gradient flows through the singular value.

    Args:
        units: Size of the output.
        activation: A Keras activation.
        spectral_gain: The spectral norm that the kernel is scaled to, or `None` for no scaling.
        use_bias: Whether to add a bias.
        kernel_initializer: A Keras initializer.
        bias_initializer: A Keras initializer.

    Example:

    >>> layer = mk.networks.Dense(8, "leaky_relu", spectral_gain=1.0)
    >>> tuple(layer(np.ones((4, 3))).shape)
    (4, 8)
    """

    def _get_kernel_shape(self, channels: int) -> Shape:
        return (channels, self.units)

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool) -> Tensor:
        return ops.matmul(inputs, kernel)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)


@register_serializable
class Conv2D(LinearLayer):
    """A convolution with "same" padding and optional spectral normalization.

    Args:
        units: Number of output channels.
        kernel_size: Height and width of the kernel.
        strides: Stride along both axes.
        **kwargs: The other arguments of `Dense`.

    Example:

    >>> mk.networks.Conv2D(8, 4, 2, spectral_gain=1.0)(keras.Input((6, 6, 3))).shape
    (None, 3, 3, 8)
    """

    def __init__(self, units: int, kernel_size: int = 3, strides: int = 1, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.kernel_size = kernel_size
        self.strides = strides
        self.uses_cpu_kernels = (kernel_size, strides) == (4, 2) and not device.has_accelerator()

    def _get_kernel_shape(self, channels: int) -> Shape:
        return (self.kernel_size, self.kernel_size, channels, self.units)

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool) -> Tensor:
        has_even_sides = all(side is not None and side % 2 == 0 for side in inputs.shape[1:3])
        if has_even_sides and self.uses_cpu_kernels:
            if training:
                return convolution.convolve_stride2_in_training(inputs, kernel)
            return convolution.convolve_stride2(inputs, kernel)
        return ops.conv(inputs, kernel, strides=self.strides, padding="same")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (side and -(-side // self.strides) for side in input_shape[1:3])
        return (input_shape[0], *sides, self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kernel_size": self.kernel_size, "strides": self.strides}


@register_serializable
class Conv2DTranspose(Conv2D):
    """The transpose of `Conv2D`, with the same arguments. It multiplies each side by `strides`.

    Example:

    >>> mk.networks.Conv2DTranspose(8, 4, 2)(keras.Input((3, 3, 16))).shape
    (None, 6, 6, 8)
    """

    def _get_kernel_shape(self, channels: int) -> Shape:
        return (self.kernel_size, self.kernel_size, self.units, channels)

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool) -> Tensor:
        if None not in tuple(inputs.shape[1:]) and self.uses_cpu_kernels:
            if training:
                return convolution.convolve_transpose_stride2_in_training(inputs, kernel)
            return convolution.convolve_transpose_stride2(inputs, kernel)
        return ops.conv_transpose(inputs, kernel, strides=self.strides, padding="same")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (side and side * self.strides for side in input_shape[1:3])
        return (input_shape[0], *sides, self.units)


@register_serializable
class UpsampleConv2D(Conv2DTranspose):
    """Nearest-neighbour upsampling by 2 and a 3x3 convolution, which avoids checkerboard artefacts.

    It runs as the equivalent 4x4 transposed convolution, with 4/9 of the multiplications.

    Args:
        units: Number of output channels.
        **kwargs: The other arguments of `Dense`.

    Example:

    >>> mk.networks.UpsampleConv2D(8)(keras.Input((3, 3, 16))).shape
    (None, 6, 6, 8)
    """

    # Each tap of the transposed kernel is the sum of the taps that read the same input pixel.
    _TAPS = np.array([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]], np.float32)

    def __init__(self, units: int, kernel_size: int = 4, strides: int = 2, **kwargs: Any) -> None:
        if (kernel_size, strides) != (4, 2):
            raise InputError(
                f"UpsampleConv2D has a fixed size. Received: {kernel_size=}, {strides=}"
            )
        super().__init__(units, 4, 2, **kwargs)

    def _get_kernel_shape(self, channels: int) -> Shape:
        return (3, 3, channels, self.units)

    def _apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool) -> Tensor:
        taps = ops.cast(np.kron(self._TAPS, self._TAPS), kernel.dtype)
        kernel = ops.reshape(ops.matmul(taps, ops.reshape(kernel, (9, -1))), (4, 4, -1, self.units))
        return super()._apply_kernel(inputs, ops.swapaxes(kernel, 2, 3), training)


@register_serializable
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's batch normalization over the last axis, which trains with a fused oneDNN kernel."""

    def __init__(self, momentum: float = 0.9, epsilon: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(momentum=momentum, epsilon=epsilon, **kwargs)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        updates_statistics = training and self.trainable
        if not (updates_statistics and normalization.supports_fused_kernel(self.compute_dtype)):
            return super().call(inputs, training, mask)
        outputs, mean, variance = normalization.apply_fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, self.epsilon
        )
        for average, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            average.assign(value + self.momentum * (average - value))
        return outputs
