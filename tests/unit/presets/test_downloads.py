import http.server
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants as hub_constants
from support import build_small_gan

import migan_keras as mk
from migan_keras import presets
from migan_keras.presets import downloads


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault = self.server.fault if self.path.endswith(".npz") else None
        content = (self.server.directory / self.path.rsplit("/", 1)[1]).read_bytes()
        if fault == "timeout":
            return time.sleep(1)
        content = {"corrupted": content[::-1], "oversized": content * 50}.get(fault, content)
        self.send_response(404 if fault == "missing" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if fault == "truncated" else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def preset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served") / "preset"
    build_small_gan().save_preset(directory)
    return directory


@pytest.fixture
def server(preset_directory):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.directory, server.fault, server.requests = preset_directory, None, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def assert_downloads_preset(url, server):
    expected_weights = np.load(server.directory / "weights.npz")
    np.testing.assert_array_equal(
        mk.from_preset(url).generator.get_weights()[0], expected_weights["arr_0"]
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("truncated", "could not be downloaded"),
        ("corrupted", "SHA-256"),
        ("missing", "404"),
        ("oversized", "exceeds its size limit"),
        ("timeout", "Timeout"),
    ],
)
def test_failed_download_leaves_cache_empty(server, monkeypatch, fault, message):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    server.fault = fault
    with pytest.raises(mk.InputError, match=message):
        mk.from_preset(server.url)
    assert [path for path in Path(".cache").rglob("*.*") if path.suffix != ".lock"] == []
    server.fault = None
    assert_downloads_preset(server.url, server)


def test_concurrent_downloads_fetch_once_and_corrupted_cache_is_repaired(server):
    with ThreadPoolExecutor(2) as pool:
        (directory,) = set(pool.map(downloads.download_preset, [server.url] * 2))
    assert server.requests == ["/preset.json", "/weights.npz"]
    (directory / "weights.npz").write_bytes(b"corrupted")
    assert_downloads_preset(server.url + "/", server)


@pytest.fixture
def hub(server, monkeypatch):
    """Points huggingface_hub at the loopback server, without the user's token."""
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub_constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub_constants, "ENDPOINT", server.url)
    monkeypatch.setattr(hub_constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", False)
    return server


def test_hub_urls_and_mirror_resolve(hub, monkeypatch):
    monkeypatch.setenv("MIGAN_ZOO_MIRROR", hub.url + "/zoo/")
    expected_weights = (hub.directory / "weights.npz").read_bytes()
    for source, expected_path in {
        "hf://owner/models": "/owner/models/resolve/main",
        "hf://owner/models@v2/shoes": "/owner/models/resolve/v2/shoes",
        "hf://owner/models@refs/pr/3/shoes": "/owner/models/resolve/refs%2Fpr%2F3/shoes",
        "hf://owner/models@team%2Fbranch": "/owner/models/resolve/team%2Fbranch",
        "hf://datasets/owner/models/preset.json": "/datasets/owner/models/resolve/main",
        "any_name": "/zoo/any_name",
    }.items():
        assert (presets.locate_preset(source) / "weights.npz").read_bytes() == expected_weights
        assert hub.requests[-1] == f"{expected_path}/weights.npz"
    for source in ("hf://owner", "hf://owner/models@", "hf://buckets/owner/models"):
        with pytest.raises(mk.InputError, match="not of the form"):
            mk.from_preset(source)


def test_hub_offline_mode_loads_only_cached_presets(hub, monkeypatch):
    cache_directory = downloads.download_preset("hf://owner/cached")
    hub.requests.clear()
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)
    assert downloads.download_preset("hf://owner/cached") == cache_directory
    for url, refresh in (
        ("hf://owner/other", False),
        (f"{hub.url}/owner/other/resolve/main", False),
        ("hf://owner/cached", True),
    ):
        with pytest.raises(mk.InputError, match="HF_HUB_OFFLINE"):
            downloads.download_preset(url, refresh)
    assert hub.requests == []


def test_plain_http_is_rejected_before_any_request(server, monkeypatch):
    monkeypatch.setattr(downloads, "_LOOPBACK_HOSTS", ())
    with pytest.raises(mk.InputError, match="not an https"):
        mk.from_preset(server.url)
    assert server.requests == []
