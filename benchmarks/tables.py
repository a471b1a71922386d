"""The robustness tables of the manual, on stand-in data. Models and finished rows are kept in FOLDER."""

import argparse
import json
import logging
import math
import time
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

import numpy as np
from build_goodware import for_wheel_tasks
from pages import publish

from bytewall.attacks.target import Target
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import Splits, split
from bytewall.detectors.model_file import load
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.networks.training.settings import NetworkSettings
from bytewall.results import Rate, to_plain
from bytewall.rules.learning.settings import RuleSettings
from bytewall.standin.families import family_labels
from bytewall.standin.trait import package_of, stand_in_samples
from bytewall.storage import write_atomically
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector, train_on_splits

SEEDS, DRAWS = (3, 4, 5), ("a", "b", "c")
PLAIN = NetworkSettings(arch="malconv", method="plain")
GREEDYBLOCK = NetworkSettings(arch="malconv", method="greedyblock", augmented_files=None)
RULES, CERTIFIED = RuleSettings(), NetworkSettings(arch="certified", method="plain")
HELD_OUT_PACKAGES = ("scikit-learn", "h5py", "pywin32", "pycryptodome")


def adversarial(*attacks):
    return NetworkSettings(arch="malconv", method="adversarial", attacks=attacks)


TABLE_2 = {
    "Original": PLAIN,
    "IPR-training": adversarial("ipr"),
    "Disp-training": adversarial("disp"),
    "Kreuk-training": adversarial("kreuk"),
    "IPR-Disp-Kreuk-training": adversarial("kreuk", "disp", "ipr"),
    "Greedy-training": NetworkSettings(arch="malconv", method="greedy"),
    "GreedyBlock, one file a batch": replace(GREEDYBLOCK, augmented_files=1),
    "GreedyBlock-training": GREEDYBLOCK,
}
# The robustness in the paper's own Table 2, on its 278,316 files.
REPORTED = dict(zip(TABLE_2, ("0.01", "0.06", "0.29", "0.20", "0.67", "0.21", "0.83", "0.83"), strict=True))


def by_package(samples, seed):
    test = [sample for sample in samples if package_of(sample) in HELD_OUT_PACKAGES]
    rest = split([sample for sample in samples if sample not in test], seed)
    return Splits(rest.train + rest.test, rest.validation, test)


def under_512_kb(samples, seed):
    """As the paper's targets are. The few larger files would double the time that its Table 2 takes."""
    return split([sample for sample in samples if sample.size < 512 << 10], seed)


def small_files(samples, seed):
    """AvastNet costs fifteen times what MalConv does to train, so its table uses the files under 128 KB."""
    return split([sample for sample in samples if sample.size < 128 << 10], seed)


@dataclass(frozen=True)
class Row:
    settings: Settings
    seeds: tuple = SEEDS
    labelling: str = "cython"
    splitter: object = split
    evaluation: dict = field(default_factory=dict)
    start_from: "Row | None" = None

    def stem(self, seed):
        settings = self.settings
        method = "+".join(settings.attacks) if settings.method == "adversarial" else settings.method
        method += "-alone" * (method == "greedyblock" and settings.augmented_files == 1)
        return f"{self.labelling}-{self.splitter.__name__}-{settings.arch}-{method}-{seed}"


def table_7():
    original = Row(
        replace(PLAIN, arch="avastnet", epochs=24),
        SEEDS[:1],
        splitter=small_files,
        evaluation={"iterations": 30},
    )
    hardened = {
        name: replace(
            original, settings=replace(TABLE_2[name], arch="avastnet", epochs=8), start_from=original
        )
        for name in ("IPR-training", "Disp-training", "GreedyBlock, one file a batch")
    }
    return {"Original": original} | hardened


EVERY_FILE = {"targets": 10_000}
TABLES = {
    "bracket": {
        f"{name}, {task}": Row(settings, labelling=labelling, evaluation=EVERY_FILE)
        for task, labelling in (
            ("many families", "families"),
            ("one trait", "cython"),
            ("second labelling", "numpy"),
        )
        for name, settings in (("rules", RULES), ("certified", CERTIFIED))
    },
    "table-2": {
        name: Row(settings, splitter=under_512_kb)
        for name, settings in (TABLE_2 | {"certified": CERTIFIED, "rules": RULES}).items()
    },
    "table-7": table_7(),
}
HEADLINE = {
    "rules": TABLES["bracket"]["rules, many families"],
    "MalConv": Row(PLAIN, labelling="families"),
    "MalConv with GreedyBlock": Row(GREEDYBLOCK, labelling="families"),
}


def samples_of(labelling, seed):
    if labelling == "families":
        return load_corpus(family_labels(DRAWS[SEEDS.index(seed)])).samples
    return as_one_family(stand_in_samples(labelling))


def as_one_family(samples):
    """What `train --family` does. A trait that many programs share gets rules only if it is named so."""
    return [replace(each, family="trait") if each.malicious else each for each in samples]


