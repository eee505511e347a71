"""What the benchmark scripts share. Importing this package does not import Keras."""

import os

from common.results import Row, create_parser, get_package_version, publish_results
from common.timing import get_peak_megabytes, measure_seconds

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# A script and its workers share one GPU, and by default each would reserve most of its memory.
os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")

__all__ = [
    "Row",
    "create_parser",
    "get_package_version",
    "get_peak_megabytes",
    "measure_seconds",
    "publish_results",
]
