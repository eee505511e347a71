"""Inception v3, as a function of weights in timm's layout."""

from keras import ops

from migan_keras.evaluation.extractors.architectures import Network
from migan_keras.networks.pretrained import Tensor, Weights, pad_spatially

_BATCH_NORM_EPSILON = 1e-3


def build_inception_v3(weights: Weights) -> Network:
    """Returns a function from N x 299 x 299 x 3 images in -1..1 to 2,048 pooled features."""

    def convolve(x: Tensor, name: str, stride: int = 1, padding: str = "same") -> Tensor:
        variance = weights[f"{name}.bn.running_var"]
        scale = weights[f"{name}.bn.weight"] / (variance + _BATCH_NORM_EPSILON) ** 0.5
        bias = weights[f"{name}.bn.bias"] - weights[f"{name}.bn.running_mean"] * scale
        kernel = weights[f"{name}.conv.weight"].transpose(2, 3, 1, 0) * scale
        x = ops.conv(x, kernel, stride, padding)
        if name.endswith("branch_pool"):
            # The average includes the zero padding. It commutes with the 1 x 1 convolution, whose
            # output has fewer channels than its input.
            x = ops.average_pool(pad_spatially(x, 1), 3, 1)
        return ops.relu(ops.add(x, bias))

    def apply_branch(x: Tensor, name: str, depth: int, downsample: bool = False) -> Tensor:
        """Applies the layers `name_1` to `name_{depth}`. With `downsample`, the last is strided."""
        for index in range(1, depth):
            x = convolve(x, f"{name}_{index}")
        return convolve(x, f"{name}_{depth}", *((2, "valid") if downsample else (1, "same")))

    def apply_block(x: Tensor, name: str, branches: list[Tensor]) -> Tensor:
        first, last = (convolve(x, f"{name}.branch{suffix}") for suffix in ("1x1", "_pool"))
        return ops.concatenate([first, *branches, last], axis=-1)

    def apply_forked_branch(x: Tensor, name: str, depth: int) -> list[Tensor]:
        x = apply_branch(x, name, depth - 1)
        return [convolve(x, f"{name}_{depth}{suffix}") for suffix in "ab"]

    def compute_features(x: Tensor) -> Tensor:
        x = convolve(convolve(x, "Conv2d_1a_3x3", 2, "valid"), "Conv2d_2a_3x3", 1, "valid")
        x = ops.max_pool(convolve(x, "Conv2d_2b_3x3"), 3, 2)
        x = ops.max_pool(convolve(convolve(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", 1, "valid"), 3, 2)
        for name in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
            branches = [
                apply_branch(x, f"{name}.branch5x5", 2),
                apply_branch(x, f"{name}.branch3x3dbl", 3),
            ]
            x = apply_block(x, name, branches)
        branches = [
            convolve(x, "Mixed_6a.branch3x3", 2, "valid"),
            apply_branch(x, "Mixed_6a.branch3x3dbl", 3, downsample=True),
        ]
        x = ops.concatenate([*branches, ops.max_pool(x, 3, 2)], axis=-1)
        for name in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
            branches = [
                apply_branch(x, f"{name}.branch7x7", 3),
                apply_branch(x, f"{name}.branch7x7dbl", 5),
            ]
            x = apply_block(x, name, branches)
        branches = [
            apply_branch(x, "Mixed_7a.branch3x3", 2, downsample=True),
            apply_branch(x, "Mixed_7a.branch7x7x3", 4, downsample=True),
        ]
        x = ops.concatenate([*branches, ops.max_pool(x, 3, 2)], axis=-1)
        for name in ("Mixed_7b", "Mixed_7c"):
            branches = [
                *apply_forked_branch(x, f"{name}.branch3x3", 2),
                *apply_forked_branch(x, f"{name}.branch3x3dbl", 3),
            ]
            x = apply_block(x, name, branches)
        return ops.mean(x, axis=(1, 2))

    return compute_features
