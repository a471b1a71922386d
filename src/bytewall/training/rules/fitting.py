"""From samples to calibrated rules. Memory is bounded by the number of seeds, not by the corpus's bytes."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from bytewall.corpus.near_copies import clusters_by_class, highest_of_each
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits, require_both_classes
from bytewall.detectors.calibration import Calibration, calibrate
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import Arrays
from bytewall.detectors.rules.matching import Matcher
from bytewall.detectors.rules.ruleset import RuleSet
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.training.fit import Fit
from bytewall.training.held_out import calibration_files
from bytewall.training.rules.candidates import MOST_SEEDS, Candidates
from bytewall.training.rules.passes import Job, Passes
from bytewall.training.rules.sampling import CHUNK_BYTES
from bytewall.training.rules.selection import Seed, Selection
from bytewall.training.rules.sketches import Sketches
from bytewall.training.rules.tally import Tally
from bytewall.training.settings import Settings

NATURAL_THRESHOLDS = 1.0, 1.5  # half and three quarters of a core
_PLAN = 2  # changes whenever the passes do, so that no older checkpoint is replayed


@dataclass(frozen=True)
class _Labels:
    """By each file's number."""

    malicious: np.ndarray
    training: np.ndarray
    distrusted: np.ndarray
    first_copies: np.ndarray  # the file that stands for its near-copies

    @property
    def vetoing(self) -> np.ndarray:
        return self.training & ~self.malicious & ~self.distrusted


def fit(
    detector: Detector, splits: Splits, settings: Settings, checkpoint: Path | None, scheduler: str | None
) -> Fit:
    """Add to the detector's rules, if it has any, and set its threshold."""
    started, parent = time.perf_counter(), detector.scorer
    assert isinstance(parent, RuleSet)
    splits = replace(splits, validation=calibration_files(detector, splits))
    samples = [*splits.train, *splits.validation]
    with Passes(samples, checkpoint, _fingerprint(parent, splits, settings.fpr), scheduler) as passes:
        labels, selection = _learn(passes, len(splits.train), parent)
        rules, scores = RuleSet.of(selection.rules), selection.left_out
        held_out = np.flatnonzero(~labels.vetoing & ~(labels.training & labels.malicious))
        for numbers, result in passes.run("scoring", _score, passes.batches(held_out), rules):
            scores[numbers] = result["scores"]

        present = ~np.isin(np.arange(len(samples)), list(passes.lost))
        kept = [samples[number] for number in np.flatnonzero(present & labels.training)]
        require_both_classes(kept, "what could be read of the training split")
        if any(each.malicious for each in splits.validation) and not any(
            present & labels.malicious & ~labels.training
        ):
            raise BytewallError("no malicious validation file could be read, so the model cannot be checked")
        calibration = _calibrate(detector, samples, scores, present & ~labels.malicious, labels, settings.fpr)

        supports = np.zeros(len(rules), np.int32)
        taught = passes.batches(np.flatnonzero(labels.training & labels.malicious))
        for _, result in passes.run("counting support", _support, taught, (rules, calibration.threshold)):
            supports[result["rules"]] += result["counts"]

    detector.scorer, detector.threshold = rules.with_supports(supports), calibration.threshold
    detector.remember(splits.train, splits.validation)
    seconds, validating = time.perf_counter() - started, present & ~labels.training & ~labels.distrusted
    detector.training |= asdict(settings) | {"train_bytes": passes.bytes_read, "train_seconds": seconds}
    log.info("learnt %d rules of %d strings", len(rules), len(rules.grams))
    return Fit(
        settings=settings,
        calibration=calibration,
        validation={samples[number]: float(scores[number]) for number in np.flatnonzero(validating)},
        set_aside=[samples[number] for number in np.flatnonzero(labels.distrusted)],
        lost=list(passes.lost.values()),
    )


def _learn(passes: Passes, training_files: int, parent: RuleSet) -> tuple[_Labels, Selection]:
    samples = passes.samples
    malicious = np.array([sample.malicious for sample in samples])
    sketches = Sketches.take(passes)
    first_copies = clusters_by_class(samples)
    distrusted, suspects = _doubts(sketches, malicious, first_copies)
    labels = _Labels(malicious, np.arange(len(samples)) < training_files, distrusted, first_copies)
    members = _groups(samples, sketches, labels.training & malicious, labels.vetoing)
    seeds = _seeds(sketches, members, labels.vetoing)
    common = sketches.keys[sketches.holders(labels.vetoing & (first_copies == np.arange(len(samples)))) > 1]
    del sketches

    candidates = Candidates.take(passes, seeds, common, parent.grams)
    tally = Tally(passes, candidates, np.flatnonzero(labels.vetoing), members, seeds, first_copies)
    selection = Selection(candidates, tally, len(samples))
    taught = [
        Seed(index, samples[number].size, samples[number].family, distrusted[number])
        for index, number in enumerate(np.concatenate(seeds).tolist())
    ]
    cores, outvoted = selection.cores(taught, suspects)
    # A benign file may be much like its malicious siblings, and lack just what makes them so.
    doubted = np.flatnonzero(distrusted & ~malicious)
    for numbers, result in passes.run("checking labels", _score, passes.batches(doubted), RuleSet.of(cores)):
        distrusted[numbers] = result["scores"] >= NATURAL_THRESHOLDS[0]
    distrusted[:] = distrusted[first_copies]
    tally.add_benign(passes, doubted[labels.vetoing[doubted]])
    tally.lift_vetoes(outvoted)
    distrusted[np.isin(first_copies, outvoted)] = True
    for rule in parent:
        selection.inherit(rule)
    for seed in taught:
        selection.learn(seed)
    return labels, selection


