"""The README's table: each detector on the many-family task. It shares FOLDER with tables.py."""

import argparse
import logging
import time
from pathlib import Path

import ember
import numpy as np
from detection import all_draws, detected, ember_features, figures, theirs
from joblib import Parallel, delayed
from pages import publish
from rules_speed import best_seconds, scan_all
from tables import DRAWS, HEADLINE, SEEDS, measure, rate, text, trained

from bytewall.standin.families import family_labels
from bytewall.threads import core_count

_TIMED_SHARE = 30  # EMBER's features are timed on every thirtieth file


def detection(runs):
    cells = detected(runs)
    return {name: cells[name] for name in ("TPR at 1% FPR", "TPR", "False positives")}


def ours(folder, row, megabytes):
    runs = []
    for seed in SEEDS:
        detector, splits = trained(folder, row, seed)
        scored = detector.score_samples(splits.test)
        runs.append(figures(scored.scores, scored.samples, detector.threshold, np.nan))
    attacked, files = [measure(folder, row, seed) for seed in SEEDS], family_labels(DRAWS[0]).with_name("pe")
    return detection(runs) | {
        "Proved": text(rate(attacked, "bracket", "0.05", "proved")),
        "Measured": text(rate(attacked, "bracket", "0.05", "measured")),
        "Scan, MB/s": f"{megabytes / best_seconds(lambda: scan_all(detector, files), 3):,.0f}",
    }


def embers_rate(samples):
    """Of its feature extraction alone, on all cores, once the workers have started."""
    cores = core_count()
    with Parallel(cores) as workers:
        workers(delayed(ember.extract)(samples[:1]) for _ in range(2 * cores))
        started = time.perf_counter()
        workers(delayed(ember.extract)([sample]) for sample in samples)
    return sum(sample.size for sample in samples) / 1e6 / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.disable(logging.WARNING)
    draws = all_draws()
    samples = draws[0].everything()
    rows = {
        name: ours(folder, row, sum(each.size for each in samples) / 1e6) for name, row in HEADLINE.items()
    }
    if vectors := ember_features(draws[0]):
        rest = {
            "Proved": "no proof",
            "Measured": "not attacked",
            "Scan, MB/s": f"{embers_rate(samples[::_TIMED_SHARE]):.1f}",
        }
        rows["EMBER 2024, LightGBM"] = detection([theirs(vectors, each) for each in draws]) | rest
    publish("headline", rows)


if __name__ == "__main__":
    main()
