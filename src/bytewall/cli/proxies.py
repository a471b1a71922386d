"""`bytewall proxies`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import Budgets, Data, Device, Json, ModelPath, Seed, Targets, given
from bytewall.cli.output import print_json, print_line, print_table
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions

PredictorPath = Annotated[
    Path | None, Option(metavar="FILE", help="The predictor.json of an earlier search.")
]


@command("proxies")
@with_read_options
def proxies_command(
    model: ModelPath,
    data: Data,
    *,
    budgets: Budgets = None,
    targets: Targets = None,
    iterations: Annotated[
        int | None, Option(metavar="N", min=1, help="Most steps of the cheap attacks.  [default: 10]")
    ] = None,
    predictor: PredictorPath = None,
    seed: Seed = 0,
    device: Device = None,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Measure cheap signs of robustness, on files that the model has not seen."""
    from bytewall.report.page import STAND_IN, cell_text
    from bytewall.search.proxies import proxies

    options = given(budgets=budgets, targets=targets, iterations=iterations, predictor=predictor)
    result = proxies(model, data, seed=seed, device=device, read_options=read_options, **options)
    if json:
        print_json(result)
        return
    print_table(["proxy", "value"], [(name, _text(value)) for name, value in result.by_name().items()])
    if result.predicted:
        print_table(
            ["outcome", "predicted"], [(name, _text(value)) for name, value in result.predicted.items()]
        )
    if result.certified:
        rows = [(budget, cell_text(rate)) for budget, rate in result.certified.items()]
        print_table(["budget", "certified, of all malicious files"], rows)
    if result.kreukmean is None:
        print_line("Rules have no gradients, and so none of the other proxies.")
    else:
        print_line(f"From {result.targets} detected files, and the attributions of {result.explained}.")
    print_line("Proxies compare models with each other; `bytewall evaluate` measures robustness.")
    if result.stand_in:
        print_line(STAND_IN)


def _text(value: float) -> str:
    from bytewall.report.page import cell_text

    # Attributions can be far smaller than a rate's three decimals.
    return f"{value:.4g}" if type(value) is float and 0 < abs(value) < 0.1 else cell_text(value)
