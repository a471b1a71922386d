"""`bytewall search`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import (
    Budgets,
    Data,
    Device,
    Json,
    Overwrite,
    Scheduler,
    Seed,
    Targets,
    Workers,
    given,
)
from bytewall.cli.output import print_json
from bytewall.cli.pages import print_page, reporting
from bytewall.cli.proxies import PredictorPath
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions

_ROWS_SHOWN = 15  # of a table in the terminal; the report has them all


@command("search")
@with_read_options
def search_command(
    data: Data,
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the results. A rerun resumes from it.")],
    scenario: Annotated[
        str | None,
        Option(metavar="NAME", help="exhaustive, subset, admissible or adaptive.  [default: admissible]"),
    ] = None,
    objective: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Of all malicious files: worst_case_tpr, tpr_at_budget or certified. Of the detected ones: "
            "robustness (the paper's), mean_robustness or worst_case_robustness.  [default: worst_case_tpr]",
        ),
    ] = None,
    grid: Annotated[
        Path | None, Option(metavar="FILE", help="TOML lists of settings.  [default: the paper's 375 models]")
    ] = None,
    arch: Annotated[
        str,
        Option(
            metavar="A,B", help="rules, certified, malconv, avastnet, or your own module as FILE.py:NAME."
        ),
    ] = "malconv",
    epoch_steps: Annotated[
        int | None, Option(metavar="N", min=1, help="Fewest steps in an epoch.  [default: 200]")
    ] = None,
    models: Annotated[
        Path | None, Option(metavar="DIR", help="Rank the models in this folder, and train none.")
    ] = None,
    success_rates: Annotated[
        Path | None, Option(metavar="FILE", help="Fit the predictor to this table: model, attack, success.")
    ] = None,
    predictor: PredictorPath = None,
    min_tpr: Annotated[
        float | None,
        Option(
            metavar="RATE",
            help="Lowest TPR that may win.  [default: 0; 0.8 for an objective of detected files]",
        ),
    ] = None,
    fpr: Annotated[
        float | None,
        Option(metavar="RATE", help="The false-positive rate of every model.  [default: as in train]"),
    ] = None,
    attacks: Annotated[
        str | None,
        Option(metavar="A,B", help="Which attacks to run. A wrong name lists them.  [default: all]"),
    ] = None,
    budgets: Budgets = None,
    targets: Targets = None,
    iterations: Annotated[
        int | None, Option(metavar="N", min=1, help="Most steps in an attack.  [default: 200]")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Find the most robust model of a grid or a folder, attacking only a few."""
    from bytewall.report.search import search_page
    from bytewall.search.search import search

    options = given(
        scenario=scenario,
        objective=objective,
        epoch_steps=epoch_steps,
        min_tpr=min_tpr,
        fpr=fpr,
        attacks=attacks,
        budgets=budgets,
        targets=targets,
        iterations=iterations,
    )
    # The search itself makes sure that the folder is this run's.
    with reporting(out, True, data, grid, models, success_rates, predictor, read_options) as save_report:
        result = search(
            data,
            out,
            grid=grid,
            arch=arch,
            models=models,
            success_rates=success_rates,
            predictor=predictor,
            workers=workers,
            scheduler=scheduler,
            seed=seed,
            device=device,
            overwrite=overwrite,
            read_options=read_options,
            **options,
        )
        if json:
            print_json(result)
        else:
            print_page(search_page(replace(result, standings=result.standings[:_ROWS_SHOWN])))
        save_report(result)
