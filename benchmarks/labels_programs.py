"""Wrong labels on the many-family task: what they cost, what the audit finds, and what can be proved.

No default was chosen on these draws, except by `cost`, which has its own. None of the files is malware.
"""

import argparse
import csv
import logging
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from build_goodware import for_wheel_tasks
from cleanlab.filter import find_label_issues
from detection import all_draws, detected, ember_features, ours, theirs, without_families
from pages import publish
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import Splits, split
from bytewall.detectors.rates import share
from bytewall.detectors.readings import Reading
from bytewall.labels.flipping.detectors import relabelled
from bytewall.labels.flipping.protocol import flip_labels
from bytewall.rules.judging import doubts
from bytewall.rules.learning import sketches
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.sketches import Sketches
from bytewall.standin.families import family_labels

FLIP_SEEDS = 0, 1
RATES = 0, 0.03, 0.1, 0.2
SURVIVED = 1, 2, 3


def rules(splits, **settings):
    return ours(splits, certify=False, goodware=for_wheel_tasks(), **settings)


def flipped(samples, rate, seed):
    """A file that turns malicious takes a malicious family's name, and benign files have none."""
    labels = flip_labels(np.array([sample.malicious for sample in samples], int), 2, rate, seed)
    return relabelled(samples, labels, seed)


@cache
def cosines(samples):
    """On the audit's own strings, weighted as it weighs them."""
    with Passes(samples) as passes:
        grams = Sketches.take(passes).grams
    held = sparse.csr_array((np.ones(np.count_nonzero(grams)), (np.nonzero(grams)[0], grams[grams > 0])))
    counts = np.maximum(1, held.sum(axis=0))
    rows = normalize(held * ((counts > 1) * np.sqrt(np.log((len(grams) + 1) / counts))))
    similarities = (rows @ rows.T).toarray()
    values, vectors = np.linalg.eigh(similarities)
    return similarities, vectors * np.sqrt(np.maximum(values, 0))  # the rows again, in fewer columns


def cleanlabs_flags(samples, labels):
    """By each of several classifiers and filters."""
    similarities, rows = cosines(tuple(replace(each, label="") for each in samples))
    models = {f"logistic, C={c}": (LogisticRegression(C=c, max_iter=300), rows) for c in (1, 10, 100)}
    for power in 1, 2:
        vote = KNeighborsClassifier(10, weights=lambda far, p=power: (1.001 - far) ** p, metric="precomputed")
        models[f"neighbours, power {power}"] = vote, np.clip(1 - similarities, 0, 1)
    flags, folds = {}, StratifiedKFold(10, shuffle=True, random_state=0)
    for name, (model, table) in models.items():
        chances = cross_val_predict(model, table, labels, cv=folds, method="predict_proba")
        for way in "prune_by_noise_rate", "confident_learning":
            flags[f"{name}, {way}"] = find_label_issues(labels, chances, filter_by=way, n_jobs=1)
    return flags


def after_cleanlab(splits, truth):
    """Without what cleanlab flags, by whichever of its ways the true labels favour."""
    samples = [*splits.train, *splits.validation]
    labels = np.array([sample.malicious for sample in samples], int)
    wrong = labels != [sample.malicious for sample in (*truth.train, *truth.validation)]
    flags = min(cleanlabs_flags(samples, labels).values(), key=lambda each: np.sum(each != wrong))
    dropped = {sample for sample, flag in zip(samples, flags, strict=True) if flag}
    return Splits(*([each for each in part if each not in dropped] for part in vars(splits).values()))


def detection(draws):
    """Training and validation labels are flipped alike."""
    vectors, rows = ember_features(draws[0]), {}
    for rate in 0, 0.03, 0.1:
        cases = [
            (Splits(flipped(each.train, rate, seed), flipped(each.validation, rate, seed), each.test), each)
            for each in draws
            for seed in FLIP_SEEDS[: 1 + bool(rate)]
        ]
        rows["rules", rate] = [rules(each) for each, _ in cases]
        rows["rules without family names", rate] = [rules(without_families(each)) for each, _ in cases]
        if vectors:
            rows["EMBER 2024", rate] = [theirs(vectors, each) for each, _ in cases]
        if vectors and rate:
            rows["EMBER 2024 after cleanlab", rate] = [
                theirs(vectors, after_cleanlab(*each)) for each in cases
            ]
    publish(
        "flips-detection",
        {f"{name}, {rate:.0%} flipped": detected(rows[name, rate]) for name, rate in sorted(rows)},
    )


def cost(_):
    """What the cost of a false alarm, which decides when training distrusts a label, is worth."""
    draws = [split(load_corpus(family_labels(draw)).samples, 0) for draw in ("tune1", "tune2", "tune3")]
    cases = [
        Splits(flipped(each.train, 0.1, seed), flipped(each.validation, 0.1, seed), each.test)
        for seed, each in enumerate(draws, 10)
    ]
    rows = {}
    for value in 0.5, 1, 2, 4:
        with patch.object(doubts, "_ALARM_COST", value):
            rows[f"a false alarm costs {value}"] = detected([rules(each) for each in cases])
    publish("judge-cost", rows)


