import numpy as np
import pytest

import migan_keras as mk
from migan_keras import networks

SMALL_SIZES = {"width": 2, "max_width": 4, "hidden": 4, "latent_dim": 5}


@pytest.mark.parametrize("family", ["mlp", "fast", "residual"])
@pytest.mark.parametrize("shape", [(8, 8, 1), (30, 45, 3), (256, 256, 3)])
def test_generator_and_discriminator_support_any_image_size(family, shape):
    architecture = networks.Architecture(family=family, **SMALL_SIZES)
    assert networks.build_generator(shape, architecture, 3).output_shape == (None, *shape)
    assert networks.build_discriminator(shape, architecture, 3).output_shape == (None, 1)


@pytest.mark.parametrize("family", ["mlp", "fast", "residual"])
def test_encoder_and_joint_discriminator_output_shapes(family):
    arguments = (9, 14, 3), networks.Architecture(family=family, **SMALL_SIZES), 3
    assert networks.build_encoder(*arguments).output_shape == (None, 10)
    assert networks.build_joint_discriminator(*arguments).output_shape == [(None, 1)] * 2


@pytest.mark.parametrize("family", ["fast", "residual", "ali_svhn"])
def test_image_families_reject_vectors(family):
    with pytest.raises(mk.InputError, match=r"are for .*images.*shape=\(3,\)"):
        networks.build_generator((3,), networks.Architecture(family=family))


def test_initial_conditional_generator_varies_more_with_latents_than_with_labels():
    recipe, latents = mk.load_recipe("mnist_cgan"), np.random.default_rng(0).normal(size=(10, 64))
    generator = networks.build_generator(recipe.data.shape, recipe.networks, classes=10)
    latent_variance = np.var(generator([latents, np.zeros(10, int)]), axis=0).mean()
    label_variance = np.var(generator([latents[[0] * 10], np.arange(10)]), axis=0).mean()
    assert 0 < label_variance < latent_variance / 20
