"""Parses the command line, configures the process, and reports errors as one-line messages."""

import importlib.metadata
import importlib.util
import logging
import os
import sys
import warnings

from migan_cli import native_logs, usage
from migan_cli.errors import UsageError


def _select_backend(command: str) -> None:
    has_tensorflow = importlib.util.find_spec("tensorflow") is not None
    if command == "export" and has_tensorflow:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    elif not has_tensorflow:
        os.environ.setdefault("KERAS_BACKEND", "jax")


def suppress_framework_logs() -> None:
    native_logs.start_filter()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def _report_error(message: object, exit_status: int) -> int:
    print(f"migan: {message}", file=sys.stderr)
    return exit_status


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name == "--version":
        print(importlib.metadata.version("migan-keras"))
        return 0
    try:
        if name in ("--help", "-h", "help"):
            print(usage.format_help(None))
            return 0
        usage.get_command(name)
        if {"--help", "-h"} & set(arguments):
            print(usage.format_help(name))
            return 0
        positional_arguments, options = usage.parse(name, arguments)
    except UsageError as error:
        return _report_error(error, 2)

    _select_backend(name)
    if not os.environ.get("MIGAN_DEBUG"):
        suppress_framework_logs()
    try:
        from migan_cli import commands
    except ImportError as error:
        return _report_error(error, 1)
    except KeyboardInterrupt:
        return 130
    try:
        getattr(commands, name)(*positional_arguments, **options)
    except commands.EXPECTED_ERRORS as error:
        if os.environ.get("MIGAN_DEBUG"):
            raise
        return _report_error(str(error) or "There is not enough memory.", 1)
    except KeyboardInterrupt:
        return 130
    return 0
