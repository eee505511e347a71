"""Wall-clock time and peak memory."""

import resource
import statistics
import time
from collections.abc import Callable
from typing import Any


def measure_seconds(function: Callable[[], Any], repeat_count: int = 1) -> float:
    """Returns the median duration of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def get_peak_megabytes() -> int:
    """Returns the peak resident set size of this process."""
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
