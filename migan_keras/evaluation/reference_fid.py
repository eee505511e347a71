"""The reference FID and Inception Score, computed by torch-fidelity, an optional dependency."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from migan_keras.evaluation.extractors.pretrained import convert_to_rgb
from migan_keras.evaluation.inception_metrics import SPLIT_COUNT, InceptionMetrics
from migan_keras.models.preset_format import compute_file_digest
from migan_keras.utils import files
from migan_keras.utils.console import console, log_message
from migan_keras.utils.errors import InputError

# PyTorch names a published file after the first eight digits of its SHA-256.
_REFERENCE_DIGEST = "6726825d"
_REFERENCE_FILE_NAME = f"weights-inception-2015-12-05-{_REFERENCE_DIGEST}.pth"
_MIN_FREE_GPU_BYTES = 2**32


class ReferenceFid:
    """Calls torch-fidelity. The constructor verifies that the library and its weights load.

    Args:
        source: `True` for the weights that torch-fidelity downloads, or the path of a local file.
        example_shape: The shape of one example.
    """

    def __init__(self, source: Any, example_shape: tuple[int, ...]) -> None:
        received = f"Received: reference_fid={source!r}"
        if source is not True and not isinstance(source, str | os.PathLike):
            raise InputError(
                f"reference_fid must be True, False or the path of a weights file. {received}"
            )
        if len(example_shape) != 3:
            raise InputError(f"FID is for images, and the examples are vectors. {received}")
        path = None if source is True else Path(source).expanduser()
        if path and not path.is_file():
            raise InputError(f"There is no file of Inception weights at {path}. {received}")
        try:
            import torch
            import torch_fidelity
        except ImportError as error:
            raise InputError(
                f"The reference FID needs torch-fidelity, which could not be imported ({error}). "
                "Run `pip install torch-fidelity`, or use the extractor 'inception', which "
                f"computes FID with other weights. {received}"
            ) from None
        self._torch, self._library = torch, torch_fidelity
        self._weights_path = path and str(path)
        try:
            if path:  # torch-fidelity would run any code that is pickled in the file.
                torch.load(path, map_location="cpu", weights_only=True)
            torch_fidelity.FeatureExtractorInceptionV3(
                "inception-v3-compat", ["2048"], feature_extractor_weights_path=self._weights_path
            )
        except Exception as error:  # Downloading and unpickling raise many exception types.
            raise InputError(
                f"torch-fidelity could not {'load' if path else 'download'} the Inception weights "
                f"({type(error).__name__}). Get {_REFERENCE_FILE_NAME} from the releases of "
                f"github.com/toshas/torch-fidelity, and pass its path. {received}"
            ) from error
        self._digest = compute_file_digest(path) if path else _REFERENCE_DIGEST
        self._name = f"{path.name} (SHA-256 {self._digest[:8]})" if path else _REFERENCE_FILE_NAME

    def _create_dataset(self, pixels: np.ndarray) -> Any:
        """Returns a PyTorch dataset of 3 x H x W uint8 tensors."""
        torch = self._torch

        class ImageDataset(torch.utils.data.Dataset):  # type: ignore[name-defined]
            def __len__(self) -> int:
                return len(pixels)

            def __getitem__(self, index: int) -> Any:
                image = convert_to_rgb(pixels[index][None])[0]
                return torch.from_numpy(image.transpose(2, 0, 1).copy())

        return ImageDataset()

    def compute_metrics(self, real: np.ndarray, generated: np.ndarray) -> InceptionMetrics:
        """Returns FID and Inception Score for uint8 images. Real features are cached on disk."""
        cache_key = hashlib.sha256(f"{self._digest} {real.shape}".encode())
        cache_key.update(np.ascontiguousarray(real).data)
        log_message(f"Computing the reference FID of {len(generated):,} samples.")
        metrics = self._library.calculate_metrics(
            input1=self._create_dataset(generated),
            input2=self._create_dataset(real),
            input2_cache_name=cache_key.hexdigest()[:32],
            cache_root=str(files.get_cache_directory("torch_fidelity")),
            fid=True,
            isc=True,
            isc_splits=SPLIT_COUNT,
            feature_extractor_weights_path=self._weights_path,
            cuda=self._has_free_gpu(),
            save_cpu_ram=True,  # Disables worker processes: forking the backend's threads can hang.
            verbose=console.is_terminal,
        )
        return InceptionMetrics(
            f"torch-fidelity with {self._name}",
            self._digest.startswith(_REFERENCE_DIGEST),
            metrics["frechet_inception_distance"],
            metrics["inception_score_mean"],
            metrics["inception_score_std"],
        )

    def _has_free_gpu(self) -> bool:
        """Returns whether PyTorch has a GPU whose memory the Keras backend has not reserved."""
        try:
            cuda = self._torch.cuda
            return cuda.is_available() and cuda.mem_get_info()[0] >= _MIN_FREE_GPU_BYTES
        except RuntimeError:  # There is too little free memory to create a CUDA context.
            return False
