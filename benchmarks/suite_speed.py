"""The time of the whole attack suite on 100 targets. It uses the models that tables.py keeps in FOLDER."""

import argparse
import logging
from collections import Counter
from pathlib import Path

from pages import publish
from tables import CERTIFIED, GREEDYBLOCK, RULES, SEEDS, Row, trained

from bytewall.evaluation.evaluate import evaluate_samples

ROWS = {"rules": Row(RULES), "certified": Row(CERTIFIED), "GreedyBlock MalConv": Row(GREEDYBLOCK)}


def timed(folder, row):
    """One split has too few detected files, so its validation files join the test files."""
    detector, splits = trained(folder, row, SEEDS[0])
    samples = [*splits.validation, *splits.test]
    evaluate_samples(detector, samples, targets=2, iterations=2)  # loads the kernels
    result, spent = evaluate_samples(detector, samples), Counter()
    for attack in result.attacks.values():
        spent[attack.family] += attack.seconds
    ((family, seconds),) = spent.most_common(1)
    slowest = f"`{family}`, {seconds / spent.total():.0%}"
    return {"Targets": result.targets, "Seconds": f"{result.seconds:.0f}", "Slowest attack": slowest}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.disable(logging.WARNING)
    publish("suite-speed", {name: timed(folder, row) for name, row in ROWS.items()})


if __name__ == "__main__":
    main()
