"""Whether a new model is of any use, and what its files were too few to show."""

from collections.abc import Sequence

import numpy as np

from bytewall.corpus.near_copies import clusters_by_class
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import FEWEST_TO_MEASURE
from bytewall.detectors.calibration import Calibration
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.rates import Detection, detection_rates, share
from bytewall.results import Rate

_MOST_CHECKED = 100  # training files, where the held-out ones are too few


def why_unusable(
    detector: Detector, held_out: dict[Sample, float], trained: Sequence[Sample], promised_fpr: float
) -> str | None:
    """A model is of use once it flags held-out malicious files clearly more often than benign ones.

    If they are too few to show that even for a perfect model, it must at least detect its training files.
    """
    rates = _distinct_rates(held_out, detector.threshold)
    found, chance = rates.tpr, max(promised_fpr, rates.fpr if rates.fpr.total else 0)
    if found.total < FEWEST_TO_MEASURE or Rate(found.total, found.total).interval[0] <= promised_fpr:
        scored = detector.score_samples([each for each in trained if each.malicious][:_MOST_CHECKED])
        found = share(scored.scores >= detector.threshold)
        return None if found > chance else _no_better_than_chance(found, "of its own", chance)
    # Setting labels aside flatters the validation files a little, which may be all that a weak model shows.
    is_weak = found < 0.5 and rates.fpr.total
    if found.interval[0] > (max(chance, rates.fpr.interval[1]) if is_weak else chance):
        return None
    return _no_better_than_chance(found, "held-out", chance)


def finds_by_traits(tested: Scored) -> bool:
    """Whether it calls new malicious files suspicious clearly more often than benign ones."""
    is_suspicious = np.array([sample.path in tested.suspicious for sample in tested.samples], float)
    rates = detection_rates(is_suspicious, tested.malicious, 1)
    return rates.tpr.interval[0] > (float(rates.fpr) if rates.fpr.total else 0)


def not_measured(tested: Detection, calibration: Calibration) -> list[str]:
    """What is not known of the model, and how to find it out."""
    notes = []
    if tested.tpr.total < FEWEST_TO_MEASURE:
        notes.append(
            "how many new variants it detects, since too few malicious files could be held out; "
            "`bytewall evaluate` measures that on more"
        )
    if calibration.fpr is None:
        notes.append(
            "its false-positive rate, since there are too few benign files; `bytewall calibrate` measures it"
        )
    return notes


def _no_better_than_chance(found: Rate, which: str, chance: float) -> str:
    detected = f"it detects {found.count} of {found.total} {which} malicious files"
    luck = f", no more than chance would at its FPR of {chance:.2%}" if chance else ""
    return f"{detected}{luck}; check the labels, add more files, or try another --arch"


def _distinct_rates(scores: dict[Sample, float], threshold: float) -> Detection:
    """With one file for each group of near-copies."""
    samples = list(scores)
    firsts = [samples[first] for first in np.unique(clusters_by_class(samples))]
    malicious = np.array([sample.malicious for sample in firsts], bool)
    return detection_rates(np.array([scores[sample] for sample in firsts]), malicious, threshold)
