"""Every robustness table of the manual, on the stand-in data. Finished rows are kept in FOLDER and reused."""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from bytewall.corpus.splits import Splits, split
from bytewall.results import Rate, to_plain
from bytewall.standin.data import package_of, stand_in_samples
from bytewall.storage import write_atomically
from bytewall.threats.evaluation import evaluate_samples
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector, train_on_splits

SEEDS = (3, 4, 5)  # defaults were chosen on the validation splits of seeds 0 to 2
PLAIN, GREEDYBLOCK = Settings(arch="malconv", method="plain"), Settings(arch="malconv", method="greedyblock")
CERTIFIED = Settings(arch="certified", method="plain")
HELD_OUT_PACKAGES = ("scikit-learn", "h5py", "pywin32", "pycryptodome")


def adversarial(*attacks):
    return Settings(arch="malconv", method="adversarial", attacks=attacks)


TABLE_2 = {
    "Original": PLAIN,
    "IPR-training": adversarial("ipr"),
    "Disp-training": adversarial("disp"),
    "Kreuk-training": adversarial("kreuk"),
    "IPR-Disp-Kreuk-training": adversarial("kreuk", "disp", "ipr"),
    "Greedy-training": Settings(arch="malconv", method="greedy"),
    "GreedyBlock-training": GREEDYBLOCK,
}
TABLE_7 = {
    name: replace(TABLE_2[name], arch="avastnet") for name in (*list(TABLE_2)[:3], "GreedyBlock-training")
}


def by_package(samples, seed):
    test = [sample for sample in samples if package_of(sample) in HELD_OUT_PACKAGES]
    rest = split([sample for sample in samples if sample not in test], seed)
    return Splits(rest.train + rest.test, rest.validation, test)


def tables(options):
    """For each table, its rows: settings, seeds, a labelling, a way to split, and evaluation options."""
    first, no_attacks = SEEDS[:1], {"attacks": ()}
    defaults = {"plain MalConv": PLAIN, "GreedyBlock MalConv": GREEDYBLOCK, "certified": CERTIFIED}
    variants = {
        "certified, with GreedyBlock": replace(CERTIFIED, method="greedyblock"),
        "MalConv, trained on pool-aware": adversarial("pool-aware"),
    }
    short = {"targets": 20, "iterations": 20}
    return {
        "defaults": {name: (s, SEEDS, "cython", split, {}) for name, s in defaults.items()},
        "transfer": {
            f"{name}, {case}": (defaults[name], SEEDS, labelling, splitter, no_attacks)
            for case, labelling, splitter in (
                ("second labelling", "numpy", split),
                ("split by package", "cython", by_package),
            )
            for name in ("plain MalConv", "certified")
        },
        "variants": {name: (s, first, "cython", split, {}) for name, s in variants.items()},
        "table-2": {
            name: (replace(s, epochs=options.epochs), first, "cython", split, {})
            for name, s in TABLE_2.items()
        },
        "table-7": {
            name: (replace(s, epochs=options.avast_epochs), first, "cython", split, short)
            for name, s in TABLE_7.items()
        },
    }


def measure(path, settings, labelling, splitter, evaluation):
    if not path.exists():
        splits, detector = (
            splitter(stand_in_samples(labelling), settings.seed),
            new_detector(settings.arch, settings.seed),
        )
        started = time.process_time()
        train_on_splits(detector, splits, settings)
        spent = {"train_cpu_seconds": time.process_time() - started}
        result = evaluate_samples(detector, splits.test, seed=settings.seed, **evaluation)
        write_atomically(path, json.dumps(to_plain(result) | spent).encode())
    return json.loads(path.read_text())


def pooled(details):
    return Rate(sum(detail["count"] for detail in details), sum(detail["total"] for detail in details))


def cells(runs):
    """Counts are pooled over seeds. Robustness is each seed's own, averaged."""

    def rates(family):
        names = [name for name, attack in runs[0]["attacks"].items() if attack["family"] == family]
        return " ".join(
            f"{pooled([run['attacks'][name]['success_rate_detail'] for run in runs]):.2f}" for name in names
        )

    def mean(key):
        return "" if runs[0][key] is None else f"{np.mean([run[key] for run in runs]):.2f}"

    fpr = pooled([run["fpr_detail"] for run in runs])
    return {
        "IPR (relaxed)": rates("ipr"),
        "Disp 1/3/5% (relaxed)": rates("disp"),
        "Kreuk 1/3/5%": rates("kreuk"),
        "Pool-aware 1/3/5%": rates("pool-aware"),
        "Robustness": mean("robustness"),
        "Worst case": mean("worst_case_robustness"),
        "Certified 1/3/5%": " ".join(
            f"{pooled([run['certified_detail'][b] for run in runs]):.2f}" for b in runs[0]["certified"]
        ),
        "TPR": mean("tpr"),
        "FPR": f"{fpr.count}/{fpr.total}",
        "Training, CPU s": f"{np.mean([run['train_cpu_seconds'] for run in runs]):.0f}",
    }


def print_table(rows):
    columns = [name for name in next(iter(rows.values())) if any(row[name] for row in rows.values())]
    print(f"\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(row[column] for column in columns)} |", flush=True)


def by_size(runs):
    def counts(bands):
        tpr, fpr = (pooled([band[f"{key}_detail"] for band in bands]) for key in ("tpr", "fpr"))
        return f"{tpr.count}/{tpr.total}, {fpr.count}/{fpr.total}"

    all_bands = zip(*(run["by_size"] for run in runs), strict=True)
    return {f"TPR, FPR from {bands[0]['smallest'] >> 10} KB": counts(bands) for bands in all_bands}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "tables", nargs="*", help="defaults, transfer, variants, table-2, table-7 (default: all)"
    )
    parser.add_argument("--epochs", type=int, default=12, help="for each row of Table 2")
    parser.add_argument("--avast-epochs", type=int, default=4, help="for each row of Table 7")
    options = parser.parse_args()
    for title, rows in tables(options).items():
        if title in (options.tables or [title]):
            results = {
                name: [
                    measure(
                        options.folder / f"{title} {name} {s.epochs} {seed}.json",
                        replace(s, seed=seed),
                        *rest,
                    )
                    for seed in seeds
                ]
                for name, (s, seeds, *rest) in rows.items()
            }
            print(f"\n{title}: stand-in data, not malware")
            print_table({name: cells(runs) for name, runs in results.items()})
            if title == "defaults":
                print_table({name: by_size(runs) for name, runs in results.items()})


if __name__ == "__main__":
    main()
