import signal

import pytest
from support import run_python

# Runs the real entry point with a stub command that simulates the frameworks' native code.
SCRIPT = r"""
import ctypes, os, resource, signal, sys, types
import migan_cli.main

def run_command(*arguments, **options):
    os.write(2, b"I0000 00:00:1.0 1 cpu_feature_guard.cc:227] This binary is optimized\n")
    os.write(2, b"To enable the following instructions: AVX2 FMA\n")
    os.write(2, b"\t [[{{node PyFunc}}]]\ntensorflow/core/data/captured_function.cc:953\n")
    print("progress", file=sys.stderr)
    STATEMENT

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.default_int_handler)
os.setsid()
sys.argv = ["migan", "train"]
migan_cli.commands = types.SimpleNamespace(train=run_command, EXPECTED_ERRORS=(OSError,))
sys.exit(migan_cli.main.main())
"""


def run_statement(statement):
    return run_python("-c", SCRIPT.replace("STATEMENT", statement), check=False, MIGAN_DEBUG="")


@pytest.mark.parametrize(
    ("statement", "expected_status", "expected_message"),
    [
        (r"os.write(2, b'what(): bad_alloc\n'); os.abort()", -signal.SIGABRT, "what(): bad_alloc"),
        (r"os.write(2, b'F0000 Check failed\n'); os.abort()", -signal.SIGABRT, "Check failed"),
        (r"os.write(2, b'x\n' * 99999 + b'LLVM ERROR'); os._exit(1)", 1, "LLVM ERROR"),
        ("ctypes.string_at(0)", -signal.SIGSEGV, "Segmentation fault"),
    ],
)
def test_a_crash_prints_the_native_message(statement, expected_status, expected_message):
    result = run_statement(statement)
    assert result.returncode == expected_status
    assert expected_message in result.stderr
    assert "AVX2" not in result.stderr and result.stderr.count("\n") < 50


@pytest.mark.parametrize(
    ("statement", "expected_status"),
    [
        ("os.write(2, b'unknown log line')", 0),
        (r"os.write(2, migan_cli.native_logs._NORMAL_EXIT_MARKER + b'shutdown\n'); os._exit(0)", 0),
        ("os.killpg(0, signal.SIGINT); signal.pause()", 130),
        ("os.killpg(0, signal.SIGTERM); signal.pause()", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_normal_exits_and_signals_print_no_native_logs(statement, expected_status):
    result = run_statement(statement)
    assert (result.returncode, result.stderr) == (expected_status, "progress\n")
