"""The Typer application, and what all its commands have in common."""

import functools
import inspect
import io
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer

from bytewall.cli.exits import ERROR_EXIT, CommandExit
from bytewall.cli.wildcards import expanded
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.text import printable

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
        if sys.stderr:
            with suppress(OSError):  # a result stands even if its progress cannot be shown
                print(printable(record.getMessage()), file=sys.stderr, flush=True)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("bytewall", version("bytewall"), flush=True)
        raise typer.Exit


@app.callback()
def _program_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def report_failure(error: Exception) -> None:
    if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has all that it wants
        return
    if log.isEnabledFor(logging.DEBUG):
        sys.excepthook(type(error), error, error.__traceback__)
    expected = isinstance(error, BytewallError | OSError)
    log.error("error: %s", error if expected else f"{error!r} (--debug shows where)")


def command(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command. It gains `--quiet` and `--debug`, and its failures become one line and exit 2."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(*, quiet: bool, debug: bool, **arguments: Any) -> None:
            log.handlers = [_StderrHandler()]
            log.propagate = False
            log.setLevel(logging.DEBUG if debug else logging.WARNING if quiet else logging.INFO)
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(errors="backslashreplace")
            try:
                function(**{name: expanded(value) for name, value in arguments.items()})
            except typer.Exit as done:
                raise CommandExit(done.exit_code) from None
            except Exception as error:
                report_failure(error)
                raise CommandExit(ERROR_EXIT) from None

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
