"""The Typer application, and what all its commands have in common."""

import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.text import printable

ERROR_EXIT = 2

app = typer.Typer(
    help="Train raw-byte malware detectors that resist evasion, and measure how far they resist.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SWITCHES = {"quiet": "Show no progress.", "debug": "Show a traceback on failure."}


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def command(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command. It gains `--quiet` and `--debug`, and its failures become one line and exit 2."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(*, quiet: bool, debug: bool, **arguments: Any) -> None:
            log.handlers = [_StderrHandler()]
            log.propagate = False
            log.setLevel(logging.DEBUG if debug else logging.WARNING if quiet else logging.INFO)
            try:
                function(**arguments)
            except (typer.Exit, typer.Abort):
                raise
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise typer.Exit(ERROR_EXIT) from None
            except Exception as error:
                if debug:
                    sys.excepthook(*sys.exc_info())
                expected = isinstance(error, BytewallError | OSError)
                log.error("error: %s", error if expected else f"{error!r} (--debug shows where)")
                raise typer.Exit(ERROR_EXIT) from None

        switches = [
            inspect.Parameter(
                switch,
                inspect.Parameter.KEYWORD_ONLY,
                default=False,
                annotation=Annotated[bool, typer.Option(f"--{switch}", help=text)],
            )
            for switch, text in _SWITCHES.items()
        ]
        parameters = [*inspect.signature(function).parameters.values(), *switches]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return app.command(name, short_help=inspect.getdoc(function))(run)

    return register
