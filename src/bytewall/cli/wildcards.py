"""Windows shells leave `*` and `~` to the program. Typer would expand them in labels and passwords too."""

import glob
import os
from pathlib import Path
from typing import Any

SHELL_EXPANDS = os.name != "nt"


def expanded(argument: Any) -> Any:
    """A command's argument as a Unix shell would have passed it, if it is a path or a list of paths."""
    if SHELL_EXPANDS:
        return argument
    if isinstance(argument, Path):
        matches = _matches(argument)
        return matches[0] if len(matches) == 1 else argument
    if isinstance(argument, list) and all(isinstance(each, str | Path) for each in argument):
        return [match for each in argument for match in _matches(each)]
    return argument


def _matches(pattern: str | Path) -> list[Any]:
    if os.path.lexists(pattern):
        return [pattern]
    spelled_out = os.path.expandvars(os.path.expanduser(pattern))
    return [type(pattern)(match) for match in sorted(glob.glob(spelled_out, recursive=True)) or [spelled_out]]
