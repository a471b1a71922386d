"""From samples to calibrated rules. A first training and an update take the same steps."""

import hashlib
import time
from dataclasses import asdict, replace
from itertools import compress

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.calibration import Calibration
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.learning.learner import Learnt, learn
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.remembering import with_files
from bytewall.rules.learning.roles import Roles
from bytewall.rules.learning.scoring import best_scores, count_matches
from bytewall.rules.learning.seeds import seeds_of
from bytewall.rules.learning.settings import RuleSettings
from bytewall.rules.learning.sketches import Sketches
from bytewall.rules.learning.threshold import counting_voted, set_threshold
from bytewall.rules.learning.updating import cleared
from bytewall.rules.learning.voting import voted_rules
from bytewall.rules.rule import Rule
from bytewall.rules.ruleset import RuleSet
from bytewall.rules.traits.learning import learn_traits
from bytewall.training.fit import Fit, Retired
from bytewall.training.held_out import calibration_files
from bytewall.training.trainer import Run, is_leading_process

_PLAN = 5  # changes whenever the passes do, so that no older checkpoint is replayed


def fit(run: Run, settings: RuleSettings) -> Fit:
    """Add to the detector's rules, if it has any, and set its threshold."""
    started, detector, parent = time.perf_counter(), run.detector, run.detector.scorer
    assert isinstance(parent, RuleSet)
    train = list(dict.fromkeys([*run.splits.train, *run.reported]))
    validation = calibration_files(detector, run.splits)
    samples, goodware = [*train, *validation], Goodware.load(settings.goodware_files)
    checkpoint = run.checkpoint if is_leading_process() else None
    fingerprint = _fingerprint(detector, samples, len(train), settings, goodware) if checkpoint else ""
    with Passes(samples, checkpoint, fingerprint, run.scheduler) as passes:
        fitting = _Fitting(passes, detector, parent, len(train), goodware)
        voted = voted_rules(passes, len(train), _tolerance(detector, settings), goodware)
        calibration = fitting.calibrate(settings.fpr, voted)
        rules, retired = fitting.finished_rules(calibration.threshold, voted, settings.fpr)
        roles, lost = fitting.roles, np.isin(np.arange(len(samples)), list(passes.lost))
        trusted = np.flatnonzero(roles.trusted & ~lost)
        rules.traits = learn_traits(passes, trusted, roles.groups, goodware.examples, parent.traits)
        if run.updatable:
            fitting.remember_benign_files(rules)

    _require_enough_readable(roles, lost)
    detector.scorer, detector.threshold = rules, calibration.threshold
    detector.remember(train, validation)
    seconds = time.perf_counter() - started
    detector.training |= asdict(settings) | {"train_bytes": passes.bytes_read, "train_seconds": seconds}
    log.info("learnt %d rules of %d strings", len(rules), len(rules.strings))
    return Fit(
        settings=settings,
        calibration=calibration,
        validation={
            samples[number]: float(fitting.scores[number]) for number in trusted if number >= len(train)
        },
        set_aside=list(compress(samples, ~roles.trusted)),
        lost=list(passes.lost.values()),
        retired=retired,
        families=fitting.learnt.families,
    )


