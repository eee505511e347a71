"""Downloads presets into a cache, which is updated atomically."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import requests
from filelock import FileLock
from huggingface_hub import constants as hub_constants
from huggingface_hub.utils import build_hf_headers

from migan_keras.models import preset_format
from migan_keras.models.preset_format import MANIFEST, WEIGHTS
from migan_keras.utils import files
from migan_keras.utils.console import create_progress_bar
from migan_keras.utils.errors import InputError

TIMEOUT_SECONDS = 15.0

_HUB_SCHEME = "hf://"
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def _resolve_url(preset_url: str, file_name: str) -> str:
    """Returns the HTTP URL of the file `file_name` of the preset at `preset_url`."""
    if not preset_url.startswith(_HUB_SCHEME):
        return f"{preset_url}/{file_name}"
    try:
        uri = huggingface_hub.parse_hf_uri(preset_url)
        return huggingface_hub.hf_hub_url(
            uri.id, file_name, subfolder=uri.path_in_repo, repo_type=uri.type, revision=uri.revision
        )
    except ValueError as error:
        raise InputError(
            f"{preset_url} is not of the form hf://OWNER/REPOSITORY[@REVISION][/DIRECTORY]: {error}"
        ) from error


def _check_offline_mode(preset_url: str) -> None:
    hub_prefixes = (_HUB_SCHEME, f"{hub_constants.ENDPOINT}/")
    if preset_url.startswith(hub_prefixes) and huggingface_hub.is_offline_mode():
        raise InputError(
            f"{preset_url} cannot be downloaded while HF_HUB_OFFLINE is set. Unset it, or pass the "
            "path of a local copy of the preset."
        )


def _validate_https(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme != "https" and not (
        parts.scheme == "http" and parts.hostname in _LOOPBACK_HOSTS
    ):
        raise InputError(f"{url} is not an https:// URL, so its checksum could not be trusted.")


def _stream_file(preset_url: str, name: str, max_bytes: int) -> Iterator[bytes]:
    """Streams a file. `hf_hub_download` cannot stop at a size limit, so it is not used."""
    url = _resolve_url(preset_url, name)
    headers = build_hf_headers() if preset_url.startswith(_HUB_SCHEME) else {}
    _validate_https(url)
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            _validate_https(response.url)
            if not response.ok:
                raise InputError(f"{url} returned HTTP {response.status_code}. Check the URL.")
            for chunk in response.iter_content(2**16):
                if (max_bytes := max_bytes - len(chunk)) < 0:
                    raise InputError(
                        f"{url} exceeds its size limit, so the download was aborted. Check the URL."
                    )
                yield chunk
    except requests.RequestException as error:
        raise InputError(
            f"{url} could not be downloaded ({type(error).__name__}). Try again, or copy the "
            "preset's directory to this machine and pass its path."
        ) from error


def _is_cache_valid(directory: Path) -> bool:
    if not ((directory / MANIFEST).exists() and (directory / WEIGHTS).exists()):
        return False
    return (
        preset_format.compute_file_digest(directory / WEIGHTS).encode()
        in (directory / MANIFEST).read_bytes()
    )


def download_preset(preset_url: str, refresh: bool = False) -> Path:
    """Returns the cache directory of a preset, after downloading it if absent or if `refresh`."""
    preset_url = preset_url.removesuffix(f"/{MANIFEST}").rstrip("/")
    key = hashlib.sha256(_resolve_url(preset_url, MANIFEST).encode()).hexdigest()[:32]
    directory = files.get_cache_directory("presets") / key
    with FileLock(directory.with_suffix(".lock")):
        directory.mkdir(exist_ok=True)  # Keeps the staging directory inside the locked one.
        files.remove_temporary_files(directory)
        if _is_cache_valid(directory) and not refresh:
            return directory
        _check_offline_mode(preset_url)
        text = b"".join(_stream_file(preset_url, MANIFEST, preset_format.MAX_MANIFEST_BYTES))
        expected = preset_format.parse_manifest(text, preset_url)["weights"]
        with files.stage_directory(directory) as staging_directory:
            with (staging_directory / WEIGHTS).open("wb") as file, create_progress_bar() as bar:
                task = bar.add_task("Downloading", total=expected["bytes"])
                for chunk in _stream_file(preset_url, WEIGHTS, expected["bytes"]):
                    bar.advance(task, file.write(chunk))
            if preset_format.compute_file_digest(staging_directory / WEIGHTS) != expected["sha256"]:
                raise InputError(
                    f"The weights from {preset_url} fail their SHA-256 check. Try again."
                )
            (staging_directory / MANIFEST).write_bytes(text)
    return directory
