"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Data = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="Class folders, archives or label files.", show_default=False),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A Bytewall model file.", show_default=False)]
ModelOut = Annotated[Path, Option(metavar="MODEL", help="The model file to write.")]
Fpr = Annotated[
    float | None,
    Option(help="False-positive rate to set the threshold for.  [default: 0.001, as far as the files allow]"),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of every random choice.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.  [default: the best there is]")]
Targets = Annotated[int | None, Option(metavar="N", min=1, help="Detected files to attack.  [default: 100]")]
Budgets = Annotated[
    str | None,
    Option(metavar="A,B", help="Shares of a file that an attack may change.  [default: 1%,3%,5%]"),
]
Workers = Annotated[
    int | None, Option(metavar="N", min=1, help="Local processes.  [default: one per core or GPU]")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
ReportFolder = Annotated[
    Path | None, Option("--out", metavar="DIR", help="Write an HTML report, figures and CSV tables here.")
]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set. The library's defaults stand for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def comma_list(text: str) -> list[str]:
    return [part.strip().lower() for part in text.split(",") if part.strip()]
