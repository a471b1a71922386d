"""From samples to rules.

1. Sketch every file, to doubt wrong labels, group the malicious files by family, and choose the *seeds*:
   those that differ enough from the rest of their group to get rules of their own.
2. Sample *candidate* grams from each seed.
3. Count which training files hold each candidate. A benign file that holds one *vetoes* it.
4. Select each seed's rules from the candidates that are left.

Memory is bounded by the number of seeds, not by the corpus's bytes.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bytewall.corpus.near_copies import clusters_by_class
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector
from bytewall.progress import log
from bytewall.rules.judging.doubts import Doubts
from bytewall.rules.learning.background import without_known
from bytewall.rules.learning.candidates import MOST_SEEDS, Candidates
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.scoring import best_scores
from bytewall.rules.learning.selection import Seed, Selection
from bytewall.rules.learning.sketches import Sketches
from bytewall.rules.learning.tally import Tally
from bytewall.rules.ruleset import NATURAL_THRESHOLDS, RuleSet

_EVEN_ODDS, _PER_LOG_ODDS = 0.15, 0.11  # how sure a label counts as, by the odds that it is right
_NOISY = 0.005, 0.015  # the shares of wrong labels at which caution begins, and is complete


@dataclass(frozen=True)
class Roles:
    """What each file is to the training, by its number."""

    malicious: np.ndarray
    training: np.ndarray
    distrusted: np.ndarray
    first_copies: np.ndarray  # the file that stands for its near-copies
    readable: np.ndarray

    @property
    def vetoing(self) -> np.ndarray:
        return self.training & ~self.malicious & ~self.distrusted


def learn(passes: Passes, training_files: int, detector: Detector) -> tuple[Roles, Selection]:
    """The detector's own rules, if it has any, and those of the first `training_files` of the samples."""
    samples, parent = passes.samples, detector.scorer
    assert isinstance(parent, RuleSet)
    numbers, sketches = np.arange(len(samples)), Sketches.take(passes)
    doubts = Doubts.of(samples, sketches, detector.was_reported(samples))
    malicious = np.array([sample.malicious for sample in samples])
    roles = Roles(
        malicious,
        numbers < training_files,
        doubts.distrusted,
        clusters_by_class(samples),
        np.ones(len(samples), bool),
    )
    sketches = without_known(parent.background, sketches)
    members = _groups(samples, sketches, roles.training & malicious, roles.vetoing)
    cautions = _cautions(doubts.chances)
    members = [group[np.argsort(cautions[group].round(1), kind="stable")] for group in members]
    chosen = _seeds(sketches, members, roles.vetoing)
    common = sketches.keys[sketches.holders(roles.vetoing & (roles.first_copies == numbers)) > 1]
    del sketches

    candidates = Candidates.take(passes, chosen, common, parent.grams, parent.background)
    tally = Tally(passes, candidates, roles.first_copies)
    tally.add_benign(np.flatnonzero(roles.vetoing))
    tally.add_malicious(members, chosen)
    selection = Selection(candidates, tally, len(samples))
    seeds = [
        Seed(index, samples[number].size, samples[number].family, roles.distrusted[number], cautions[number])
        for index, number in enumerate(np.concatenate(chosen).tolist())
    ]
    roles = _settle_vetoes(passes, roles, tally, *selection.cores(seeds, doubts.leaning))
    for rule in parent:
        selection.inherit(rule)
    if len(parent) and np.count_nonzero(roles.vetoing) < np.count_nonzero(roles.training & malicious):
        tally.veto_widespread()
    for seed in sorted(seeds, key=lambda seed: round(seed.caution, 1)):  # so that the surest cover the others
        selection.learn(seed)
    return roles, selection


def _cautions(chances: np.ndarray) -> np.ndarray:
    """For each file, the factor on the scales of its rules, from the chance that its label is wrong.

    A wrong label that nothing gives away still teaches rules. They then rank below those of surer files.
    """
    chances = np.clip(chances, 1e-9, 0.5)
    sureness = np.minimum(1, _EVEN_ODDS + _PER_LOG_ODDS * np.log((1 - chances) / chances))
    return 1 + (1 / sureness - 1) * np.interp(chances.mean(), _NOISY, (0, 1))


def _settle_vetoes(passes: Passes, roles: Roles, tally: Tally, cores: RuleSet, outvoted: list[int]) -> Roles:
    """Decide which benign labels stay distrusted, and so veto nothing.

    A benign file may be much like its malicious siblings, and lack just what makes them so. Its label is
    trusted again unless it matches a core rule.
    """
    doubted, distrusted = np.flatnonzero(roles.distrusted & ~roles.malicious), roles.distrusted.copy()
    distrusted[doubted] = best_scores(passes, "checking labels", doubted, cores) >= NATURAL_THRESHOLDS[0]
    distrusted = distrusted[roles.first_copies]
    tally.add_benign(doubted[roles.training[doubted] & ~distrusted[doubted]])
    ignored = distrusted | np.isin(roles.first_copies, outvoted)
    if ignored[~roles.malicious].all():  # some benign file must set the threshold
        return replace(roles, distrusted=distrusted)
    tally.lift_vetoes(outvoted)
    return replace(roles, distrusted=ignored)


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
