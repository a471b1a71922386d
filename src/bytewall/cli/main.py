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


def _load_app(command: str = "") -> Any:
    """With only that command, if a module has its name: Typer takes milliseconds to set up each one."""
    for module in [command] if command in _COMMAND_MODULES else _COMMAND_MODULES:
        import_module(f"bytewall.cli.{module}")
    return import_module("bytewall.cli.app").app


def __getattr__(name: str) -> Any:
    """`app` is loaded late, so that `main` also sees a broken installation fail."""
    if name != "app":
        raise AttributeError(name)
    return _load_app()


def main() -> None:
    """Python and Typer exit with 1 on their own failures, which here would mean a detection."""
    try:
        # Given its arguments, Typer leaves them alone on Windows too.
        _load_app(*sys.argv[1:2])(sys.argv[1:], prog_name="bytewall")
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
