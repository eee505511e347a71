"""TFDS splits, class names, file formats and download errors, without network access."""

import functools
import hashlib
import http.server
import io
import shutil
import socket
import threading
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from support import create_noise_images

import migan_keras as mk
from migan_keras.data import load_for_spec
from migan_keras.data.sources import tfds as tfds_source
from migan_keras.data.spec import DataSpec
from migan_keras.utils.errors import UnknownNameError

IMAGES, LABELS = create_noise_images(6, (9, 8, 3)), np.array([0, 2, 1, 1, 0, 2])
CLASS_NAMES = ("T-shirt/top", "Coat", "Bag")


@pytest.fixture
def tfds(monkeypatch, tmp_path):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import constants
    from tensorflow_datasets.core.utils import gcs_utils

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    return tfds


@pytest.fixture
def proxy(monkeypatch):
    """A bound loopback socket that receives every HTTP request, and refuses it by default."""
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield proxy


def register_builder(tfds, builder_name, pixels, url=None):
    """Registers a dataset whose train split is `pixels[:4]` and whose test split is the rest."""

    class Builder(tfds.core.GeneratorBasedBuilder):
        name, VERSION = builder_name, tfds.core.Version("1.0.0")

        def _info(self):
            image = tfds.features.Image(shape=pixels.shape[1:], dtype=pixels.dtype.type)
            features = {"image": image, "label": tfds.features.ClassLabel(names=CLASS_NAMES)}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            if url:
                manager.download(url)
            return {"train": self._generate_examples(0, 4), "test": self._generate_examples(4, 6)}

        def _generate_examples(self, start, stop):
            yield from ((i, {"image": pixels[i], "label": LABELS[i]}) for i in range(start, stop))

    return Builder


def create_url_info(tfds, content, file_name):
    checksum = hashlib.sha256(content).hexdigest()
    return tfds.download.checksums.UrlInfo(tfds.core.utils.Size(len(content)), checksum, file_name)


def assert_examples(data, expected_images, expected_labels):
    """Compares in any order, since TFDS shuffles the records that it writes."""
    actual = zip(map(np.ndarray.tobytes, data.examples[:]), data.labels, strict=True)
    expected = zip(map(np.ndarray.tobytes, expected_images), expected_labels, strict=True)
    assert sorted(actual) == sorted(expected)


def test_splits_and_class_names(tfds):
    register_builder(tfds, "six_images", IMAGES)
    data = mk.load_data("six_images", "train+test", labels=True)
    assert_examples(data, IMAGES, LABELS)
    assert data.class_names == CLASS_NAMES
    assert mk.load_data("six_images", "train[:3]", image_size=4).examples.shape == (3, 4, 4, 3)
    assert_examples(mk.load_data("six_images@test", labels=True), IMAGES[4:], LABELS[4:])
    with pytest.raises(UnknownNameError, match="part of the training data"):
        mk.load_data("six_images@train+test", "test")
    for split, message in {
        "train+extra": "Unknown split 'extra'",
        "train[x]": "not a valid TFDS split",
        "train[:0]": "no examples",
    }.items():
        with pytest.raises(mk.InputError, match=message):
            mk.load_data("six_images", split)

    for model_names, expected_indices in {
        ("0", "1", "2"): [0, 1, 2],
        ("tee", "Coat", "purse"): [0, 1, 2],
        ("Bag", "Coat", "T-shirt/top"): [2, 1, 0],
        ("bag", "t_shirt_top", "coat"): [1, 2, 0],
    }.items():
        spec = DataSpec(shape=(9, 8, 3), class_names=model_names)
        for source, split in (("six_images", "train+test"), (data, "train")):
            actual = spec.encode_labels(load_for_spec(source, spec, split).get_label_names(), 6)
            np.testing.assert_array_equal(actual, np.array(expected_indices)[data.labels])
    spec = DataSpec(shape=(9, 8, 3), class_names=("Bag", "Coat", "Tee"))
    with pytest.raises(UnknownNameError, match="T-shirt/top"):
        spec.encode_labels(load_for_spec(data, spec).get_label_names(), 6)


def test_twelve_bit_array_record_data(tfds):
    expected = IMAGES[..., :1].copy()
    expected[4:] //= 8  # Alone, the test split would fit in 10 bits.
    builder_class = register_builder(tfds, "scans", np.rint(expected / 255 * 4095).astype("uint16"))
    builder_class(file_format="array_record").download_and_prepare()
    assert_examples(mk.load_data("scans", "test", labels=True), expected[4:], LABELS[4:])


def test_preparing_again_replaces_the_cached_generation(tfds):
    pixels = IMAGES.copy()
    register_builder(tfds, "edited_images", pixels)
    mk.load_data("edited_images")
    shutil.rmtree("tfds")
    pixels //= 2
    assert_examples(mk.load_data("edited_images", labels=True), IMAGES[:4] // 2, LABELS[:4])
    assert len(list(Path(".cache/tfds").glob("*/pixels*"))) == 1


def test_imagenet_64_is_prepared_offline_from_its_own_archives(tfds, proxy, monkeypatch):
    builder_class = tfds.builder_cls("imagenet_resized")
    pixels = create_noise_images(3, (64, 64, 3))
    url_infos = dict(builder_class.url_infos)
    Path("tfds/downloads/manual").mkdir(parents=True)
    for index, url in enumerate(url for url in url_infos if "Imagenet64" in url):
        path = Path("tfds/downloads/manual", url_infos[url].filename)
        content = io.BytesIO()
        np.savez(content, data=pixels[index].transpose(2, 0, 1).reshape(1, -1), labels=[index + 1])
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(f"{index}.npz", content.getvalue())
        url_infos[url] = create_url_info(tfds, path.read_bytes(), path.name)
    monkeypatch.setattr(builder_class, "url_infos", url_infos)
    assert_examples(mk.load_data("imagenet_resized/64x64", labels=True), pixels[:2], [0, 1])


def test_checksum_mismatch_names_the_url(tfds, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("data.bin").write_bytes(b"quota exceeded")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data.bin"
        builder_class = register_builder(tfds, "changed_images", IMAGES, url)
        builder_class.url_infos = {url: create_url_info(tfds, b"original", "data.bin")}
        with pytest.raises(mk.InputError, match=r"data\.bin.*wrong checksum.*manual"):
            mk.load_data("changed_images")
        server.shutdown()


@pytest.mark.parametrize("is_listening", [False, True], ids=["refused", "timeout"])
def test_failed_download_explains_local_files(tfds, proxy, monkeypatch, is_listening):
    if is_listening:
        proxy.listen()
    monkeypatch.setattr(tfds_source, "_TIMEOUT_SECONDS", 0.3)
    with pytest.raises(
        mk.InputError, match=r"could not be downloaded.*directory of images, an \.npz"
    ):
        mk.load_data("mnist")


@pytest.mark.both_backends
def test_gpu_is_hidden_from_tensorflow_only_under_another_backend(tfds, monkeypatch):
    import tensorflow as tf

    calls = []
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *args: calls.append(args))
    with pytest.raises(mk.InputError, match="no class labels"):
        mk.load_data("celeb_a", labels=True)
    assert calls == ([] if keras.backend.backend() == "tensorflow" else [([], "GPU")])


def test_ali_recipes_use_the_papers_data():
    svhn, extra_example_count = mk.load_recipe("svhn_ali"), 531_131
    assert svhn.data.source == "svhn_cropped@extra"
    assert svhn.training.steps == 100 * (extra_example_count // svhn.training.batch_size)
    assert mk.load_recipe("celeba_ali").data.crop == 1