def settings_of(row, seed):
    """Goodware knows the stand-in traits, which are common software, so their rules do without it."""
    if row.settings.arch != "rules":
        return replace(row.settings, seed=seed)
    goodware = for_wheel_tasks() if row.labelling == "families" else ("none",)
    return replace(row.settings, seed=seed, goodware=goodware)


def trained(folder, row, seed):
    """The model and its splits. It is kept in the folder, with what its training cost."""
    path = folder / f"{row.stem(seed)}.safetensors"
    splits = row.splitter(samples_of(row.labelling, seed), seed)
    if not path.with_suffix(".seconds").exists():
        detector = (
            trained(folder, row.start_from, seed)[0]
            if row.start_from
            else new_detector(row.settings.arch, seed)
        )
        started = time.process_time()
        train_on_splits(detector, splits, settings_of(row, seed), path)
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


def reliance_on_code(folder, row):
    """Of the attribution towards malicious in its detections, the share that lies in instructions."""
    shares = []
    for seed in row.seeds:
        detector, splits = trained(folder, row, seed)
        for sample in [each for each in splits.test if each.malicious][:20]:
            target = Target(detector, np.frombuffer(content := sample.read(), np.uint8))
            towards = detector.scorer.attribute(content, 16).shares.clip(min=0)
            if target.gap > 0:
                shares.append(towards[target.code_mask].sum() / towards.sum())
    return np.mean(shares)


def pooled(details):
    return Rate(sum(detail["count"] for detail in details), sum(detail["total"] for detail in details))


def rate(runs, *keys):
    """A rate of the evaluations' JSON, with its counts pooled over the runs."""
    *outer, last = keys
    parts = [reduce(lambda part, key: part.get(key, {}), outer, run) for run in runs]
    return pooled([part[f"{last}_detail"] for part in parts if f"{last}_detail" in part])


def text(share):
    return "" if math.isnan(share) else f"{share:.2f}"


def detection(runs):
    fpr = rate(runs, "fpr")
    return {"TPR": text(rate(runs, "tpr")), "FPR": f"{fpr.count}/{fpr.total}"}


def success(runs, name):
    return text(rate(runs, "attacks", name, "success_rate"))


def papers_measure(runs):
    measures = [run["robustness"] for run in runs if run["robustness"] is not None]
    return text(np.mean(measures)) if measures else ""


def summary(runs):
    return detection(runs) | {
        "Paper's measure": papers_measure(runs),
        "Worst case": text(rate(runs, "worst_case_tpr")),
        "Proved at 5%": text(rate(runs, "bracket", "0.05", "proved")),
        "Training, CPU s": f"{np.mean([run['train_cpu_seconds'] for run in runs]):.0f}",
    }


def brackets(runs):
    threats = {f"{float(key):.0%}": ("bracket", key) for key in runs[0]["bracket"]}
    threats |= {f"{key} edit{'s' * (key != '1')}": ("bracket_edits", key) for key in runs[0]["bracket_edits"]}
    return {"TPR": text(rate(runs, "tpr"))} | {
        title: " to ".join(text(rate(runs, *keys, side)) for side in ("proved", "measured"))
        for title, keys in threats.items()
    }


def papers_attacks(runs):
    names = {"IPR": "ipr", "Disp at 5%": "disp-0.05", "Kreuk at 5%": "kreuk-0.05"}
    return {title: success(runs, name) for title, name in names.items()}


def by_attack(results):
    """A row for each attack at 5%, and a column for each model."""
    results = {name: results[name] for name in ("Original", "GreedyBlock-training", "certified", "rules")}
    attacks = next(iter(results.values()))[0]["attacks"]
    chosen = [
        name
        for name, each in attacks.items()
        if each["budget"] in (None, 0.05) and each["family"] != "random"
    ]
    rows = {f"`{name}`": {model: success(runs, name) for model, runs in results.items()} for name in chosen}
    for budget in "0.01", "0.05":
        alarms = {
            model: [run["false_alarms_detail"][budget] for run in runs] for model, runs in results.items()
        }
        rows[f"`false-alarm-{budget}`"] = {model: text(pooled(each)) for model, each in alarms.items()}
    return rows


def each_row(cells):
    return lambda results: {name: cells(runs) for name, runs in results.items()}


def with_reported(results):
    return {name: {"Reported": REPORTED.get(name, "")} | summary(runs) for name, runs in results.items()}


VIEWS = {
    "bracket": {"bracket": each_row(brackets)},
    "table-2": {"table-2": with_reported, "table-2-attacks": each_row(papers_attacks), "attacks": by_attack},
    "table-7": {"table-7": each_row(lambda runs: detection(runs) | papers_attacks(runs) | summary(runs))},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"some of {', '.join(TABLES)}")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for title in options.tables:
        results = {
            name: [measure(options.folder, row, seed) for seed in row.seeds]
            for name, row in TABLES[title].items()
        }
        for name, view in VIEWS[title].items():
            rows = view(results)
            if name == "table-2-attacks":
                for model, row in TABLES[title].items():
                    rows[model]["Evidence in code"] = text(reliance_on_code(options.folder, row))
            publish(name, rows)


if __name__ == "__main__":
    main()
