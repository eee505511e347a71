import keras
import pytest
from keras import layers

from migan_keras import networks

# From the paper's tables: the image side, the outputs of the encoder's and the generator's
# convolutions as side x channels, and the size of the joint layers' input.
EXPECTED_SIZES = {
    "ali_cifar10": (
        32,
        "28x32 13x64 10x128 4x256 1x512 1x512",
        "4x256 10x128 13x64 28x32 32x32 32x32 32x3",
        512,
    ),
    "ali_svhn": (
        32,
        "28x32 13x64 10x128 4x256 1x512 1x512",
        "4x256 10x128 13x64 28x32 32x32 32x32 32x3",
        1024,
    ),
    "ali_celeba": (
        64,
        "63x64 29x128 13x256 4x256 1x512",
        "4x512 13x256 29x256 63x128 64x64 64x3",
        1536,
    ),
    "ali_imagenet": (
        64,
        "31x64 28x64 13x128 10x128 4x256 1x256 1x2048 1x2048",
        "1x2048 1x256 4x256 10x128 13x128 28x64 31x64 64x64 64x3",
        2304,
    ),
}


def format_convolution_sizes(network):
    layer_classes = layers.Conv2D | layers.Conv2DTranspose
    shapes = (layer.output.shape for layer in network.layers if isinstance(layer, layer_classes))
    return " ".join(f"{shape[1]}x{shape[3]}" for shape in shapes)


@pytest.mark.parametrize("family", EXPECTED_SIZES)
def test_layer_sizes_match_paper(monkeypatch, family):
    # Drawing tens of millions of random weights would take most of the test's time.
    monkeypatch.setattr(keras.initializers, "RandomNormal", lambda stddev: "zeros")
    side, encoder_sizes, generator_sizes, joint_input_size = EXPECTED_SIZES[family]
    arguments = (side, side, 3), networks.Architecture(family=family)
    assert format_convolution_sizes(networks.build_encoder(*arguments)) == encoder_sizes
    assert format_convolution_sizes(networks.build_generator(*arguments)) == generator_sizes
    discriminator = networks.build_joint_discriminator(*arguments)
    (concatenation,) = (x for x in discriminator.layers if isinstance(x, layers.Concatenate))
    assert concatenation.output.shape[1] == joint_input_size
