"""The label-flipping paper's experiment, with and without duplicates, as Markdown tables. It resumes.

python benchmarks/labels_study.py OPCODES OUT --targeted zbot winwebsec
"""

import argparse
from pathlib import Path

from pages import publish

import bytewall
from bytewall.labels.results import Curve

RATES = (0, 0.2, 0.4, 0.6, 0.8)
QUICK = ["svm", "rf", "gnb", "lightgbm", "xgboost", "mlp"]
SLOW = ["gbm", "cnn", "mobilenet", "densenet"]


def show(name: str, curves: list[Curve]) -> None:
    """Accuracy in %, as the mean over the seeds."""
    rows = {}
    for curve in sorted(curves, key=lambda curve: -curve.area):
        columns = ["Area", *(f"{rate:.0%}" for rate in curve.rates)]
        title = curve.model if curve.defence == "none" else f"{curve.model} after {curve.defence}"
        rows[title] = {
            column: f"{100 * each:.1f}"
            for column, each in zip(columns, [curve.area, *curve.accuracy.mean], strict=True)
        }
    publish(name, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--targeted", nargs=2, metavar=("FROM", "TO"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--slow-seeds", type=int, default=1, help=f"seeds for {', '.join(SLOW)}")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()

    def curves(name: str, keep: bool, **settings: object) -> list[Curve]:
        settings = {"rates": RATES, "seeds": given.seeds, "workers": given.workers} | settings
        out = given.out / f"{name}-{'kept' if keep else 'collapsed'}"
        return bytewall.flip(given.data, out, keep_duplicates=keep, **settings).curves

    for keep, title in [(True, "opcodes-kept"), (False, "opcodes-collapsed")]:
        show(
            title,
            curves("quick", keep, models=QUICK) + curves("slow", keep, models=SLOW, seeds=given.slow_seeds),
        )
    if given.targeted:
        targeted = curves("targeted", True, models=QUICK, rates=[0.4], targeted=given.targeted)
        show("opcodes-targeted", targeted)
    for keep, title in [(True, "opcodes-defended-kept"), (False, "opcodes-defended-collapsed")]:
        show(title, curves("defended", keep, models=["rf"], rates=[0, 0.4], defend=True))


if __name__ == "__main__":
    main()