def _doubts(sketches: Sketches, malicious: np.ndarray, first_copies: np.ndarray) -> list[np.ndarray]:
    """`Sketches.doubts`, where no file is vouched for by its own near-copies."""
    firsts, numbers = np.unique(first_copies, return_inverse=True)
    if len(firsts) < len(first_copies):
        sketches = replace(sketches, grams=sketches.grams[firsts])
    return [doubts[numbers] for doubts in sketches.doubts(malicious[firsts])]


def _calibrate(
    detector: Detector,
    samples: list[Sample],
    scores: np.ndarray,
    benign: np.ndarray,
    labels: _Labels,
    fpr: float | None,
) -> Calibration:
    readable = [samples[number] for number in np.flatnonzero(benign)]
    parent = detector.training.get("started_from", {})
    if "calibrated_fpr" in parent and not detector.unseen(readable):
        log.warning("no benign file is new to the model, so its threshold stays")
        return Calibration(detector.threshold, parent["calibrated_fpr"], 0, [])
    # An earlier model's rules were made to miss the benign files that it has trained on.
    untrained = set(detector.untrained(readable))
    numbers = np.flatnonzero([sample in untrained for sample in samples])
    numbers = numbers[highest_of_each(labels.first_copies[numbers], scores[numbers])]
    trusted, doubtful = numbers[~labels.distrusted[numbers]], scores[numbers[labels.distrusted[numbers]]]
    paths = [samples[number].path for number in trusted]
    return calibrate(scores[trusted], paths, fpr, natural=NATURAL_THRESHOLDS, set_aside=doubtful)


def _score(rules: RuleSet, job: Job) -> Arrays:
    scores = np.zeros(len(job.samples), np.float32)
    for index, by_rule in job.each(lambda sample: _rule_scores(rules, sample)):
        scores[index] = by_rule.max(initial=0)
    return {"scores": scores}


def _support(shared: tuple[RuleSet, float], job: Job) -> Arrays:
    rules, threshold = shared
    counts = np.zeros(len(rules), np.int32)
    for _, by_rule in job.each(lambda sample: _rule_scores(rules, sample)):
        counts += by_rule.astype(np.float64) >= threshold
    return {"rules": np.flatnonzero(counts), "counts": counts[counts > 0]}


def _rule_scores(rules: RuleSet, sample: Sample) -> np.ndarray:
    return rules.rule_scores(Matcher(rules).find(sample.chunks(CHUNK_BYTES))[0])


def _fingerprint(parent: RuleSet, splits: Splits, fpr: float | None) -> str:
    digest = hashlib.sha256(f"{_PLAN} {fpr}".encode())
    for part in splits.train, splits.validation:
        digest.update(ascii([(sample.digest, sample.malicious, sample.family) for sample in part]).encode())
    for array in parent.arrays().values():
        digest.update(array.data)
    return digest.hexdigest()


def _groups(
    samples: Sequence[Sample], sketches: Sketches, malicious: np.ndarray, benign: np.ndarray
) -> list[np.ndarray]:
    """The malicious training files, by family or else by likeness."""
    groups: dict[str | int, list[int]] = defaultdict(list)
    unnamed = malicious & np.array([not sample.family for sample in samples])
    alike = dict(
        zip(np.flatnonzero(unnamed).tolist(), sketches.groups(unnamed, benign).tolist(), strict=True)
    )
    for number in np.flatnonzero(malicious).tolist():
        family = samples[number].family
        groups[family.casefold() if family else alike[number]].append(number)
    return sorted(map(np.array, groups.values()), key=len, reverse=True)


def _seeds(sketches: Sketches, members: list[np.ndarray], benign: np.ndarray) -> list[np.ndarray]:
    """For each group, the files that get rules of their own. If too many differ, the groups take turns."""
    sizes = list(map(len, members))
    novel = sketches.novel(np.concatenate(members), np.repeat(np.arange(len(members)), sizes), benign)
    seeds = [group[own] for group, own in zip(members, np.split(novel, np.cumsum(sizes)[:-1]), strict=True)]
    turns = np.concatenate([np.arange(len(own)) for own in seeds])
    owners = np.repeat(np.arange(len(seeds)), list(map(len, seeds)))
    quotas = np.bincount(owners[np.argsort(turns, kind="stable")[:MOST_SEEDS]], minlength=len(seeds))
    if not quotas.all():
        log.warning("%d of the smallest groups of variants get no rule", np.count_nonzero(quotas == 0))
    return [own[:quota] for own, quota in zip(seeds, quotas, strict=True)]
