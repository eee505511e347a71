"""The configuration of a model's networks."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from migan_keras.utils.config import Config


class Architecture(Config):
    """A network family and its size: the `[networks]` table of a recipe.

    The `ali_*` families have the sizes of the ALI paper, and read only `latent_dim` and
    `stochastic_encoder`.

    Args:
        family: A name from `list_families()`, in any case. It is looked up when a network is
            built, so that a saved model loads where its family is not registered.
        latent_dim: Size of z.
        width: Units per layer (`mlp`), or channels at the highest hidden resolution.
        max_width: Upper limit of the channel count, which doubles as the resolution halves.
        depth: Hidden layers (`mlp`), dense layers (sequences), or layers or blocks per resolution.
        hidden: Units of the dense layer after z and of the one before the logit; 0 omits them.
        batch_norm: Whether the generator and the encoder use batch normalization.
        spectral_gain: Spectral norm of each discriminator layer; 0 disables the normalization.
        output_bias: Initial bias of the generator's output, before its tanh. Negative is darker.
        upsampling: The `fast` generator's layers: `"transposed"` convolutions, or `"nearest"`
            upsampling and a convolution, which avoids checkerboard artefacts.
        rgb_skips: Whether every resolution of the `fast` generator adds to the image.
        modulation: Whether z and the label scale and shift each of the generator's batch norms.
        stochastic_encoder: Whether the encoder outputs a Gaussian (ALI) or a point (BiGAN).

    Example:

    >>> architecture = mk.networks.Architecture(width=32, max_width=100)
    >>> [architecture.get_channel_count(level) for level in range(3)]
    [32, 64, 100]
    """

    family: Annotated[str, StringConstraints(to_lower=True)] = "fast"
    latent_dim: int = Field(64, ge=1, le=4096)
    width: int = Field(32, ge=1, le=4096)
    max_width: int = Field(256, ge=1, le=4096)
    depth: int = Field(1, ge=1, le=16)
    hidden: int = Field(256, ge=0, le=8192)
    batch_norm: bool = True
    spectral_gain: float = Field(1.3, ge=0)
    output_bias: float = 0.0
    upsampling: Literal["transposed", "nearest"] = "transposed"
    rgb_skips: bool = False
    modulation: bool = False
    stochastic_encoder: bool = True

    def get_channel_count(self, level: int) -> int:
        """Returns the channel count after `level` halvings of the highest hidden resolution."""
        return min(self.width * 2**level, self.max_width)
