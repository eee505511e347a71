"""Hides the frameworks' native logs, but prints their last messages if the process crashes.

Their C++ code writes to file descriptor 2 at any log level, and an abort runs no Python code. So
descriptor 2 is a pipe to a child process, which runs this file and outlives a crash. The command
itself stays in the original process, which keeps its signal handling and its exit status.
"""

import atexit
import collections
import contextlib
import faulthandler
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator

_MAX_BUFFERED_LINES = 40
_NORMAL_EXIT_MARKER = b"migan: normal exit\n"
_FATAL_LINE = re.compile(rb"F\d{4} |terminate called|Fatal Python error")
# Non-fatal Abseil log records, and the lines without a prefix that occur in successful runs.
_ROUTINE_LINE = re.compile(
    rb"[IWE]\d{4} |\s*$|WARNING: All log messages before|To enable the following instructions"
    rb"|=== Source Location Trace|\S+\.(cc|h):\d+$|\s*\[\[.*\]\]$|Extension modules: "
)


def start_filter() -> None:
    """Redirects descriptor 2 to the filter process. `sys.stderr` keeps the original stream."""
    read_descriptor, write_descriptor = os.pipe()
    # In its own session, the filter does not receive the signals sent to the process group.
    subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=read_descriptor,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    sys.stderr = open(os.dup(2), "w", buffering=1, errors="replace")  # noqa: SIM115
    os.dup2(write_descriptor, 2)
    os.close(read_descriptor)
    os.close(write_descriptor)
    faulthandler.enable(2, all_threads=False)
    atexit.register(_report_normal_exit)


def _report_normal_exit() -> None:
    with contextlib.suppress(OSError):  # A job scheduler may have terminated the filter first.
        os.write(2, _NORMAL_EXIT_MARKER)


def select_crash_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the last non-routine lines, if one is fatal or the stream has no exit marker."""
    buffered_lines = collections.deque[bytes](maxlen=_MAX_BUFFERED_LINES)
    has_crashed = has_exited_normally = False
    for line in lines:
        if line.endswith(_NORMAL_EXIT_MARKER):
            has_exited_normally = True
            buffered_lines.clear()
        elif not _ROUTINE_LINE.match(line):
            buffered_lines.append(line)
        # A container stops with its main process, so a fatal line cannot wait for end of file.
        has_crashed = has_crashed or bool(_FATAL_LINE.match(line))
        while has_crashed and buffered_lines:
            yield buffered_lines.popleft()
    # TensorFlow also logs harmless errors during interpreter shutdown, after the marker.
    if not has_exited_normally:
        yield from buffered_lines


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows sends Ctrl-C to the whole console.
    for crash_line in select_crash_lines(sys.stdin.buffer):
        os.write(2, crash_line)
