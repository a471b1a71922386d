"""The options that say how samples and labels are read, for every command that reads them."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bytewall.cli.options import comma_list
from bytewall.corpus.options import ReadOptions

Command = Callable[..., None]

# For each field of ReadOptions: its type on the command line, a name for its value, and its help.
_LABEL_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "samples": (Path | None, "PATH", "Folder or archive that label files refer to.  [default: their folder]"),
    "path_column": (str | None, "NAME", "Column of paths."),
    "hash_column": (str | None, "NAME", "Column of hashes."),
    "label_column": (str | None, "NAME", "Column of labels."),
    "date_column": (str | None, "NAME", "Column of dates, to split by time."),
    "split_column": (str | None, "NAME", "Column that says train, validation or test."),
    "benign_labels": (str | None, "A,B", "Further labels or folder names that mean benign."),
    "malicious_labels": (str | None, "A,B", "Further ones that mean malicious; '*' for all the rest."),
    "date_format": (str | None, "FORMAT", "How dates are written, as in %d/%m/%Y."),
    "ignore_dates": (bool, None, "Split by hash even if the labels carry dates."),
    "encoding": (str | None, "NAME", "Text encoding of label files.  [default: UTF-8 or UTF-16]"),
    "max_memory_mb": (int, "N", "Memory for samples from compressed tars and nested archives."),
}
_FILE_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "password": (str, "TEXT", "Password of zip and 7z archives."),
    "max_file_mb": (int, "N", "Refuse larger samples."),
    "max_expansion": (int, "N", "Refuse archives that unpack to more times their size."),
    "max_nesting": (int, "N", "Refuse more layers of archives and compression."),
}
_SCAN_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "max_scan_seconds": (int, "N", "Give up unpacking a file after this long, for each 100 MB of it."),
    "max_scan_mb": (int | None, "N", "Give up once it has unpacked to this much.  [default for serve: 512]"),
}
_LISTS = ("benign_labels", "malicious_labels")


def with_read_options(function: Command) -> Command:
    """Under `@command(...)`: add the options, and pass them on as the parameter `read_options`."""
    return _with_options(function, _LABEL_OPTIONS | _FILE_OPTIONS)


def with_file_options(function: Command) -> Command:
    """The same for a command that reads files but no labels."""
    return _with_options(function, _FILE_OPTIONS)


def with_scan_options(function: Command) -> Command:
    """The same for a command that scans files from strangers."""
    return _with_options(function, _FILE_OPTIONS | _SCAN_OPTIONS)


def _with_options(function: Command, table: dict[str, tuple[Any, str | None, str]]) -> Command:
    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        chosen = {name: arguments.pop(name) for name in table}
        chosen |= {name: tuple(comma_list(chosen[name] or "")) for name in _LISTS if name in chosen}
        function(**arguments, read_options=ReadOptions(**chosen))

    own = [each for each in inspect.signature(function).parameters.values() if each.name != "read_options"]
    added = [_parameter(name, *description) for name, description in table.items()]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    return run


def _parameter(name: str, kind: Any, metavar: str | None, text: str) -> inspect.Parameter:
    option = Option(
        f"--{name.replace('_', '-')}",
        metavar=metavar,
        help=text,
        min=1 if kind in (int, int | None) else None,
    )
    default = None if name in _LISTS else getattr(ReadOptions(), name)
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=Annotated[kind, option])
