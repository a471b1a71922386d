"""The audit against cleanlab with logistic regression, on the same rows, features and flips.

python benchmarks/labels_audit.py OPCODES --targeted zbot winwebsec
python benchmarks/labels_audit.py --families 30          # made-up, imbalanced families
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from labels_synthetic import many_families
from pages import publish
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from bytewall.labels.data.dataset import MIN_FAMILY_SIZE, Dataset
from bytewall.labels.data.samples import read_samples
from bytewall.labels.flipping.defences import by_audit
from bytewall.labels.flipping.protocol import Target, flip_labels


def cleanlab_flags(table: np.ndarray, strength: float, labels: np.ndarray, seed: int) -> np.ndarray:
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    shares = cross_val_predict(
        LogisticRegression(C=strength, max_iter=1000), table, labels, cv=folds, method="predict_proba"
    )
    return find_label_issues(labels, shares, n_jobs=1)


def compare(title: str, dataset: Dataset, flips: list[tuple], seeds: range) -> None:
    truth, families = dataset.labels, len(dataset.families)
    # cleanlab gets whichever features and regularisation do best against the true labels, at 20% flips.
    tables = [dataset.features.table(dataset.rows)[dataset.rows], *dataset.features.audit_views(dataset.rows)]
    trial = flip_labels(truth, families, 0.2, seeds[0], None)
    best = max(
        product(tables, (1, 10)), key=lambda each: f1_score(trial != truth, cleanlab_flags(*each, trial, 0))
    )
    repair = by_audit(dataset, np.arange(len(truth)), seed=0)
    print(f"\n{len(truth)} samples, {families} families, seeds {seeds[0]}-{seeds[-1]}")
    rows = {}
    for rate, target in flips:
        scores, false_alarms = [], []
        for seed in seeds if rate else seeds[:1]:
            labels = flip_labels(truth, families, rate, seed, target)
            flipped = labels != truth
            flags = repair(labels) != labels, cleanlab_flags(*best, labels, seed)
            scores.append([f1_score(flipped, each, zero_division=0) for each in flags])
            false_alarms.append([each[~flipped].mean() for each in flags])
        f1 = [f"{each:.3f}" if rate else "-" for each in np.mean(scores, axis=0)]
        alarms = [f"{each:.2%}" for each in np.mean(false_alarms, axis=0)]
        columns = "Audit F1", "cleanlab F1", "Right labels flagged", "By cleanlab"
        rows[f"{rate:.0%}{' targeted' if target else ''}"] = dict(zip(columns, f1 + alarms, strict=True))
    publish(title, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument(
        "--targeted", nargs=2, metavar=("FROM", "TO"), help="default: second largest to largest"
    )
    parser.add_argument("--rates", type=float, nargs="*", default=[0, 0.2, 0.4, 0.6])
    parser.add_argument("--targeted-rates", type=float, nargs="*", default=[0.3, 0.4])
    parser.add_argument("--families", type=int, default=30)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--min-family-size", type=int, default=MIN_FAMILY_SIZE)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()

    if given.data:
        found = read_samples(given.data, None, None, pairs=True)
        versions, least = {"audit-collapsed": False, "audit-kept": True}, given.min_family_size
    else:
        counts, truth = many_families(given.rows, given.families, given.seed)
        table = TfidfTransformer().fit_transform(counts).toarray()
        found = read_samples(table, truth, None)
        versions, least = {"audit-made-up": True}, 2
    for title, keep in versions.items():
        dataset = Dataset.select(found, keep_duplicates=keep, min_family_size=least)
        names = given.targeted or sorted(dataset.families, key=dataset.summary.families.get)[-2:]
        flips = [(rate, None) for rate in given.rates]
        flips += [
            (rate, Target(dataset.named(names[0]), dataset.families.index(names[1])))
            for rate in given.targeted_rates
        ]
        compare(title, dataset, flips, range(given.seed, given.seed + given.seeds))


if __name__ == "__main__":
    main()
