"""The generative adversarial network."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from migan_keras.backend.step_context import StepContext
from migan_keras.models.adversarial_model import AdversarialModel, Batch
from migan_keras.training.options import ALI_ONLY_OPTIONS
from migan_keras.utils.errors import InputError
from migan_keras.utils.logit_layout import LogitLayout
from migan_keras.utils.rows import concatenate_flattened, interleave_rows

Tensor = Any


@keras.saving.register_keras_serializable("migan_keras")
class GAN(AdversarialModel):
    """A generator trained against a discriminator.

    The default loss minimises I[S;x], the mutual information between an example x and the
    Bernoulli variable S that says whether x was generated.

    Args:
        generator: z -> a vector, or an H x W x C image in -1..1 (tanh) or 0..1 (sigmoid).
        discriminator: x -> one or more logits or sigmoid probabilities, high for real.
        pi: The prior probability of a generated example. Near 0 favours sharp samples, and near 1
            favours covering the data.
        classes: A number of classes, or their names, for a conditional model. Both networks then
            take integer or one-hot labels as their last input.
        latent_dim: The size of z, if the generator has no `keras.Input` that declares it.
        schedule_steps: The number of steps over which `(start, end)` options change.
        batch_size: The default of `fit`.
        seed: Fixes the training noise and the order of array data.
        **options: The fields of `TrainingOptions`: loss, penalties, augmentation and EMA.

    Example:

    >>> generator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    >>> discriminator = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    >>> model = mk.GAN(generator, discriminator, pi=0.5)
    >>> model.compile()
    >>> history = model.fit(np.random.normal(size=(256, 2)), verbose=0)
    >>> model.sample(5, seed=0).shape
    (5, 2)
    """

    def __init__(
        self, generator: keras.Model, discriminator: keras.Model, pi: float = 0.5, **options: Any
    ) -> None:
        super().__init__(generator, discriminator, pi, **options)
        for name in ALI_ONLY_OPTIONS:
            if getattr(self.options, name):
                raise InputError(f"{name} needs an encoder. Remove it, or use ALI.")
        self.create_state(LogitLayout([self.adapt_discriminator([self.data_spec.shape])]))

    def build_discriminator_inputs(
        self, batch: Batch, context: StepContext, training: bool
    ) -> tuple[list[Tensor], Tensor]:
        z = context.draw_normal(self.latent_dim)
        (generated,) = self.run_network(self.generator_adapter, [z, *batch.labels], training)
        return [interleave_rows(batch.examples, generated)], ops.zeros(())

    def compute_logits(
        self, inputs: Sequence[Tensor], labels: list[Tensor], training: bool
    ) -> Tensor:
        outputs = self.run_network(self.discriminator_adapter, [*inputs, *labels], training)
        return concatenate_flattened(outputs)
