"""The settings that a search tries."""

import itertools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bytewall.errors import BytewallError
from bytewall.search.results import Candidate
from bytewall.storage import StrPath
from bytewall.training.settings import Settings

# What decides a training run. Its epochs are stops along the way, and share its checkpoint.
RUN_AXES = ("budget", "dense_dropout", "input_dropout")
AXES = (*RUN_AXES, "epochs")
Run = tuple[float, ...]


@dataclass(frozen=True)
class Grid:
    """Every combination is one model. The defaults are the paper's 375."""

    budget: tuple[float, ...] = (0.0, 0.0025, 0.005, 0.01, 0.03)
    dense_dropout: tuple[float, ...] = (0.0, 0.1, 0.3, 0.5, 0.75)
    input_dropout: tuple[float, ...] = (0.0, 0.05, 0.25, 0.5, 0.75)
    epochs: tuple[int, ...] = (1, 2, 3)

    def candidates(self) -> list[Candidate]:
        combinations = itertools.product(self.budget, self.dense_dropout, self.input_dropout, self.epochs)
        return [Candidate(f"{run_name(own[:3])}-epochs{own[3]}", *own) for own in combinations]


def run_of(candidate: Candidate) -> Run:
    return tuple(getattr(candidate, axis) for axis in RUN_AXES)


def run_name(run: Run) -> str:
    return "budget{}-dense{}-input{}".format(*run)


def read_grid(source: StrPath | Mapping[str, Any] | None) -> Grid:
    """From a TOML file, or the same lists in a mapping. A list that is left out keeps the paper's values."""
    if source is None or isinstance(source, Mapping):
        return _checked(source or {})
    try:
        return _checked(tomllib.loads(Path(source).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise BytewallError(f"{source}: cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise BytewallError(f"{source}: is not TOML in UTF-8 ({error})") from error
    except BytewallError as error:
        raise BytewallError(f"{source}: {error}") from error


def _checked(lists: Mapping[str, Any]) -> Grid:
    if unknown := [name for name in lists if name not in AXES]:
        raise BytewallError(f"a grid has no {unknown[0]!r}; its lists are {', '.join(AXES)}")
    return Grid(**{name: _checked_axis(name, values) for name, values in lists.items()})


def _checked_axis(name: str, given: Any) -> tuple[Any, ...]:
    kind = int if name == "epochs" else float
    values = given if isinstance(given, list | tuple) else [given]
    if not values or any(isinstance(value, bool) or not isinstance(value, int | kind) for value in values):
        raise BytewallError(f"{name} must list {'whole ' * (kind is int)}numbers, not {given!r}")
    for value in values:
        Settings(**{name: value})  # refuses what training would
    return tuple(sorted({kind(value) for value in values}))
