"""The default optimizer and Muon."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from migan_keras.backend import backend, device
from migan_keras.backend.keras_internals import GroupUpdateAdam
from migan_keras.utils.errors import InputError

Tensor = Any

# Keller Jordan's quintic: five iterations take singular values from 0.003..1 to about 0.7..1.2.
_QUINTIC = (3.4445, -4.775, 2.0315)
# Iterations between recomputations of the Gram matrix. An iteration multiplies the rounding error
# in its eigenvalues by up to 12. Float32 products tolerate five; a GPU's TF32 products do not.
FLOAT32_STAGES, TF32_STAGES = (5,), (2, 3)
_MIN_SIDE, _BLOCK_ROWS = 8, 128
_EPSILON = 1e-8


def create_default_optimizer(rate: float = 2e-4, beta_1: float = 0.0, beta_2: float = 0.99) -> Any:
    """Returns Adam without momentum, which damps the oscillation of simultaneous updates."""
    return keras.optimizers.Adam(rate, beta_1=beta_1, beta_2=beta_2, epsilon=_EPSILON)


def _copy_optimizer(optimizer: Any) -> Any:
    return optimizer.from_config(optimizer.get_config())


def resolve_optimizers(
    generator: Any, discriminator: Any, encoder: Any, has_encoder: bool, has_feature_heads: bool
) -> dict[str, Any]:
    """Returns an optimizer for each network, by name, from the arguments of `compile`."""
    if encoder is not None and not has_encoder:
        raise InputError("A GAN has no encoder. Remove encoder_optimizer, or use mk.ALI.")
    optimizers = {
        name: create_default_optimizer() if value is None else keras.optimizers.get(value)
        for name, value in (("generator", generator), ("discriminator", discriminator))
    }
    if has_encoder:
        encoder = encoder or _copy_optimizer(optimizers["generator"])
        optimizers["encoder"] = keras.optimizers.get(encoder)
    if has_feature_heads:
        optimizers["feature_heads"] = _copy_optimizer(optimizers["discriminator"])
    return optimizers


def _compute_whitening(gram: Tensor, iteration_count: int) -> Tensor:
    """The matrix that applies Newton-Schulz iterations to any X for which X X^T = `gram`."""
    a, b, c = _QUINTIC
    whitening = None
    for _ in range(iteration_count):
        factor = a * ops.eye(gram.shape[-1]) + b * gram + c * ops.matmul(gram, gram)
        whitening = factor if whitening is None else ops.matmul(factor, whitening)
        gram = ops.matmul(factor, ops.matmul(gram, factor))
    return whitening


def _whiten_blocks(blocks: list[Tensor], iteration_count: int) -> list[Tensor]:
    """Iterates once for a whole group of blocks.

    An accelerator pays for each kernel launch, so there all blocks form one group, with their Gram
    matrices padded to one size. A CPU pays for arithmetic, so its groups have equal row counts.
    """
    indices_by_size = defaultdict(list)
    for index, block in enumerate(blocks):
        indices_by_size[_BLOCK_ROWS if device.has_accelerator() else block.shape[0]].append(index)
    results = list(blocks)
    for size, indices in indices_by_size.items():
        grams = (ops.matmul(blocks[i], ops.transpose(blocks[i])) for i in indices)
        padded = [
            g if g.shape[0] == size else ops.pad(g, [(0, size - g.shape[0])] * 2) for g in grams
        ]
        whitenings = ops.unstack(_compute_whitening(ops.stack(padded), iteration_count))
        for index, whitening in zip(indices, whitenings, strict=True):
            row_count = blocks[index].shape[0]
            results[index] = ops.matmul(whitening[:row_count, :row_count], blocks[index])
    return results


def orthogonalize(matrices: Sequence[Tensor], stages: Sequence[int]) -> list[Tensor]:
    """Each matrix with its singular values made nearly equal, and a root mean square of 1.

    The Newton-Schulz iterations act on the Gram matrix of the short side, so the long side takes
    part in only two products for each of `stages`. Their cost is cubic, so a short side over 128
    is taken in blocks.
    """
    is_tall = [matrix.shape[0] > matrix.shape[1] for matrix in matrices]
    wide = [ops.transpose(m) if tall else m for m, tall in zip(matrices, is_tall, strict=True)]
    starts = [range(0, matrix.shape[0], _BLOCK_ROWS) for matrix in wide]
    blocks = [m[i : i + _BLOCK_ROWS] for m, rows in zip(wide, starts, strict=True) for i in rows]
    blocks = [block * ops.rsqrt(ops.sum(ops.square(block)) + 1e-30) for block in blocks]
    for iteration_count in stages:
        blocks = _whiten_blocks(blocks, iteration_count)
    scaled = (block * ops.rsqrt(ops.mean(ops.square(block)) + 1e-30) for block in blocks)
    wide = [ops.concatenate([next(scaled) for _ in rows]) for rows in starts]
    return [ops.transpose(m) if tall else m for m, tall in zip(wide, is_tall, strict=True)]


def _is_kernel(shape: Sequence[int]) -> bool:
    return len(shape) > 1 and min(math.prod(shape[:-1]), shape[-1]) >= _MIN_SIDE


@keras.saving.register_keras_serializable("migan_keras")
class Muon(GroupUpdateAdam):
    """Updates kernels with orthogonalised gradients (Jordan et al. 2024), and the rest with Adam.

    A GAN's gradient lies mostly along a few directions, and this gives the others as large a step.
    Unlike `keras.optimizers.Muon`, it takes convolution kernels too, and has no default momentum.

    Args:
        learning_rate: The root mean square of a kernel's step, and Adam's rate.
        beta_1: Adam's momentum.
        beta_2: The momentum of Adam's second moment.
        momentum: The kernels' Nesterov momentum. It suits a supervised loss.
        **kwargs: As for `keras.optimizers.Adam`.

    Example:

    >>> model = mk.from_recipe("gaussians_gan")
    >>> model.compile(mk.Muon(2e-3), mk.Muon(2e-3))
    """

    def __init__(
        self,
        learning_rate: Any = 2e-3,
        beta_1: float = 0.0,
        beta_2: float = 0.9,
        momentum: float = 0.0,
        **kwargs: Any,
    ) -> None:
        if not 0 <= momentum < 1:
            raise InputError(f"momentum must be at least 0 and below 1. Received: {momentum=}")
        super().__init__(
            learning_rate, beta_1, beta_2, **{"epsilon": _EPSILON, "name": "muon"} | kwargs
        )
        self.momentum = momentum

    def _apply_momentum(self, gradient: Tensor, kernel: Any) -> Tensor:
        """Updates the velocity of `kernel`, and returns the Nesterov direction."""
        if not self.momentum:
            return gradient
        variable = self.get_first_moment(kernel)  # Adam leaves it unused for a kernel.
        velocity = self.momentum * ops.cast(variable, "float32") + gradient
        self.assign(variable, ops.cast(velocity, variable.dtype))
        return gradient + self.momentum * velocity

    def update_variables(
        self, gradients: list[Tensor], variables: list[Any], learning_rate: Tensor
    ) -> None:
        kernels, matrices, other_variables, other_gradients = [], [], [], []
        for gradient, variable in zip(gradients, variables, strict=True):
            if _is_kernel(tuple(variable.shape)):
                total = backend.sum_replicas(ops.cast(gradient, "float32"))
                direction = self._apply_momentum(total, variable)
                kernels.append(variable)
                matrices.append(ops.reshape(direction, (-1, variable.shape[-1])))
            else:
                other_variables.append(variable)
                other_gradients.append(gradient)
        if other_variables:
            super().update_variables(other_gradients, other_variables, learning_rate)
        stages = TF32_STAGES if device.has_accelerator() else FLOAT32_STAGES
        for kernel, step in zip(kernels, orthogonalize(matrices, stages), strict=True):
            step = learning_rate * ops.reshape(step, kernel.shape)
            self.assign_sub(kernel, ops.cast(step, kernel.dtype))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"momentum": self.momentum}
