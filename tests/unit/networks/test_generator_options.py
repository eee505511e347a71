"""The generator's `upsampling`, `rgb_skips` and `modulation` options."""

import keras
import numpy as np
import pytest
from autodiff import compute_weight_gradients
from keras import ops

import migan_keras as mk
from migan_keras.networks import Architecture, UpsampleConv2D, build_generator


def create_normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype("float32")


@pytest.mark.both_backends
@pytest.mark.parametrize("units", [3, 6])
def test_upsample_conv_matches_upsampling_followed_by_a_convolution(units):
    x, layer = create_normal(2, 3, 5, 4), UpsampleConv2D(units)
    layer.build(x.shape)

    def compute_reference():
        upsampled = x.repeat(2, axis=1).repeat(2, axis=2)
        return ops.conv(upsampled, layer.kernel, padding="same")

    np.testing.assert_allclose(layer(x), compute_reference(), atol=1e-5)
    actual, expected = (
        compute_weight_gradients(lambda f=f: ops.sum(ops.sin(f())), [layer.kernel])[0]
        for f in (lambda: layer(x, training=True), compute_reference)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(("upsampling", "is_constant"), [("nearest", True), ("transposed", False)])
def test_constant_features_give_no_checkerboard_with_nearest_upsampling(upsampling, is_constant):
    generator = build_generator((8, 8, 1), Architecture(upsampling=upsampling, hidden=0))
    layer = generator.layers[-1]
    interior = np.asarray(layer(np.ones((1, *layer.input.shape[1:]))))[0, 1:-1, 1:-1]
    assert (np.ptp(interior) < 1e-6) == is_constant


def test_modulation_starts_as_the_identity_and_then_depends_on_the_label():
    architecture = Architecture(width=4, hidden=0, latent_dim=4, modulation=True)
    generator = build_generator((16, 16, 1), architecture, classes=2)
    multiply = next(x for x in generator.layers if isinstance(x, keras.layers.Multiply))
    scales = keras.Model(generator.inputs, multiply.input[1])
    inputs = [np.zeros((2, 4)), np.arange(2)]
    np.testing.assert_array_equal(scales(inputs), 1)
    scales.weights[-2].assign(create_normal(*scales.weights[-2].shape))
    assert np.abs(np.diff(scales(inputs), axis=0)).max() > 0.1


def test_all_options_export_with_built_in_layers():
    fields = {"upsampling": "nearest", "rgb_skips": True, "modulation": True}
    model = mk.from_recipe("quickstart", shape=(30, 20, 3), width=4, latent_dim=4, **fields)
    z = create_normal(3, 4)
    exported = keras.saving.load_model(mk.export(model, "generator.keras"))
    assert "migan_keras" not in exported.to_json()
    assert np.abs(np.int32(exported(z)) - model.generate(z)).max() <= 1
