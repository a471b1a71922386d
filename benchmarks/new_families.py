"""New families: the trait score beside the rules and EMBER. None of the files is malware.

Packages that reach the network or the system (reaching_packages.txt, model-labelled) play malware. Each is
tested by a model that was trained on the other three quarters of the packages.
"""

import argparse
import hashlib
import logging
import time
from collections import defaultdict
from dataclasses import replace
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

import ember
import numpy as np
from build_goodware import for_wheel_tasks
from pages import publish
from tables import DRAWS, SEEDS, by_package

import bytewall
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.detectors.calibration import calibrate
from bytewall.detectors.rates import auc, share
from bytewall.evaluation.detection import tpr_at
from bytewall.standin.families import family_labels
from bytewall.standin.trait import stand_in_samples
from bytewall.training.train import new_detector, settings_for, train_on_splits

REACHING = Path(__file__).with_name("reaching_packages.txt").read_text("utf-8").split()
FOLDS, MOST_FILES = 4, 9


def task(malicious_packages=REACHING):
    """Some files of each package of the many-family task, without the DLLs that it bundles."""
    packages = defaultdict(list)
    for sample in sorted(load_corpus(family_labels(DRAWS[0])).samples, key=attrgetter("path")):
        if "/" not in sample.family:
            label = MALICIOUS if sample.family in malicious_packages else BENIGN
            packages[sample.family].append(replace(sample, label=label, split=None))
    return [sample for samples in packages.values() for sample in samples[:MOST_FILES]]


def folds(samples, draw):
    """The files to learn from and to test, for each fold."""

    def fold_of(sample):
        return int(hashlib.sha256(f"{draw}{sample.family}".encode()).hexdigest(), 16) % FOLDS

    for fold in range(FOLDS):
        yield [s for s in samples if fold_of(s) != fold], [s for s in samples if fold_of(s) == fold]


def all_for_learning(samples):
    """The tested packages are the test, so no other file is held out for one."""
    splits = split(samples, 0)
    return replace(splits, train=splits.train + splits.test, test=[])


def ours(splits, test, goodware):
    """For the rules and the trait score: each test file's score, and whether it reaches the threshold."""
    detector = new_detector("rules", 0)
    train_on_splits(detector, splits, settings_for(detector, goodware=goodware))
    scored = detector.score_samples(test)
    return {
        "rules": (scored.scores, scored.scores >= detector.threshold),
        "trait score": (
            np.array([scored.trait_scores[each.path] for each in test]),
            np.array([each.path in scored.suspicious for each in test]),
        ),
    }


def theirs(splits, test):
    """It learns from the same files as the trait score. A second model sets its threshold by validation."""
    cache = family_labels(DRAWS[0]).with_name("ember-features.npz")
    vectors = ember.features([*splits.everything(), *test], cache)
    score, benign = ember.fitted(vectors, splits.train), [s for s in splits.validation if not s.malicious]
    threshold = calibrate(score(benign), [each.path for each in benign]).threshold
    return ember.fitted(vectors, splits.everything())(test), score(test) >= threshold


def figures(runs):
    """Each run is labels, scores and flags. Means over the runs, but the flags are pooled."""
    labels, _, flags = map(np.concatenate, zip(*runs, strict=True))
    aucs = [auc(scores, malicious) for malicious, scores, _ in runs]
    at_1, at_5 = (np.mean([tpr_at(scores, y, fpr) for y, scores, _ in runs]) for fpr in (0.01, 0.05))
    found, alarms = share(flags[labels]), share(flags[~labels])
    return {
        "AUC": f"{np.mean(aucs):.3f} ({min(aucs):.2f}-{max(aucs):.2f})",
        "TPR at 1% FPR": f"{at_1:.2f}",
        "At 5%": f"{at_5:.2f}",
        "TPR at its threshold": f"{found:.2f}",
        "False positives": f"{alarms.count}/{alarms.total}",
    }


def new_families(draws):
    samples, runs = task(), defaultdict(list)
    for draw in draws:
        parts = defaultdict(list)
        for learnt, test in folds(samples, draw):
            splits, malicious = all_for_learning(learnt), [each.malicious for each in test]
            results = ours(splits, test, for_wheel_tasks())
            results["trait score, `--goodware none`"] = ours(splits, test, ("none",))["trait score"]
            if find_spec("thrember"):
                results["EMBER 2024"] = theirs(splits, test)
            for name, result in results.items():
                parts[name].append((malicious, *result))
        for name, each in parts.items():
            runs[name].append(tuple(map(np.concatenate, zip(*each, strict=True))))
    return {name: figures(each) for name, each in runs.items()}


def one_trait(seeds):
    """Without family names, and tested on four packages that it has not seen."""
    runs = defaultdict(list)
    for seed in seeds:
        splits = by_package(stand_in_samples(), seed)
        malicious = np.array([each.malicious for each in splits.test])
        for title, goodware in ("", for_wheel_tasks()), (", `--goodware none`", ("none",)):
            for name, result in ours(replace(splits, test=[]), splits.test, goodware).items():
                runs[name + title].append((malicious, *result))
    return {name: figures(each) for name, each in runs.items()}


def speed():
    """CPU time to scan the many-family files, with the trait score and without: the best of five rounds."""
    labels, seconds = family_labels(DRAWS[0]), defaultdict(list)
    detector = bytewall.train(labels, goodware=for_wheel_tasks()).detector
    for traits in [detector.scorer.traits, None] * 5:
        detector.scorer.traits, started = traits, time.process_time()
        size = sum(verdict.size for verdict in bytewall.scan(detector, labels.with_name("pe")))
        seconds["with" if traits else "without"].append(time.process_time() - started)
    for name, each in seconds.items():
        print(f"{name} the trait score: {size / min(each) / 1e6:.0f} MB for each CPU second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", nargs="+", default=DRAWS, help="any words; each deals other folds")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, help="for the one-trait task")
    parser.add_argument("--speed", action="store_true", help="only what the trait score adds to a scan")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.speed:
        speed()
        return
    publish("new-families", new_families(options.draws))
    publish("new-families-trait", one_trait(options.seeds))


if __name__ == "__main__":
    main()
