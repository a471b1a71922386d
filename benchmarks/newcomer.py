"""Does a plain attack, on `Detector.score` alone, get a file past a model that the suite could not?

It uses the models that tables.py keeps in FOLDER.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
from pages import publish
from plain_attack import lowest_scores
from tables import CERTIFIED, GREEDYBLOCK, RULES, SEEDS, Row, table_7, trained, under_512_kb

from bytewall.attacks.donors import Donors
from bytewall.attacks.plan import AttackPlan
from bytewall.attacks.robustness import choose_targets
from bytewall.attacks.suite import run_attacks

ROWS = {
    "rules, many families": Row(RULES, labelling="families"),
    "rules, one trait": Row(RULES),
    "certified, one trait": Row(CERTIFIED),
    "certified, second labelling": Row(CERTIFIED, labelling="numpy"),
    "GreedyBlock MalConv": Row(GREEDYBLOCK, splitter=under_512_kb),
    "AvastNet": table_7()["Original"],
}
THREATS = {"0.01": "1%", "0.03": "3%", "0.05": "5%", "1": "1 edit", "5": "5 edits", "20": "20 edits"}


def compare(folder, row, targets, queries):
    detector, splits = trained(folder, row, SEEDS[0])
    scored = detector.score_samples(splits.test)
    samples = [scored.samples[index] for index in choose_targets(scored, detector.threshold, targets, 0)]
    attacks = [attack for attack in AttackPlan().attacks if attack.aims_at_malicious]
    donors = Donors.among(detector, scored, malicious=False)
    trials = run_attacks(detector, samples, attacks, donors=donors, **row.evaluation).values()
    block_bytes, edits = (
        np.min([getattr(run, cost)[0] for run in trials], 0) for cost in ("block_bytes", "small_edits")
    )
    sizes = np.array([sample.size for sample in samples])
    survived = {key: block_bytes > float(key) * sizes if "." in key else edits > int(key) for key in THREATS}

    benign, rng = [sample.read() for sample in splits.test if not sample.malicious], np.random.default_rng(0)
    beaten = dict.fromkeys(THREATS, 0)
    for index in np.flatnonzero(np.any(list(survived.values()), 0)):
        for key, score in lowest_scores(detector, samples[index].read(), benign, rng, queries).items():
            beaten[key] += bool(survived[key][index] and score < detector.threshold)
    return {"Targets": len(samples)} | {
        title: f"{beaten[key]} of {survived[key].sum()}" for key, title in THREATS.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", type=int, default=50)
    parser.add_argument(
        "--queries", type=int, default=1000, help="scores that the plain attack gets for a file"
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    publish(
        "newcomer",
        {name: compare(options.folder, row, options.targets, options.queries) for name, row in ROWS.items()},
    )


if __name__ == "__main__":
    main()
