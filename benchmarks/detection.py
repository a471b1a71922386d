"""The headline: what the default detector finds and proves on the stand-in tasks, beside EMBER's LightGBM.

No default was chosen on these label draws, seeds or held-out packages. None of the files is malware.
"""

import argparse
import logging
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import ember
import numpy as np
from build_goodware import for_wheel_tasks
from pages import publish
from tables import DRAWS, SEEDS, as_one_family, by_package

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import Splits, split
from bytewall.detectors.calibration import calibrate
from bytewall.detectors.rates import auc, share
from bytewall.results import Rate
from bytewall.standin.families import family_labels
from bytewall.standin.trait import stand_in_samples
from bytewall.training.train import new_detector, train_on_splits
from bytewall.training.trainer import trainer_of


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


def ours(splits, arch="rules", certify=True, **settings):
    detector = new_detector(arch, 0)
    if arch == "rules":
        settings.setdefault("goodware", for_wheel_tasks())
    chosen = trainer_of(arch).settings_class(method=detector.scorer.default_method, **settings)
    result = train_on_splits(detector, splits, chosen)
    scored = detector.score_samples(splits.test, certify=certify)
    proofs = scored.certificates if certify and detector.scorer.certifies else None
    found = figures(
        scored.scores, scored.samples, detector.threshold, result.calibrated_fpr or np.nan, proofs
    )
    return found | {"detector": detector}


def ember_features(splits):
    """None without its package."""
    if find_spec("thrember"):
        return ember.features(splits.everything(), family_labels(DRAWS[0]).with_name("ember-features.npz"))
    print("EMBER 2024 is not run: install its package, thrember.")
    return None


def theirs(vectors, splits):
    """With a threshold from the validation files, as Bytewall's networks get."""
    score = ember.fitted(vectors, splits.train)
    benign = [sample for sample in splits.validation if not sample.malicious]
    calibration = calibrate(score(benign), [sample.path for sample in benign])
    return figures(score(splits.test), splits.test, calibration.threshold, calibration.fpr)


def without_families(splits):
    return Splits(*([replace(sample, family=None) for sample in part] for part in vars(splits).values()))


def ten_families(splits):
    """The five largest families of each class."""
    sizes = {}
    for sample in splits.train:
        sizes.setdefault((sample.malicious, sample.family), []).append(sample)
    ranked = sorted(sizes, key=lambda key: (-len(sizes[key]), key))
    kept = {family for kind in (False, True) for _, family in [key for key in ranked if key[0] == kind][:5]}
    return Splits(*([each for each in part if each.family in kept] for part in vars(splits).values()))


def detected(runs):
    """Means over the runs; false positives are pooled."""
    fpr = Rate(sum(run["fpr"].count for run in runs), sum(run["fpr"].total for run in runs))
    auc, at_1, tpr, promised = (
        np.mean([run[key] for run in runs]) for key in ("auc", "at_1", "tpr", "promised")
    )
    return {
        "AUC": f"{auc:.3f}",
        "TPR at 1% FPR": f"{at_1:.2f}",
        "TPR": f"{tpr:.2f}",
        "False positives": f"{fpr.count}/{fpr.total}",
        "FPR promised": "" if np.isnan(promised) else f"{promised:.1%}",
    }


def proved(runs):
    shares = np.mean([run["radii"] + run["edits"] for run in runs], 0)
    return {
        name: f"{each:.2f}"
        for name, each in zip(("1%", "3%", "5%", "5 edits", "20 edits"), shares, strict=True)
    }


def show(name, rows):
    publish(name, {title: detected(runs) for title, runs in rows.items()})
    publish(f"{name}-proved", {title: proved(runs) for title, runs in rows.items() if "radii" in runs[0]})


def many_families(draws):
    rows = {
        "rules": [ours(each) for each in draws],
        "rules, `--fpr 0.02`": [ours(each, fpr=0.02) for each in draws],
        "rules, `--goodware none`": [ours(each, goodware=("none",)) for each in draws],
        "rules, without family names": [ours(without_families(each)) for each in draws],
    }
    if vectors := ember_features(draws[0]):
        rows["EMBER 2024"] = [theirs(vectors, each) for each in draws]
    show("detection-families", rows)
    return rows["rules"]


def one_trait():
    samples, second = (as_one_family(stand_in_samples(labelling)) for labelling in ("cython", "numpy"))
    rows = {
        "rules": [ours(split(samples, seed), goodware=("none",)) for seed in SEEDS],
        "rules, split by package": [ours(by_package(samples, seed), goodware=("none",)) for seed in SEEDS],
        "rules, second labelling": [ours(split(second, seed), goodware=("none",)) for seed in SEEDS],
    }
    show("detection-trait", rows)
    return rows["rules"]


def networks(draws):
    rows = {
        f"certified, {task}, {name}": [ours(each, "certified", **settings) for each in some]
        for task, some in (("ten families", list(map(ten_families, draws))), ("many families", draws))
        for name, settings in (("with its bound", {}), ("without", {"bound_budget": 0}))
    }
    rows["MalConv with GreedyBlock, many families"] = [ours(each, "malconv") for each in draws]
    show("detection-networks", rows)


def all_draws():
    return [split(load_corpus(family_labels(draw)).samples, 0) for draw in DRAWS]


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
    draws = all_draws()
    if options.networks:
        return networks(draws)
    for name, runs in ("Many families", many_families(draws)), ("One trait", one_trait()):
        if options.clean:
            false_alarms(name, runs, options.clean)
    return None


if __name__ == "__main__":
    main()
