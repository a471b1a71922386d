"""The robustness tables of the manual, on the one-trait task. Finished rows are kept in FOLDER."""

import argparse
import json
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bytewall.corpus.splits import Splits, split
from bytewall.detectors.model_file import load
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.results import Rate, to_plain
from bytewall.standin.trait import package_of, stand_in_samples
from bytewall.storage import write_atomically
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector, train_on_splits

SEEDS = (3, 4, 5)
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


def by_package(samples, seed):
    test = [sample for sample in samples if package_of(sample) in HELD_OUT_PACKAGES]
    rest = split([sample for sample in samples if sample not in test], seed)
    return Splits(rest.train + rest.test, rest.validation, test)


def small_files(samples, seed):
    """AvastNet costs fifteen times what MalConv does to train, so its table uses the files under 128 KB."""
    return split([sample for sample in samples if sample.size < 128 << 10], seed)


@dataclass(frozen=True)
class Row:
    settings: Settings
    seeds: tuple = SEEDS[:1]
    labelling: str = "cython"
    splitter: object = split
    evaluation: dict = field(default_factory=dict)
    start_from: "Row | None" = None

    def stem(self, seed):
        settings = self.settings
        method = "+".join(settings.attacks) if settings.method == "adversarial" else settings.method
        return f"{self.labelling}-{self.splitter.__name__}-{settings.arch}-{method}-{seed}"


def table_7():
    original = Row(
        replace(PLAIN, arch="avastnet", epochs=24), splitter=small_files, evaluation={"iterations": 30}
    )
    hardened = {
        name: replace(
            original, settings=replace(TABLE_2[name], arch="avastnet", epochs=8), start_from=original
        )
        for name in ("IPR-training", "Disp-training", "GreedyBlock-training")
    }
    return {"Original": original} | hardened


DEFAULTS = {
    "rules": Settings(arch="rules", method="plain"),
    "plain MalConv": PLAIN,
    "GreedyBlock MalConv": GREEDYBLOCK,
    "certified": CERTIFIED,
}
TABLES = {
    "defaults": {name: Row(settings, SEEDS) for name, settings in DEFAULTS.items()},
    "transfer": {
        f"{name}, {case}": Row(DEFAULTS[name], SEEDS, labelling, splitter, {"attacks": ()})
        for case, labelling, splitter in (
            ("second labelling", "numpy", split),
            ("split by package", "cython", by_package),
        )
        for name in ("plain MalConv", "certified")
    },
    "variants": {
        "certified, with GreedyBlock": Row(replace(CERTIFIED, method="greedyblock")),
        "MalConv, trained on pool-aware": Row(adversarial("pool-aware")),
    },
    "table-2": {name: Row(settings) for name, settings in TABLE_2.items()},
    "table-7": table_7(),
}


def trained(folder, row, seed):
    """The model and its splits. It is kept in the folder, with what its training cost."""
    path = folder / f"{row.stem(seed)}.safetensors"
    splits = row.splitter(stand_in_samples(row.labelling), seed)
    if not path.with_suffix(".seconds").exists():
        detector = (
            trained(folder, row.start_from, seed)[0]
            if row.start_from
            else new_detector(row.settings.arch, seed)
        )
        started = time.process_time()
        train_on_splits(detector, splits, replace(row.settings, seed=seed), path)
        path.with_suffix(".seconds").write_text(str(time.process_time() - started))
    return load(path), splits


def measure(folder, row, seed):
    path = folder / f"{row.stem(seed)}.json"
    if not path.exists():
        detector, splits = trained(folder, row, seed)
        result = evaluate_samples(detector, splits.test, seed=seed, **row.evaluation)
        spent = {"train_cpu_seconds": float(path.with_suffix(".seconds").read_text())}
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
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"some of {', '.join(TABLES)}")
    options = parser.parse_args()
    for title in options.tables:
        results = {
            name: [measure(options.folder, row, seed) for seed in row.seeds]
            for name, row in TABLES[title].items()
        }
        print(f"\n{title}: stand-in data, not malware")
        print_table({name: cells(runs) for name, runs in results.items()})
        if title == "defaults":
            print_table({name: by_size(runs) for name, runs in results.items()})


if __name__ == "__main__":
    main()