class _Fitting:
    """The steps that share the files' roles. `scores` are what each file would get if it were new."""

    def __init__(
        self, passes: Passes, detector: Detector, parent: RuleSet, training_files: int, goodware: Goodware
    ) -> None:
        self._passes, self._detector, self._parent, self._goodware = passes, detector, parent, goodware
        samples = passes.samples
        self._reported, self.scores = detector.was_reported(samples), np.zeros(len(samples), np.float32)
        benign = np.array([not sample.malicious for sample in samples])
        self._raise_scores(benign, parent)
        # Only a report overrules an earlier model: one wrong label must not take a family's rules away.
        self._contradicted = (
            benign & ~self._reported & (self.scores >= detector.threshold) & bool(len(parent))
        )
        sketches = Sketches.take(
            passes, replace(goodware, filters=[*goodware.filters, *parent.background.filters])
        )
        self.roles = Roles.of(samples, training_files, sketches, self._reported, self._contradicted)
        seeds = seeds_of(samples, sketches, self.roles)
        del sketches
        self.learnt: Learnt = learn(passes, self.roles, seeds, goodware, parent)

    def calibrate(self, fpr: float | None, voted: list[Rule]) -> Calibration:
        roles, learnt, samples = self.roles, self.learnt, self._passes.samples
        self._raise_scores(roles.malicious & ~roles.training, self._parent)
        scored = ~(roles.malicious & roles.training)
        self._raise_scores(scored, RuleSet.of([*learnt.rules, *learnt.trials]))
        before_votes = self.scores.copy()
        self._raise_scores(scored, RuleSet.of(voted))  # which no benign file vetoes, so they need no trials
        benign = ~roles.malicious & (roles.trusted | self._contradicted)
        benign[list(self._passes.lost)] = False
        scores = (self.scores if fpr else before_votes)[benign]
        found = set_threshold(self._detector, list(compress(samples, benign)), scores, fpr)
        return counting_voted(found, self.scores[benign]) if voted else found

    def finished_rules(
        self, threshold: float, voted: list[Rule], fpr: float | None
    ) -> tuple[RuleSet, list[Retired]]:
        """The parent's without the false positives' strings, and the new ones, with their support."""
        passes, learnt = self._passes, self.learnt
        inherited, retired = cleared(passes, np.flatnonzero(self._reported), self._parent, threshold)
        # Unless a rate was asked for, a whole match always counts, so that no threshold costs a whole family.
        new = [rule if fpr else _within_reach(rule, threshold) for rule in learnt.rules]
        by_name = {rule.name: rule for rule in (*inherited, *new, *voted)}
        teaching = np.flatnonzero(self.roles.teaching)
        counts = count_matches(
            passes, "counting support", teaching, RuleSet.of([*by_name.values()]), threshold
        )
        pairs = zip(by_name.values(), counts.tolist(), strict=True)
        rules = [replace(rule, support=max(rule.support, count)) for rule, count in pairs]
        return self._parent.with_rules(rules), retired

    def remember_benign_files(self, rules: RuleSet) -> None:
        ordinary = np.flatnonzero(self.roles.vetoing & ~self._reported)
        files = ordinary, np.flatnonzero(self._reported), self.learnt.shared_keys
        rules.background = with_files(rules.background, self._passes, *files, self._goodware)

    def _raise_scores(self, files: np.ndarray, rules: RuleSet) -> None:
        if len(rules):
            found = best_scores(self._passes, "scoring", np.flatnonzero(files), rules)
            self.scores[files] = np.maximum(self.scores[files], found)


def _within_reach(rule: Rule, threshold: float) -> Rule:
    return replace(rule, scale=min(rule.scale, (len(rule.strings) - 0.01) / threshold))


def _tolerance(detector: Detector, settings: RuleSettings) -> int:
    if settings.tolerate_flips and len(detector.seen):
        log.warning("one benign label can strip an inherited rule, so an update proves nothing about flips")
        return 0
    return settings.tolerate_flips


def _require_enough_readable(roles: Roles, lost: np.ndarray) -> None:
    for part, files in ("training", roles.training), ("validation", ~roles.training):
        for label, own in ("malicious", files & roles.malicious), ("benign", files & ~roles.malicious):
            if own.any() and lost[own].all():
                raise BytewallError(f"no {label} {part} file could be read; check that they are still there")


def _fingerprint(
    detector: Detector, samples: list[Sample], training_files: int, settings: RuleSettings, goodware: Goodware
) -> str:
    digest = hashlib.sha256(f"{_PLAN} {settings} {training_files}".encode())
    digest.update(ascii([(each.digest, each.malicious, each.family, each.date) for each in samples]).encode())
    for array in (
        *detector.scorer.arrays().values(),
        *detector.scorer.records().values(),
        *goodware.filters,
        detector.cleared,
    ):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
