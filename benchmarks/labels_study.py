"""The label-flipping paper's experiment, with and without duplicates, as Markdown tables. It resumes.

python benchmarks/labels_study.py OPCODES OUT --targeted zbot winwebsec
"""

import argparse
from pathlib import Path

import bytewall
from bytewall.labels.results import Curve

RATES = (0, 0.2, 0.4, 0.6, 0.8)
QUICK = ["svm", "rf", "gnb", "lightgbm", "xgboost", "mlp"]
SLOW = ["gbm", "cnn", "mobilenet", "densenet"]


def show(title: str, curves: list[Curve]) -> None:
    rates = [f"{rate:.0%}" for rate in curves[0].rates]
    print(f"\n{title}\n\n| Model | Area | {' | '.join(rates)} |\n|---|---|{'---|' * len(rates)}")
    for curve in sorted(curves, key=lambda curve: -curve.area):
        cells = [
            f"{100 * mean:.1f}" + (f" ({100 * low:.1f}-{100 * high:.1f})" if high > low else "")
            for mean, low, high in zip(
                curve.accuracy.mean, curve.accuracy.low, curve.accuracy.high, strict=True
            )
        ]
        name = curve.model if curve.defence == "none" else f"{curve.model} after {curve.defence}"
        print(f"| {name} | {100 * curve.area:.1f} | {' | '.join(cells)} |", flush=True)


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

    for keep, title in [(True, "Duplicates kept"), (False, "Duplicates collapsed")]:
        show(
            title,
            curves("quick", keep, models=QUICK) + curves("slow", keep, models=SLOW, seeds=given.slow_seeds),
        )
    if given.targeted:
        targeted = curves("targeted", True, models=QUICK, rates=[0.4], targeted=given.targeted)
        show("Duplicates kept, {} to {}".format(*given.targeted), targeted)
    for keep, title in [(True, "Defended, duplicates kept"), (False, "Defended, duplicates collapsed")]:
        show(title, curves("defended", keep, models=["rf"], rates=[0, 0.4], defend=True))


if __name__ == "__main__":
    main()
