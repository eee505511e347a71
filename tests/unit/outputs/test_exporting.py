import os
from pathlib import Path

import keras
import numpy as np
import pytest
from export_runtimes import assert_export_matches
from file_support import limit_file_size, read_files
from support import (
    build_joint_discriminator,
    build_mlp,
    build_small_gan,
    build_small_model,
    create_noise_images,
    create_vectors,
    run_python,
)

import migan_keras as mk
from migan_keras.networks.families import ali_paper

SUFFIXES = {"saved_model": "", "keras": ".keras", "onnx": ".onnx", "litert": ".tflite"}
FAMILIES = mk.networks.list_families()


@pytest.mark.slow
def test_exports_run_without_this_package():
    model = build_small_model("mnist_ali", shape=(10, 12, 3), classes=("a", "b"))
    images, labels = (
        create_noise_images(5, (10, 12, 3)).astype("float32") / 255,
        np.int32([0, 1, 1, 0, 1]),
    )
    model.set_data_spec(model.data_spec.replace(float_range=(0, 1)))
    # Initial biases and moving statistics are constant, which would hide a wrong weight order.
    rng = np.random.default_rng(0)
    for weight in (*model.generator.weights, *model.encoder.weights):
        weight.assign(weight.numpy() + rng.uniform(-0.1, 0.1, weight.shape))
    z = model.encode(images, labels)
    assert np.ptp(z, axis=0).max() > 0.01
    np.savez("generator.npz", z=z, labels=labels, expected=model.generate(z, labels))
    np.savez("encoder.npz", examples=images, labels=labels, expected=z)
    paths = []
    for format, suffix in SUFFIXES.items():
        paths += [f"generator{suffix}", f"encoder{suffix}"]
        mk.export(model, f"generator{suffix}")
        mk.export(model, f"encoder{suffix}", format, "encoder")
    assert run_python("-m", "export_runtimes", *paths).stdout.split() == paths


def narrow_paper_family(monkeypatch, family):
    """Keeps the layers of an ALI paper family, with fewer channels. Returns its image size."""
    paper = ali_paper.PAPER[family]
    narrowed_layers = {
        name: tuple((kernel_size, stride, 6) for kernel_size, stride, _ in getattr(paper, name))
        for name in ("trunk", "encoder_top", "decoder")
    }
    narrowed = paper._replace(**narrowed_layers, z_units=4, joint_units=4)
    monkeypatch.setitem(ali_paper.PAPER, family, narrowed)
    return paper.side


# The generator of ali_cifar10 has the same layers as that of ali_svhn.
@pytest.mark.parametrize(
    ("family", "options"),
    [(name, {}) for name in FAMILIES if name != "ali_cifar10"]
    + [("fast", {"upsampling": "nearest", "rgb_skips": True, "modulation": True})],
)
def test_every_family_exports_in_every_format(monkeypatch, family, options):
    # 16 pixels need two upsampling layers in the convolutional families.
    image_size = narrow_paper_family(monkeypatch, family) if family in ali_paper.PAPER else 16
    shape = (image_size, image_size, 3)
    architecture = mk.networks.Architecture(
        family=family, latent_dim=4, width=4, hidden=0, **options
    )
    model = mk.GAN(
        mk.networks.build_generator(shape, architecture),
        keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(1)]),
    )
    # Initial kernels are zero or tiny in some families, which would hide a wrong layer.
    rng = np.random.default_rng(0)
    for kernel in (weight for weight in model.generator.weights if weight.ndim > 1):
        kernel.assign(rng.normal(0, np.sqrt(2 / np.prod(kernel.shape[:-1])), kernel.shape))
    z = 3 * create_vectors(3, 4)
    expected = np.uint8(np.round((np.asarray(model.generator(z)) + 1) * 127.5))
    assert np.ptp(expected, axis=0).max() > 10
    for suffix in (".keras", ".onnx", ".tflite"):  # LiteRT is converted from a SavedModel.
        assert_export_matches(str(mk.export(model, f"generator{suffix}")), expected, z=z)


def test_exports_have_the_ema_weights_and_leave_the_model_unchanged():
    model = mk.ALI(build_mlp(2, 3), build_mlp(3, 2), build_joint_discriminator(3, 2, 2), seed=0)
    model.compile(keras.optimizers.SGD(0.3))
    model.fit(create_vectors(), epochs=3, verbose=0)
    z, weights = create_vectors(5, 2), model.get_weights()
    assert np.abs(np.asarray(model.generator(z)) - model.generate(z)).max() > 1e-3
    assert_export_matches(str(mk.export(model, "generator.keras")), model.generate(z), z=z)
    examples = create_vectors(5)
    assert np.abs(np.asarray(model.encoder(examples)) - model.encode(examples)).max() > 1e-3
    encoder_path = mk.export(model, "encoder", part="encoder")
    assert_export_matches(str(encoder_path), model.encode(examples), examples=examples)
    np.testing.assert_equal(model.get_weights(), weights)
    model.save("model.keras")
    np.testing.assert_array_equal(mk.from_preset("model.keras").generate(z), model.generate(z))


def test_misleading_output_names_raise_input_error():
    model = build_small_gan()
    for output_path, format, message in (
        ("g.h5", None, r"Cannot export a \.h5 file"),
        ("g.onx", None, r"Cannot export a \.onx file"),
        ("g.pt", "onnx", r"Cannot export a \.pt file"),
        ("g.keras", "saved_model", "conflicts"),
        ("g", "keras", r"end in \.keras"),
        ("g.onnx/", None, "is a directory"),
    ):
        with pytest.raises(mk.InputError, match=message):
            mk.export(model, output_path, format)
    assert os.listdir() == []
    assert mk.export(model, "g.bin", "onnx").is_file()
    for output_path in ("g.v2", "g.final/"):
        assert (mk.export(model, output_path) / "saved_model.pb").is_file()


def test_overwriting_a_saved_model_removes_only_its_stale_files():
    mk.export(build_small_gan(), "export")
    expected_names = {*read_files("export"), "variables/notes.txt"}
    Path("export/variables/notes.txt").write_text("notes")
    Path("export/variables/variables.data-00001-of-00002").write_text("stale shard")
    model, z = build_small_gan(), create_vectors(3, 2)
    mk.export(model, "export", overwrite=True)
    assert set(read_files("export")) == expected_names
    assert_export_matches("export", model.generate(z), z=z)


@pytest.mark.parametrize("suffix", SUFFIXES.values())
def test_a_full_disk_raises_os_error_and_keeps_the_previous_export(suffix):
    model, output_path = build_small_gan(), f"exports/generator{suffix}"
    previous_file = Path(output_path) if suffix else Path(output_path, "saved_model.pb")
    previous_file.parent.mkdir(parents=True)
    previous_file.write_text("previous export")
    expected = read_files("exports")
    with limit_file_size(300), pytest.raises(OSError, match="too large"):
        mk.export(model, output_path, overwrite=True)
    assert read_files("exports") == expected
