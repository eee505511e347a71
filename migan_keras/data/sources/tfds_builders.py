"""Finds the TFDS builder for a name, and downloads and prepares its data."""

import contextlib
import difflib
import urllib.parse
from pathlib import Path
from typing import Any

import keras
import requests

from migan_keras.utils.console import log_message
from migan_keras.utils.errors import InputError

LOCAL_FILES_HINT = (
    "To train on local files, pass a directory of images, an .npz or an .npy as the data; "
    "'fashion_mnist_10k' ships with the package."
)


def get_builder(name: str) -> Any:
    """Returns the TFDS builder for `name`, without network access."""
    try:
        import tensorflow as tf
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.utils import gcs_utils
    except ImportError:
        raise InputError(
            f"{name!r} is not a file or directory, and TFDS names need TensorFlow and "
            f"tensorflow-datasets. {LOCAL_FILES_HINT}"
        ) from None
    if keras.backend.backend() != "tensorflow":
        # TensorFlow would reserve the GPU memory that the backend needs. The call raises only if
        # the caller's own code has already initialized TensorFlow's devices.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
    # The lookup of metadata in Google's bucket retries for minutes when there is no network.
    gcs_utils._is_gcs_disabled = True
    try:
        return tfds.builder(name)
    except (tfds.core.registered.DatasetNotFoundError, ValueError):
        valid_names = tfds.list_builders(with_community_datasets=False)
        matches = difflib.get_close_matches(
            name, [*valid_names, "gaussians", "fashion_mnist_10k"], n=1
        )
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        raise InputError(f"{name!r} is not a file, a directory or a TFDS dataset.{hint}") from None


def _add_connection_check(builder: Any, timeout_seconds: float) -> None:
    """Makes `builder` test each host before it downloads from it, since TFDS sets no timeout.

    Only the download manager knows which URLs the builder's config needs and has no local copy of.
    """
    create_manager, checked_hosts = builder._make_download_manager, set()

    def create_checking_manager(**arguments: Any) -> Any:
        manager = create_manager(**arguments)
        download = manager._download

        def check_and_download(resource: Any) -> Any:
            url = urllib.parse.urlsplit(resource.url)
            if url.scheme in ("http", "https") and url.netloc not in checked_hosts:
                with requests.get(resource.url, stream=True, timeout=timeout_seconds) as response:
                    response.raise_for_status()
                checked_hosts.add(url.netloc)
            return download(resource)

        manager._download = check_and_download
        return manager

    builder._make_download_manager = create_checking_manager


def prepare_dataset(builder: Any, timeout_seconds: float) -> None:
    """Downloads and prepares the data. A failure raises `InputError` with the alternatives."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import download_manager, extractor

    manual_directory = Path(builder.data_dir_root, "downloads", "manual")
    hint = f"{LOCAL_FILES_HINT} TFDS also reads the original archives from {manual_directory}."
    _add_connection_check(builder, timeout_seconds)
    log_message(f"Preparing {builder.name} with TFDS in {builder.data_dir}")
    try:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except download_manager.NonMatchingChecksumError as error:
        raise InputError(
            f"A file of the dataset {builder.name!r} is incomplete, has changed, or is a server's "
            f"error page. {str(error).splitlines()[0].rstrip(':')}. {hint}"
        ) from error
    except (OSError, AssertionError, tfds.download.DownloadError, extractor.ExtractError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
        raise InputError(
            f"The dataset {builder.name!r} could not be downloaded and prepared ({cause}). {hint}"
        ) from error
