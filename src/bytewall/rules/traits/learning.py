"""Traits from labelled files, and their threshold from families and benign software that are left out."""

import math
from dataclasses import replace

import numpy as np

from bytewall.detectors.calibration import calibrate
from bytewall.detectors.protocol import Arrays
from bytewall.detectors.rates import auc, share
from bytewall.progress import log
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.traits.examples import FILES_PER_GROUP, Examples, ranks_within, words_of
from bytewall.rules.traits.learner import BENIGN, GOODWARE, MALWARE, SHARED_BY, Learner
from bytewall.rules.traits.model import Traits

FPR = 0.01
# Below this, the score has only found a few families that are alike, such as those of one toolchain.
LEAST_AUC = 0.8
_MOST_FILES, _MOST_KEYS = 8192, 8 << 20  # of each class, which bounds time and memory
_CHUNK_BYTES = 1 << 20


def learn_traits(
    passes: Passes, files: np.ndarray, groups: np.ndarray, goodware: Examples | None, earlier: Traits | None
) -> Traits | None:
    """Traits from these `files`, given each sample's group. None if they hold too few families.

    An update keeps the `earlier` traits: the files behind those are gone, and it brings far fewer.
    """
    if earlier is not None:
        return earlier
    malicious = np.array([passes.samples[number].malicious for number in files], bool)
    if len(np.unique(groups[files[malicious]])) < SHARED_BY:
        return None
    malware, benign = (_read(passes, files[chosen], groups) for chosen in (malicious, ~malicious))
    traits = calibrated_traits(malware, benign, goodware or Examples.of([], []))
    if traits and math.isfinite(traits.threshold):
        log.info(
            "expect the verdict suspicious for %.0f%% of new families, and %.1f%% of new benign software",
            *(100 * traits.tpr, 100 * traits.fpr),
        )
    elif traits:
        log.info("the families share too little to find new ones, so no file will be suspicious")
    return traits


def _read(passes: Passes, files: np.ndarray, groups: np.ndarray) -> Examples:
    """A sample of each group. Where the limits cut it short, every group's first file comes first."""
    files = np.array(sorted(files, key=lambda number: passes.samples[number].digest), np.int64)
    ranks = ranks_within(groups[files])
    files = files[np.argsort(ranks, kind="stable")][: min(_MOST_FILES, np.sum(ranks < FILES_PER_GROUP))]
    parts, held = [], 0
    for numbers, found in passes.run("reading words", _words_in, passes.batches(files)):
        if held < _MOST_KEYS:
            parts.append(Examples(found["keys"], found["sizes"], groups[numbers[found["read"]]]))
            held += len(found["keys"])
    return Examples.concatenated(parts)


def _words_in(shared: None, job: Job) -> Arrays:
    found = dict(job.each(lambda sample: words_of(sample.chunks(_CHUNK_BYTES))))
    examples = Examples.of(list(found.values()), list(found))
    return {"keys": examples.keys, "sizes": examples.sizes, "read": examples.groups}


def calibrated_traits(malware: Examples, benign: Examples, goodware: Examples) -> Traits | None:
    """Each group is scored by traits that were learnt without it, and those scores set the threshold."""
    if not len(malware) or not len(benign) + len(goodware):
        return None
    learner = Learner(malware, benign, goodware)
    traits, scores = learner.fit(np.ones(len(learner.sources), bool))[0], learner.left_out_scores()
    families, *clean = (learner.highest_of_groups(scores, source) for source in (MALWARE, BENIGN, GOODWARE))
    clean = [each for each in clean if len(each)]
    # The rate must hold both on the user's kind of software and on the goodware's.
    # Where they are too few to show it, the boundary between the classes is the safer choice.
    threshold = max(0.0, *(calibrate(each, [""] * len(each), FPR).threshold for each in clean))
    passing = share(np.concatenate(clean) >= threshold)
    fpr = max(FPR, (passing.count + 1) / (passing.total + 1))
    if _auc(families, clean[0]) < LEAST_AUC or share(families >= threshold).interval[0] <= fpr:
        return traits
    return replace(traits, threshold=threshold, fpr=fpr, tpr=float(share(families >= threshold)))


def _auc(malicious: np.ndarray, benign: np.ndarray) -> float:
    return auc(np.append(malicious, benign), np.arange(len(malicious) + len(benign)) < len(malicious))
