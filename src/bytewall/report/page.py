"""What a report says, apart from how it is shown. The terminal and the HTML file render the same page."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bytewall.results import Rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STAND_IN = "The files are harmless and the task is a stand-in, so no figure here is a malware detection rate."

Cell = str | int | float | None


class Verbatim(str):
    """Text out of a sample. It may look like a path, and is shown as it is."""


@dataclass(frozen=True)
class Table:
    name: str  # of its CSV file
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    preview: int | None = None  # the most rows that the terminal shows


@dataclass(frozen=True)
class Chart:
    name: str  # of its PDF file
    caption: str
    draw: "Callable[[Figure], None]"


@dataclass(frozen=True)
class Page:
    """The terminal shows the sentences and `tables`. The rest is for the report's files."""

    title: str
    answer: list[str]
    cautions: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    details: list[Table] = field(default_factory=list)
    csv_only: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stand_in: bool = False
    subjects: list[tuple[str, str]] = field(default_factory=list)  # what it is about, such as a model


def skipped_table(reasons: Iterable[tuple[str, str]]) -> Table:
    return Table("skipped", "Files that were skipped", ["path", "reason"], list(reasons))


def skipped_cautions(skipped: Sequence[object]) -> list[str]:
    return [f"Files skipped: {len(skipped):,}, such as {skipped[0]}"] if skipped else []


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Rate):
        low, high = cell.interval
        return f"{cell:.3f} ({cell.count}/{cell.total}; {low:.3f}-{high:.3f})" if cell.total else "n/a"
    if isinstance(cell, float):
        return f"{cell:.3f}" if math.isfinite(cell) else "n/a"
    return "-" if cell is None else str(cell)


def percent(share: float) -> str:
    """Never rounded to 0% or 100% unless it is that."""
    decimals = next((n for n in range(4) if share in (0, 1) or 10**-n <= 100 * share <= 100 - 10**-n), 4)
    return f"{share:.{decimals}%}"


def in_words(rate: Rate) -> str:
    low, high = rate.interval
    return f"{rate.count:,} of {rate.total:,}, 95% interval {percent(low)} to {percent(high)}"


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
