"""The headline: what the default detector finds and proves on the stand-in tasks, beside EMBER's LightGBM.

No default was chosen on these label draws, seeds or held-out packages. None of the files is malware.
"""

import argparse
import hashlib
import logging
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import ember
import numpy as np
from tables import SEEDS, by_package

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import Splits, split
from bytewall.detectors.calibration import auc, calibrate, share
from bytewall.results import Rate
from bytewall.standin.families import family_labels
from bytewall.standin.trait import stand_in_samples
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector, train_on_splits

DRAWS = ("a", "b", "c")
HEADER = "AUC", "TPR at 1% FPR", "TPR", "FPR", "FPR promised", "Certified 1/3/5%", "5/20 edits"


def figures(scores, samples, threshold, promised, proofs=None):
    malicious = np.array([sample.malicious for sample in samples])
    benign = np.sort(scores[~malicious])[::-1]
    found = {
        "auc": auc(scores, malicious),
        "at_1": np.mean(scores[malicious] > benign[int(0.01 * len(benign))]),
        "tpr": np.mean(scores[malicious] >= threshold),
        "fpr": share(benign >= threshold),
        "promised": promised,
    }
    if proofs is not None:
        own = [proof for proof, sample in zip(proofs, samples, strict=True) if sample.malicious]
        found["radii"] = [np.mean([bool(p and p.radius >= r) for p in own]) for r in (0.01, 0.03, 0.05)]
        found["edits"] = [np.mean([bool(p and p.scattered_edits >= m) for p in own]) for m in (5, 20)]
    return found


def ours(splits, arch="rules", **settings):
    detector = new_detector(arch, 0)
    chosen = Settings(method=detector.scorer.default_method, **settings)
    result = train_on_splits(detector, splits, chosen)
    scored = detector.score_samples(splits.test, certify=True)
    proofs = scored.certificates if detector.scorer.certifies else None
    found = figures(scored.scores, scored.samples, detector.threshold, result.calibrated_fpr, proofs)
    return found | {"detector": detector}


def theirs(vectors, splits):
    """With a threshold from the validation files, as Bytewall's networks get."""
    score = ember.fitted(vectors, splits.train)
    benign = [sample for sample in splits.validation if not sample.malicious]
    calibration = calibrate(score(benign), [sample.path for sample in benign])
    return figures(score(splits.test), splits.test, calibration.threshold, calibration.fpr)


def without_families(splits):
    return Splits(*([replace(sample, family=None) for sample in part] for part in vars(splits).values()))


def flipped(splits, rate=0.03):
    """Training and validation labels alike."""
    rng = np.random.default_rng(0)

    def flip(part):
        chosen = set(rng.choice(len(part), round(rate * len(part)), replace=False).tolist())
        labels = [("malicious", "benign")[each.malicious == (at in chosen)] for at, each in enumerate(part)]
        return [replace(sample, label=label) for sample, label in zip(part, labels, strict=True)]

    return Splits(flip(splits.train), flip(splits.validation), splits.test)


def unseen_families(splits):
    """A fifth of the malicious families are left out of training, and are the only malicious test files."""

    def is_left_out(sample):
        return sample.malicious and hashlib.sha256(sample.family.encode()).digest()[0] % 5 == 0

    train, validation = (
        [each for each in part if not is_left_out(each)] for part in (splits.train, splits.validation)
    )
    left_out = [sample for part in vars(splits).values() for sample in part if is_left_out(sample)]
    return Splits(train, validation, [each for each in splits.test if not each.malicious] + left_out)


def ten_families(splits):
    """The five largest families of each class."""
    sizes = {}
    for sample in splits.train:
        sizes.setdefault((sample.malicious, sample.family), []).append(sample)
    ranked = sorted(sizes, key=lambda key: (-len(sizes[key]), key))
    kept = {family for kind in (False, True) for _, family in [key for key in ranked if key[0] == kind][:5]}
    return Splits(*([each for each in part if each.family in kept] for part in vars(splits).values()))


def show(name, runs):
    """Means over the runs; false positives are pooled."""

    def mean(key, digits=2):
        if key not in runs[0]:
            return ""
        return " ".join(
            f"{each:.{digits}f}" for each in np.atleast_1d(np.mean([run[key] for run in runs], 0))
        )

    fpr = Rate(sum(run["fpr"].count for run in runs), sum(run["fpr"].total for run in runs))
    low, high = fpr.interval
    cells = mean("auc", 3), mean("at_1"), mean("tpr"), f"{fpr.count}/{fpr.total} ({low:.3f}-{high:.3f})"
    print(f"| {' | '.join([name, *cells, mean('promised', 3), mean('radii'), mean('edits')])} |", flush=True)
    return runs


def start_table(title):
    print(f"\n{title}\n\n| | {' | '.join(HEADER)} |\n|{'---|' * (len(HEADER) + 1)}")


def many_families(draws):
    start_table("Many families")
    runs = show("rules", [ours(each) for each in draws])
    show("rules, `--fpr 0.001`", [ours(each, fpr=0.001) for each in draws])
    show("rules, `--fpr 0.02`", [ours(each, fpr=0.02) for each in draws])
    show("rules, without family names", [ours(without_families(each)) for each in draws])
    cases = {
        "": lambda splits: splits,
        ", 3% of labels flipped": flipped,
        ", unseen families": unseen_families,
    }
    for name, change in list(cases.items())[1:]:
        show(f"rules{name}", [ours(change(each)) for each in draws])
    if find_spec("thrember"):
        samples = [sample for part in vars(draws[0]).values() for sample in part]
        vectors = ember.features(samples, family_labels(DRAWS[0]).with_name("ember-features.npz"))
        for name, change in cases.items():
            show(f"EMBER 2024{name}", [theirs(vectors, change(each)) for each in draws])
    else:
        print("EMBER 2024 was not run: install its package, thrember.")
    return runs


def one_trait():
    start_table("One trait")
    samples = stand_in_samples()
    runs = show("rules", [ours(split(samples, seed)) for seed in SEEDS])
    show("rules, split by package", [ours(by_package(samples, seed)) for seed in SEEDS])
    show("rules, second labelling", [ours(split(stand_in_samples("numpy"), seed)) for seed in SEEDS])
    return runs


def networks(draws):
    start_table("Networks")
    for task, some in ("ten families", list(map(ten_families, draws))), ("many families", draws):
        for name, settings in ("with its bound", {}), ("without", {"bound_budget": 0}):
            show(f"certified, {task}, {name}", [ours(each, "certified", **settings) for each in some])
    show("MalConv with GreedyBlock, many families", [ours(each, "malconv") for each in draws])


def false_alarms(name, runs, folder):
    scans = [list(bytewall.scan(run["detector"], folder)) for run in runs]
    judged = [verdict for verdict in scans[0] if verdict.verdict != "error"]
    alarms = ", ".join(str(sum(each.verdict == "malicious" for each in verdicts)) for verdicts in scans)
    largest = max(verdict.size for verdict in judged) / 1e6
    print(f"\n{name}: {alarms} alarms on {len(judged)} clean files of up to {largest:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clean", type=Path, help="a folder of benign PE files from elsewhere")
    parser.add_argument("--networks", action="store_true", help="their table instead, which is far slower")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    draws = [split(load_corpus(family_labels(draw)).samples, 0) for draw in DRAWS]
    if options.networks:
        return networks(draws)
    for name, runs in ("Many families", many_families(draws)), ("One trait", one_trait()):
        if options.clean:
            false_alarms(name, runs, options.clean)
    return None


if __name__ == "__main__":
    main()
