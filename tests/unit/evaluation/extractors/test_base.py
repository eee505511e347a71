import keras
import pytest
from support import create_noise_images

from migan_keras.evaluation import extractors

pytestmark = pytest.mark.both_backends


def test_a_compiled_network_runs_without_tf32(tf32_disabled_flags):
    pixels = create_noise_images(2)
    extractors.resolve_extractor("random", pixels).extract(pixels)
    assert set(tf32_disabled_flags) == {True}


def test_a_keras_model_is_recompiled_without_tf32(tf32_disabled_flags):
    pixels = create_noise_images(2)
    layer = keras.layers.Lambda(lambda x: keras.ops.conv(x, keras.ops.ones((7, 7, 1, 2))))
    model = keras.Sequential([keras.Input((8, 8, 1)), layer])
    model.predict(pixels.astype("float32"), verbose=0)  # Compiles it with TF32 enabled.
    tf32_disabled_flags.clear()
    extractors.resolve_extractor(model, pixels).extract(pixels)
    assert set(tf32_disabled_flags) == {True}
