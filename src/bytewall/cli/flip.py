"""`bytewall flip`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import Data, Device, Overwrite, Scheduler, Seed, Workers, comma_list
from bytewall.cli.output import print_json, print_line, print_table
from bytewall.cli.pages import reporting
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

if TYPE_CHECKING:
    from bytewall.labels.results import Curve, FlipResult

_MODELS_HELP = (
    "The paper's svm, rf, gnb, gbm, lightgbm, xgboost, mlp, cnn, mobilenet and densenet, or all ten; and "
    "Bytewall's rules, certified, malconv and avastnet.  [default: the first eight, which download nothing]"
)
_TITLES = {
    "none": "Accuracy in % by share of flipped labels",
    "audit": "After the audit",
    "knn": "After nearest-neighbour relabelling",
}


@command("flip")
@with_read_options
def flip_command(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the results. A rerun resumes from it.")],
    read_options: ReadOptions,
    models: Annotated[str | None, Option(metavar="A,B", help=_MODELS_HELP)] = None,
    rates: Annotated[
        str | None, Option(metavar="A,B", help="Shares of training labels to flip.  [default: 0,0.1,...,1]")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Repeats, each with its own split and flips.")] = 3,
    targeted: Annotated[
        tuple[str, str] | None, Option(metavar="FROM TO", help="Flip only one family, to one other.")
    ] = None,
    worst_case: Annotated[
        bool,
        Option("--worst-case", help="Also try three ways to choose harmful flips, and report the worst."),
    ] = False,
    fpr: Annotated[float, Option(help="For two classes, the false-positive rate to give the TPR at.")] = 0.01,
    defend: Annotated[bool, Option("--defend", help="Also train on repaired labels.")] = False,
    keep_duplicates: Annotated[
        bool, Option("--keep-duplicates", help="Let copies straddle the split, as the paper does.")
    ] = False,
    min_family_size: Annotated[int, Option(min=2, help="Drop smaller families.")] = 50,
    epochs: Annotated[int, Option(min=1, help="Epochs of the image models.")] = 10,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Train all of a pretrained network, not only its head.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each fit.")] = False,
) -> None:
    """Rank classifiers by how well they survive flipped training labels."""
    from bytewall.labels.flip import PAPER_RATES, flip

    # The study itself makes sure that the folder is this run's.
    with reporting(out, True, data, read_options) as save_report:
        result = flip(
            data,
            out,
            models=None if models is None else comma_list(models),
            rates=PAPER_RATES if rates is None else _parse_rates(rates),
            seeds=seeds,
            seed=seed,
            targeted=targeted,
            worst_case=worst_case,
            fpr=fpr,
            defend=defend,
            keep_duplicates=keep_duplicates,
            min_family_size=min_family_size,
            epochs=epochs,
            fine_tune=fine_tune,
            device=device,
            workers=workers,
            scheduler=scheduler,
            overwrite=overwrite,
            read_options=read_options,
            on_fit=print_json if as_json else None,
        )
        if not as_json:
            show_flip(result)
        save_report(result)


def _parse_rates(text: str) -> list[float]:
    try:
        return [float(rate) for rate in comma_list(text)]
    except ValueError:
        raise BytewallError(f"--rates must be fractions, as in 0,0.2,0.4, not {text!r}") from None


def show_flip(result: "FlipResult") -> None:
    data = result.data
    copies = "kept" if result.keep_duplicates else f"collapsed ({data.duplicates_collapsed})"
    print_line(
        f"{sum(data.families.values())} samples in {len(data.families)} families; duplicates {copies}."
    )
    print_line(
        f"Flipped {result.how}; from {result.collapse_rate:.0%} on, the true label is not the commonest."
    )
    seeds = f"Means over {len(result.seeds)} seeds" if result.seeds[1:] else "One seed"
    print_line(f"{seeds}. `area` is the mean accuracy over the rates; `balanced` weighs all families alike.")
    print_line()
    header = ["model", "area", "balanced", *(f"{100 * rate:g}%" for rate in result.rates)]
    for defence, title in _TITLES.items():
        if rows := [_row(curve) for curve in result.curves if curve.defence == defence]:
            print_table(header, rows, title)
    if rows := [
        [curve.model, curve.defence, *(f"{100 * each:.1f}" for each in curve.tpr_at_fpr.mean)]
        for curve in result.curves
        if curve.tpr_at_fpr
    ]:
        print_table(["model", "defence", *header[3:]], rows, f"TPR in % at an FPR of {100 * result.fpr:g}%")
    elif len(data.families) == 2:
        print_line(
            f"There is no TPR at an FPR of {100 * result.fpr:g}%: the test set is too small; see --fpr."
        )


def _row(curve: "Curve") -> list[str]:
    return [
        curve.model,
        *(f"{100 * each:.1f}" for each in (curve.area, curve.balanced_area, *curve.accuracy.mean)),
    ]
