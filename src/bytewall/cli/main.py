"""The entry point. Command modules import the library inside their functions, to keep `--help` quick."""

import gc
import sys
from importlib import import_module

from bytewall.cli.app import app

_COMMAND_MODULES: list[str] = [
    "demo",
    "inspect",
    "train",
    "scan",
    "evaluate",
    "explain",
    "proxies",
    "search",
    "flip",
    "audit",
    "convert",
]

for _module in _COMMAND_MODULES:
    import_module(f"bytewall.cli.{_module}")


def main() -> None:
    try:
        app(prog_name="bytewall")
    finally:
        # Collecting torch's objects at exit would take a quarter of a one-file scan. Triton, which
        # training loads, would report its own as leaks if they were left.
        if "triton" not in sys.modules:
            gc.freeze()