def audited(samples, labels):
    """The labels that `audit --out` writes, and its suspects' places, suggestions and confidences."""
    with tempfile.TemporaryDirectory() as folder:
        given, corrected = Path(folder, "labels.csv"), Path(folder, "corrected.csv")
        with given.open("w", newline="") as file:
            csv.writer(file).writerows(
                [("path", "label"), *zip((each.path for each in samples), labels, strict=True)]
            )
        suspects = bytewall.audit(given, corrected).suspects
        with corrected.open(newline="") as file:
            return np.array([row["label"] for row in csv.DictReader(file)]), suspects


def in_small_families(samples):
    sizes = Counter(sample.family for sample in samples)
    return [sample for sample in samples if sizes[sample.family] <= 5]


def audit(draws):
    rows = {}
    for kind, (name_of, chosen, rates) in {
        "classes": (lambda sample: sample.label, list, RATES),
        "families": (
            lambda sample: f"family {sample.family}" if sample.malicious else sample.label,
            list,
            RATES,
        ),
        "classes of small families": (lambda sample: sample.label, in_small_families, [0, 0.1]),
    }.items():
        for rate in rates:
            counts, sure, cleanlab = [], [], []
            for seed, splits in enumerate(draws):
                samples = sorted(chosen(splits.everything()), key=lambda sample: sample.digest)
                names, truth = np.unique(list(map(name_of, samples)), return_inverse=True)
                rng = np.random.default_rng(seed)  # not by family, since most are too small for a share
                labels = (
                    truth + (rng.random(len(truth)) < rate) * rng.integers(1, len(names), len(truth))
                ) % len(names)
                corrected, suspects = audited(samples, names[labels])
                counts.append([np.sum(labels != truth) or len(truth), np.sum(corrected != names[truth])])
                true_of = dict(zip((each.path for each in samples), names[truth], strict=True))
                sure += [each.suggested == true_of[each.path] for each in suspects if each.confidence > 0.9]
                if kind != "families":
                    cleanlab.append(
                        [np.sum(labels ^ each != truth) for each in cleanlabs_flags(samples, labels).values()]
                    )
            print(kind, rate, "before and after, in each draw:", np.array(counts).tolist(), flush=True)
            total, left = np.sum(counts, axis=0)
            rows[f"{kind}, {rate:.0%} flipped"] = {
                "Wrong before": total if rate else 0,
                "Wrong after `--out`": left,
                "After cleanlab": np.sum(cleanlab, axis=0).min() if cleanlab else "",
                "Right, of confidence over 0.9": f"{sum(sure)}/{len(sure)}",
            }
    publish("flips-audit", rows)


def voted(splits, tolerance):
    detector = rules(splits, tolerate_flips=tolerance)["detector"]
    readings = detector.scorer.read(
        (Reading([each.read()]) for each in splits.test), certify_at=detector.threshold
    )
    return [each.certified_flips or 0 if each.score >= detector.threshold else -1 for each in readings]


def partitioned(splits, parts):
    """Levine and Feizi's deep partition aggregation: rules on each part, by digest, and a majority."""
    votes = np.zeros(len(splits.test), int)
    for part in range(parts):
        own = [each for each in splits.train if int(each.digest, 16) % parts == part]
        detector = rules(Splits(own, splits.validation, splits.test))["detector"]
        votes += detector.score_samples(splits.test).scores >= detector.threshold
    return votes - parts // 2 - 1


def poisoning(draws):
    malicious = np.array([sample.malicious for each in draws for sample in each.test])
    ways = {f"`--tolerate-flips {each}`": (voted, each) for each in (1, 3)}
    ways |= {f"a vote of {each} partitions": (partitioned, each) for each in (3, 7)}
    rows = {}
    for name, (way, setting) in ways.items():
        survived = np.concatenate([way(each, setting) for each in draws])
        alarms = share(survived[~malicious] >= 0)
        rows[name] = {
            "TPR": f"{np.mean(survived[malicious] >= 0):.2f}",
            "False positives": f"{alarms.count}/{alarms.total}",
        }
        rows[name] |= {
            f"Survives {flips}": f"{np.mean(survived[malicious] >= flips):.2f}" for flips in SURVIVED
        }
    publish("flips-proved", rows)


def main():
    parts = {"detection": detection, "audit": audit, "cost": cost, "poisoning": poisoning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    logging.disable(logging.WARNING)
    # `audit` takes the bundled goodware, which holds one of this task's packages.
    with patch.object(sketches, "BUNDLED", for_wheel_tasks()[-1]):
        part(all_draws())


if __name__ == "__main__":
    main()
