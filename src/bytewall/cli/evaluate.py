"""`bytewall evaluate`."""

from typing import Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import (
    Budgets,
    Data,
    Device,
    Json,
    ModelPath,
    Overwrite,
    ReportFolder,
    Seed,
    Targets,
    given,
)
from bytewall.cli.output import print_json
from bytewall.cli.pages import print_page, reporting
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions


@command("evaluate")
@with_read_options
def evaluate_command(
    model: ModelPath,
    data: Data,
    *,
    attacks: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Which attacks to run, all or none. A wrong name lists them.  [default: all]",
        ),
    ] = None,
    budgets: Budgets = None,
    targets: Targets = None,
    repeats: Annotated[
        int | None, Option(metavar="N", min=1, help="Attempts on each file.  [default: 1]")
    ] = None,
    iterations: Annotated[
        int | None, Option(metavar="N", min=1, help="Most steps in an attempt.  [default: 200]")
    ] = None,
    out: ReportFolder = None,
    seed: Seed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Measure detection and robustness on files that the model has not seen. One class is enough."""
    from bytewall.evaluation.evaluate import evaluate
    from bytewall.report.evaluation import evaluation_page

    options = given(attacks=attacks, budgets=budgets, targets=targets, repeats=repeats, iterations=iterations)
    with reporting(out, overwrite, model, data, read_options) as save_report:
        result = evaluate(
            model, data, seed=seed, score_seen=bool(out), device=device, read_options=read_options, **options
        )
        if json:
            print_json(result)
        else:
            print_page(evaluation_page(result))
        save_report(result)
