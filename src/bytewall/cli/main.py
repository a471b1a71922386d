"""The entry point. Command modules import the library inside their functions, to keep `--help` quick."""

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
    app(prog_name="bytewall")
