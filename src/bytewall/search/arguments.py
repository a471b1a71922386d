"""Refusing bad arguments before any work starts."""

from collections.abc import Collection
from pathlib import Path

from bytewall.errors import BytewallError
from bytewall.storage import StrPath


def choice(what: str, given: str, known: Collection[str]) -> str:
    if not isinstance(given, str):
        raise BytewallError(
            f"the {what} is a name, not a {type(given).__name__}; choose from {', '.join(known)}"
        )
    if (name := given.strip().lower().replace("-", "_")) not in known:
        raise BytewallError(f"unknown {what} {given!r}; choose from {', '.join(known)}")
    return name


def check_counts(**counts: int) -> None:
    for name, value in counts.items():
        if value < 1:
            raise BytewallError(f"{name} must be at least 1, not {value}")


def check_folders(out: Path, models: StrPath | None) -> None:
    if models is not None and Path(models).resolve() == out.resolve():
        raise BytewallError(f"{out}: holds the models to rank; choose another folder for the results")


def check_combination(scenario: str, grid: object, models: object, rates: object, predictor: object) -> None:
    if models is not None and grid is not None:
        raise BytewallError("--grid trains models and --models ranks existing ones; give only one")
    if models is not None and scenario in ("subset", "adaptive"):
        raise BytewallError(
            f"the {scenario} scenario needs a grid; with --models use admissible or exhaustive"
        )
    if rates is not None and (models is None or predictor is not None or scenario == "exhaustive"):
        raise BytewallError("--success-rates needs --models and the admissible scenario, and no --predictor")
