"""The entry point. Command modules import the library inside their functions, to keep `--help` quick."""

import os
import sys
from importlib import import_module
from typing import Any

from bytewall.cli.exits import ERROR_EXIT, FOUND_EXIT, CommandExit

_COMMAND_MODULES: list[str] = [
    "demo",
    "inspect",
    "train",
    "goodware",
    "scan",
    "serve",
    "evaluate",
    "calibrate",
    "compare",
    "explain",
    "proxies",
    "search",
    "flip",
    "audit",
    "convert",
]


def load_app(command: str = "") -> Any:
    """With only that command, if a module has its name: Typer takes milliseconds to set up each one."""
    for module in [command] if command in _COMMAND_MODULES else _COMMAND_MODULES:
        import_module(f"bytewall.cli.{module}")
    return import_module("bytewall.cli.app").app


def main() -> None:
    """Python and Typer exit with 1 on their own failures, which here would mean a detection."""
    try:
        # It is loaded in here, so that a broken installation exits with 2 as well.
        # Given its arguments, Typer leaves them alone on Windows too.
        load_app(*sys.argv[1:2])(sys.argv[1:], prog_name="bytewall")
    except CommandExit:
        raise
    except SystemExit as stop:
        sys.exit(ERROR_EXIT if stop.code == FOUND_EXIT or isinstance(stop.code, str) else stop.code)
    except Exception:
        sys.__excepthook__(*sys.exc_info())
        sys.exit(ERROR_EXIT)
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Python would try it again at exit, and replace the exit code on failing."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
