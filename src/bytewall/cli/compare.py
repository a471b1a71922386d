"""`bytewall compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bytewall.cli.app import command
from bytewall.cli.exits import FOUND_EXIT
from bytewall.cli.options import Device, Json, Overwrite, ReportFolder
from bytewall.cli.output import print_json
from bytewall.cli.pages import print_page, reporting
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions


@command("compare")
@with_read_options
def compare_command(
    models: Annotated[
        list[Path],
        Argument(
            metavar="MODEL...", help="The model in use first, and the candidate last.", show_default=False
        ),
    ],
    *,
    data: Annotated[
        list[Path] | None,
        Option(
            "--data",
            metavar="DATA",
            help="Class folders, an archive or a label file; may be repeated. "
            "Without it, only the rules are compared.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        Option("--strict", help="Call it worse for one newly missed or newly flagged file, seen or not."),
    ] = False,
    allow_fpr: Annotated[
        float, Option(metavar="RATE", help="Hold no FPR of up to this against the last.")
    ] = 0,
    out: ReportFolder = None,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Compare models' rules, rates and verdicts. Exits with 1 if the last is worse than the first."""
    from bytewall.report.writing import page_of
    from bytewall.review.comparison import Comparison, compare

    with reporting(out, overwrite, models, data, read_options) as save_report:
        result = compare(
            models, data or None, strict=strict, allow_fpr=allow_fpr, device=device, read_options=read_options
        )
        if json:
            print_json(result)
        else:
            print_page(page_of(result))
        save_report(result)
    raise Exit(FOUND_EXIT if isinstance(result, Comparison) and result.worse else 0)
