"""What each tuned constant of the judge of labels is worth, on the stand-in draws that it was chosen on.

python benchmarks/labels_ablation.py OPCODES

Each column counts the labels that are wrong after the audit's corrections:

PE files     the many-family task, as classes and as families, with 10% of the labels flipped
Threes       its families of at most five files, most of which have three, as classes, with 10% flipped
Small        corpora of 15 of those families, with 10% flipped
Lone         clean corpora of 100 files from different families, of which 10 are malicious; half also have
             two whole malicious families
Infected     clean labels, where nine benign files also have a malicious copy with one payload of 4 KB
Opcodes      20% and 60% of the labels flipped at random, and 40% of one family aimed at another
Matrix       made-up counts of 30 overlapping families, clean and with 10% flipped

The last constant, the cost of a false alarm, only matters in training: see `labels_programs.py cost`.
"""

import argparse
import logging
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from build_goodware import for_wheel_tasks
from labels_synthetic import many_families
from pages import publish

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.near_copies import clusters
from bytewall.labels.audit import MIN_CONFIDENCE
from bytewall.labels.auditing import by_features
from bytewall.labels.data.dataset import Dataset
from bytewall.labels.data.samples import read_samples
from bytewall.labels.flipping.protocol import Target, flip_labels
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.judging import files, judge, likeness, tree
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.sketches import Sketches
from bytewall.standin.families import family_labels

DRAWS = "tune1", "tune2", "tune3"
CHANGES = {
    "as it is": ([], "", None),
    "12 neighbours: 3": ([likeness, judge, by_features], "NEIGHBOURS", 3),
    "12 trees: 1": ([judge], "_TREES", 1),
    "their jitter of 0.6: none": ([tree], "_JITTER", 0),
    "4 rounds: 1": ([judge], "_ROUNDS", 1),
    "least steepness of 2: none": ([judge], "_LEAST_STEEPNESS", 0.2),
    "usual steepness of 6: 2": ([judge], "_USUAL_STEEPNESS", 2),
    "usual reach of 4: 12": ([judge], "_USUAL_REACH", 12),
    "class sizes to the power 1.5: 1": ([judge], "_SIZE_POWER", 1),
    "unshared strings weigh 0.1: 1": ([likeness], "_OWN_WEIGHT", 1),
    "the same: 0.01": ([likeness], "_OWN_WEIGHT", 0.01),
    "payloads weigh 10,000: 1": ([files], "_PAYLOAD_EMPHASIS", 1),
    "similarity falls as power 4: 1": ([by_features], "_FALL", 1),
}


def flipped(truth, rate, seed):
    random, classes = np.random.default_rng(100 + seed), truth.max() + 1
    return (truth + (random.random(len(truth)) < rate) * random.integers(1, classes, len(truth))) % classes


def infected_copies(originals):
    """Harmless random bytes play the payload."""
    folder, payload = tempfile.TemporaryDirectory(), np.random.default_rng(0).bytes(4096)
    (malicious := Path(folder.name, "malicious")).mkdir()
    for sample in originals:
        (malicious / sample.digest).write_bytes(sample.read() + payload)
    return folder, load_corpus(folder.name).samples


def program_tasks():
    """For each column, its cases: a function that judges labels, the labels, and the truth."""
    draws = [sorted(load_corpus(family_labels(draw)).samples, key=lambda each: each.digest) for draw in DRAWS]
    classes = [np.array([each.malicious for each in samples], int) for samples in draws]
    _, families, sizes = np.unique(
        [each.family for each in draws[0]], return_inverse=True, return_counts=True
    )
    everything, small = np.arange(len(families)), np.flatnonzero(sizes <= 5)
    one_of_each = np.unique(families, return_index=True)[1]
    originals = one_of_each[classes[0][one_of_each] == 0][:9]
    folder, copies = infected_copies([draws[0][each] for each in originals])
    with folder, Passes(samples := draws[0] + copies) as passes:
        sketches = Sketches.take(passes, Goodware.load(for_wheel_tasks()[1:]))

    def case(some, truth, rate, seed):
        own, truth = replace(sketches, grams=sketches.grams[some]), np.unique(truth, return_inverse=True)[1]
        near_copies = clusters([samples[each] for each in some])
        return lambda labels: files.judge_files(own, labels, near_copies), flipped(truth, rate, seed), truth

    def of_families(chosen, seed):
        some = np.flatnonzero(np.isin(families, chosen))
        return case(some, classes[seed % len(DRAWS)][some], 0.1, seed)

    def lone(whole):
        chosen = random.permutation(len(sizes))
        some = np.append(np.flatnonzero(np.isin(families, chosen[:whole])), one_of_each[chosen[-100:]])
        return case(some, np.arange(len(some)) < len(some) - 90, 0, 0)

    random = np.random.default_rng(0)
    return {
        "PE files": [
            case(everything, classes[0], 0.1, 0),
            case(everything, classes[1] * (1 + families), 0.1, 1),
        ],
        "Threes": [of_families(small, seed) for seed in range(4)],
        "Small": [of_families(random.permutation(small)[:15], seed) for seed in range(16)],
        "Lone": [lone(whole) for whole in [0, 2] * 6],
        "Infected": [case(np.arange(len(samples)), np.append(classes[0], [1] * len(copies)), 0, 0)],
    }


def matrix_cases(dataset, flips):
    points = by_features.points_of(dataset.features.audit_views(dataset.rows)[-1], 0)
    truth, copies = dataset.labels, np.arange(len(points))
    return [
        (
            lambda labels: by_features.judge_points(points, labels, copies),
            flip_labels(truth, len(dataset.families), rate, 10, target),
            truth,
        )
        for rate, target in flips
    ]


def feature_tasks(opcodes):
    real, made_up = (
        Dataset.select(found, keep_duplicates=False, min_family_size=2)
        for found in (
            read_samples(opcodes, None, None, pairs=True),
            read_samples(*many_families(1800, 30, 1), None),
        )
    )
    aimed = Target(real.named("zbot"), real.families.index("winwebsec"))
    return {
        "Opcodes": matrix_cases(real, [(0.2, None), (0.6, None), (0.4, aimed)]),
        "Matrix": matrix_cases(made_up, [(0, None), (0.1, None)]),
    }


def left_wrong(judged, labels, truth):
    suggested, confidences = judged.suggestions()
    return np.sum(np.where(confidences >= MIN_CONFIDENCE, suggested, labels) != truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("opcodes", type=Path)
    logging.disable(logging.WARNING)
    programs = program_tasks()
    tasks = programs | feature_tasks(parser.parse_args().opcodes)
    before = {name: sum(np.sum(labels != truth) for _, labels, truth in tasks[name]) for name in tasks}
    rows = {"before the audit": before}
    for title, (modules, constant, value) in CHANGES.items():
        with ExitStack() as changes:
            for module in modules:
                changes.enter_context(patch.object(module, constant, value))
            rows[title] = {
                name: sum(left_wrong(judge_of(labels), labels, truth) for judge_of, labels, truth in cases)
                for name, cases in tasks.items()
                if modules not in ([[by_features]] if name in programs else [[likeness], [files]])
            }
    publish("judge-ablation", rows)


if __name__ == "__main__":
    main()
