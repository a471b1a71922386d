"""`bytewall audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import Data, Overwrite, Seed
from bytewall.cli.output import print_json, print_line, print_table
from bytewall.cli.pages import reporting
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions
from bytewall.progress import log

if TYPE_CHECKING:
    from bytewall.labels.results import AuditResult

_LEAST_NOISE_SHOWN = 0.005


@command("audit")
@with_read_options
def audit_command(
    data: Data,
    read_options: ReadOptions,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a corrected label file: .csv, .tsv, .jsonl or .xlsx.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write an HTML report, figures and CSV tables here.")
    ] = None,
    top: Annotated[int, Option(min=0, help="Rows in each table.")] = 20,
    min_confidence: Annotated[
        float, Option(help="Correct a label only from this confidence on; list the rest for review.")
    ] = 0.7,
    min_family_size: Annotated[
        int | None, Option(min=1, help="Drop smaller families.  [default: 50; for PE files, 1]")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each suspect.")] = False,
) -> None:
    """List the labels that are most likely wrong, and what they should be."""
    from bytewall.labels.audit import audit

    with reporting(report, overwrite, data, read_options) as save_report:
        result = audit(
            data,
            out,
            min_confidence=min_confidence,
            min_family_size=min_family_size,
            seed=seed,
            overwrite=overwrite,
            read_options=read_options,
        )
        if as_json:
            for suspect in result.suspects:
                print_json(suspect)
        else:
            show_audit(result, top)
        for flag in result.flags:
            log.warning("warning: %s", flag)
        save_report(result)


def show_audit(result: "AuditResult", top: int) -> None:
    suspects = result.suspects
    print_line(result.summary)
    print_line()
    if rows := [
        (f"{each.confidence:.3f}", each.outcome, each.label, each.suggested, each.reason, each.path)
        for each in suspects[:top]
    ]:
        title = "Suspects" if len(suspects) <= top else f"The first {top} suspects (--json lists them all)"
        print_table(["confidence", "outcome", "label", "suggested", "most like", "path"], rows, title)
    if largest := [(*names, f"{share:.1%}") for *names, share in result.flows(_LEAST_NOISE_SHOWN)[:top]]:
        print_table(["true family", "labelled as", "share of the family"], largest, "Estimated noise")
