"""The samples that take part: those with features, in families that are large enough."""

import hashlib
import itertools
import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.near_copies import clusters, highest_of_each
from bytewall.corpus.sample import Problem, Sample
from bytewall.errors import BytewallError
from bytewall.labels.data.features import GivenFeatures, OpcodeFeatures
from bytewall.labels.data.samples import SampleSet, warn_of
from bytewall.labels.results import DataSummary
from bytewall.progress import log
from bytewall.text import first_few

if TYPE_CHECKING:
    from bytewall.rules.learning.sketches import Sketches

MIN_FAMILY_SIZE = 50
_FAMILIES_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Dataset:
    """Parallel arrays over the samples, ordered by content, so that file names cannot change a result."""

    members: np.ndarray  # indices into the SampleSet
    samples: list[Sample]
    are_programs: bool  # PE files, every one
    rows: np.ndarray  # of `features`
    labels: np.ndarray  # indices into `families`
    held_out: np.ndarray | None  # the user's own test set, if there is one
    dates: np.ndarray | None  # if every sample has one
    leaders: np.ndarray  # each sample goes to its leader's side of a split; most lead themselves
    features: OpcodeFeatures | GivenFeatures | None
    summary: DataSummary
    digest: str  # of everything that results depend on

    @property
    def families(self) -> list[str]:
        return list(self.summary.families)

    def named(self, name: str) -> np.ndarray:
        """A mask of the samples with this label or, if none has it, of this family."""
        if name in self.summary.families:
            return self.labels == self.families.index(name)
        return np.array([sample.family == name for sample in self.samples])

    def with_near_copies_together(self) -> Self:
        """The same data, to be split so that no PE file is tested while a near-copy of it is trained on."""
        if not self.are_programs or self.held_out is not None:
            return self
        group = np.unique(clusters(self.samples) * len(self.families) + self.labels, return_inverse=True)[1]
        oldest = highest_of_each(group, np.zeros(len(group)) if self.dates is None else -self.dates)
        if len(oldest) == len(group):
            return self
        leaders = oldest[np.argsort(group[oldest])][group]
        return replace(self, leaders=leaders, digest=f"{self.digest}, near-copies together")

    def sketches(self, some: np.ndarray) -> "Sketches":
        """The sampled grams of the PE files with these indices."""
        return replace(self._sketches, grams=self._sketches.grams[some])

    @cached_property
    def _sketches(self) -> "Sketches":
        from bytewall.rules.learning.passes import Passes
        from bytewall.rules.learning.sketches import Sketches

        with Passes(self.samples) as passes:
            sketches = Sketches.take(passes)
        warn_of(list(passes.lost.values()))
        return sketches

    @classmethod
    def select(cls, found: SampleSet, *, keep_duplicates: bool, min_family_size: int) -> Self:
        if min_family_size < 1:
            raise BytewallError(f"--min-family-size must be at least 1, not {min_family_size}")
        samples = found.samples

        def order(member: int) -> tuple:
            # Of several copies the first is kept: one that the user holds out, or else the oldest.
            sample = samples[member]
            return found.rows[member], sample.label, sample.split != TEST, sample.date or 0

        members = sorted(np.flatnonzero(found.rows >= 0).tolist(), key=order)
        usable = len(members)
        members, conflicts = (members, []) if keep_duplicates else _collapse(found, members)
        collapsed = usable - len(members) - len(conflicts)
        families, dropped = _by_size(Counter(samples[member].label for member in members), min_family_size)
        members = [member for member in members if samples[member].label in families]

        number_of = {family: number for number, family in enumerate(families)}
        rows, chosen = found.rows[members], [samples[member] for member in members]
        held_out, dates = [each.split == TEST for each in chosen], [each.date for each in chosen]
        identity = json.dumps([[each.label for each in chosen], held_out, dates]).encode()
        skipped = found.skipped | {problem.path: problem.reason for problem in conflicts}
        return cls(
            members=np.array(members),
            samples=chosen,
            are_programs=found.are_programs,
            rows=rows,
            labels=np.array([number_of[each.label] for each in chosen]),
            held_out=np.array(held_out) if any(held_out) else None,
            dates=None if None in dates else np.array(dates),
            leaders=np.arange(len(chosen)),
            features=found.features,
            summary=DataSummary(families, dropped, collapsed, skipped),
            digest=hashlib.sha256(identity + b"".join(found.digests[row] for row in rows)).hexdigest(),
        )


def _collapse(found: SampleSet, members: list[int]) -> tuple[list[int], list[Problem]]:
    """One member for each row, unless its copies disagree: then there is no label to test against."""
    kept, conflicts = [], []
    for _, group in itertools.groupby(members, lambda member: found.rows[member]):
        copies = list(group)
        labels = sorted({found.samples[member].label for member in copies})
        if len(labels) == 1:
            kept.append(copies[0])
        else:
            reason = f"its copies are labelled {' and '.join(labels)}; `bytewall audit` can decide"
            conflicts += [Problem(found.samples[member].path, reason, "conflict") for member in copies]
    warn_of(conflicts)
    return kept, conflicts


def _by_size(sizes: Counter[str], least: int) -> tuple[dict[str, int], dict[str, int]]:
    families = {family: size for family, size in sorted(sizes.items()) if size >= least}
    dropped = {family: size for family, size in sizes.most_common() if size < least}
    named = first_few([f"{family} ({size})" for family, size in dropped.items()], _FAMILIES_SHOWN)
    if len(families) < 2:
        advice = f". Too small: {named}; see --min-family-size" if dropped else ""
        raise BytewallError(
            f"two families of {least} or more samples are needed, not {len(families)}{advice}"
        )
    if dropped:
        log.warning("dropped the families of under %d samples: %s", least, named)
    return families, dropped
