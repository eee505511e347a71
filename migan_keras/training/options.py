"""The keyword arguments of `GAN` and `ALI` that configure training."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat

from migan_keras.utils.config import Config
from migan_keras.utils.errors import InputError
from migan_keras.utils.schedules import Scheduled

ALI_ONLY_OPTIONS = ("marginal_to_generator", "reconstruction_weight", "latent_weight")


def _reject_objects(value: Any) -> Any:
    if isinstance(value, str | dict):
        return value
    raise InputError(
        "A recipe field or constructor option takes a name, or a dictionary of a name and its "
        "arguments. Pass objects to compile(loss=, penalties=, augmentation=). "
        f"Received: {value!r}"
    )


# A name, or a dictionary with the key "name" and the component's constructor arguments.
ComponentSpec = Annotated[str | dict[str, Any], BeforeValidator(_reject_objects)]


class ObjectiveOptions(Config):
    """What the networks minimise: the `[objective]` table of a recipe.

    The defaults give the unregularized mutual information objective. A pair `(start, end)` follows
    a half cosine over the model's `schedule_steps`, and then stays at `end`. A component is given
    as a name, or as a dictionary of its `name` and its constructor arguments.

    Args:
        loss: `"mutual_information"`, `"hinge"`, `"wasserstein"`, `"least_squares"`,
            `"relativistic"`, or a registered subclass of `AdversarialLoss`.
        generator_loss: The generator's form of the mutual information loss: `"normalized"`,
            `"minimax"` or `"non_saturating"`.
        r1: Weight of half the squared norm of the logit's input gradient at real examples.
        r2: The same at generated examples.
        gradient_penalty: Weight of the WGAN-GP penalty.
        lecam: Weight of the LeCam penalty.
        penalty_interval: The four penalties above apply once in this many steps.
        penalties: Further penalties: registered subclasses of `Penalty`.
        instance_noise: Standard deviation of noise on the discriminator's input, in network units.
        augment: `True` for the built-in image augmentation, a `Random*` layer of Keras, or a
            registered layer or function.
        augment_probability: `"adaptive"`, or the fixed probability of augmenting an example.
        mirror: Whether to flip each real image horizontally with probability 1/2.
        feature_heads: Whether to add discriminator heads on frozen MobileNetV4 features.
        feature_start: The fraction of the schedule after which the feature heads run.
        feature_weight: The norm of their gradient on generated images, over the discriminator's.
        feature_image_size: The longer side that images are resized to for the feature heads.
        marginal_to_generator: ALI only. Also trains the generator against the logit of x alone,
            which makes the objective 2 I[S;x] + I[S;z|x].
        reconstruction_weight: ALI only. Weight of the mean squared error of x -> z -> x.
        latent_weight: ALI only. Weight of the mean squared error of z -> x -> z.
    """

    loss: ComponentSpec = "mutual_information"
    generator_loss: Literal["normalized", "minimax", "non_saturating"] = "normalized"
    r1: Scheduled = 0.0
    r2: Scheduled = 0.0
    gradient_penalty: Scheduled = 0.0
    lecam: Scheduled = 0.0
    penalty_interval: int = Field(1, ge=1, le=1024)
    penalties: tuple[ComponentSpec, ...] = ()
    instance_noise: Scheduled = 0.0
    augment: bool | ComponentSpec = False
    augment_probability: Annotated[float, Field(ge=0, le=1)] | Literal["adaptive"] = "adaptive"
    mirror: bool = False
    feature_heads: bool = False
    feature_start: float = Field(0.15, ge=0, le=0.9)
    feature_weight: NonNegativeFloat = 1.0
    feature_image_size: int = Field(64, ge=32, le=256)
    marginal_to_generator: bool = False
    reconstruction_weight: NonNegativeFloat = 0.0
    latent_weight: NonNegativeFloat = 0.0


class UpdateOptions(Config):
    """How the weights are updated: part of the `[training]` table of a recipe.

    Args:
        discriminator_steps: Discriminator updates per batch, each on new generated examples.
        learning_rate_factor: Multiplies every update, for any optimizer: `(1, 0)` is cosine decay.
        ema_momentum: Momentum of the EMA weights that sampling and encoding use.
    """

    discriminator_steps: int = Field(1, ge=1, le=20)
    learning_rate_factor: Scheduled = 1.0
    ema_momentum: float = Field(0.99, ge=0, lt=1)


class TrainingOptions(UpdateOptions, ObjectiveOptions):
    """All fields of `ObjectiveOptions` and `UpdateOptions`."""
