"""Each seed's rules, and the rules that it would have got had a group of benign files been left out.

A rule takes only a family's *own* strings, which no goodware, benign file or other family holds. So leaving a
benign group out changes just the strings that it alone vetoes. Choosing again with those allowed gives a
*trial* rule, on which that group scores as new software would.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.sample import Sample
from bytewall.rules.extraction import keys_of
from bytewall.rules.learning.candidates import IN_BACKGROUND, IN_GOODWARE, REPEATED, Candidates
from bytewall.rules.learning.recipes import (
    CODE_RULE,
    CORE,
    TEXT_RULE,
    Recipe,
    Toolchain,
    by_merit,
    recipes_for,
)
from bytewall.rules.learning.seeds import COVERED
from bytewall.rules.learning.tally import NOBODY, SEVERAL, Tally
from bytewall.rules.learning.toolchains import toolchain_of
from bytewall.rules.rule import TAG_BYTES, Rule
from bytewall.rules.strings import Strings

_GROUPS_TRIED = 4  # for each rule: those that alone veto the most of its candidates
_LEAST_EVIDENCE = 4  # strings times the files that hold them; less is as likely to be chance


@dataclass(frozen=True)
class Findings:
    """What was learnt of one seed."""

    rules: list[Rule]
    explained: float  # the share of its text that goodware or a benign file has
    toolchain: Toolchain


class Selection:
    """Seeds are learnt one after another. One that holds most of an earlier rule gets none of that kind."""

    def __init__(self, candidates: Candidates, tally: Tally, inherited: Iterable[Rule]) -> None:
        self._candidates, self._tally = candidates, tally
        self.trials: list[Rule] = []
        # For each kind, the last rule that took each string; and the size of every rule.
        self._takers = {
            each.kind: np.full(len(candidates.keys), -1, np.int32) for each in (CORE, TEXT_RULE, CODE_RULE)
        }
        self._sizes: list[int] = []
        for rule in inherited:
            if rule.kind in self._takers and len(candidates.keys):
                keys = keys_of(Strings.of(rule.strings))
                numbers = np.searchsorted(candidates.keys, keys).clip(max=len(candidates.keys) - 1)
                self._record(rule.kind, numbers[candidates.keys[numbers] == keys], len(keys))

    def learn(self, seed: int, sample: Sample, chance_wrong: float) -> Findings:
        candidates, tally, entries = self._candidates, self._tally, self._candidates.entries(seed)
        numbers, sorts = candidates.numbers[entries], candidates.sorts[entries]
        flags, vetoers, is_shared = (
            candidates.flags[entries],
            tally.vetoer[numbers],
            tally.family[numbers] == SEVERAL,
        )
        toolchain, explained = toolchain_of(flags, vetoers != NOBODY, is_shared)
        holders, lengths = tally.holders[numbers], candidates.strings.lengths[numbers]
        is_usable = ~is_shared & (vetoers != SEVERAL) & (flags & (IN_GOODWARE | IN_BACKGROUND) == 0)
        order = np.flatnonzero(is_usable)
        order = order[by_merit(sorts[order], lengths[order], holders[order], flags[order] & REPEATED > 0)]
        columns = numbers, candidates.offsets[entries], lengths, sorts, holders, vetoers
        usable = _Usable(sample, *(column[order] for column in columns))
        recipes = recipes_for(toolchain, has_text=len(usable.choose(TEXT_RULE, NOBODY)) > 0)
        recipes = [recipe.doubted(chance_wrong) for recipe in recipes]
        return Findings(
            [rule for recipe in recipes if (rule := self._learn(recipe, usable))], explained, toolchain
        )

    def _learn(self, recipe: Recipe, usable: "_Usable") -> Rule | None:
        def rule_of(chosen: np.ndarray) -> Rule:
            sample, scale = usable.sample, recipe.scale(len(chosen))
            strings = tuple(self._candidates.strings.take(usable.numbers[chosen]))
            return Rule(strings, scale, recipe.kind, sample.family, sample.digest[:TAG_BYTES], sample.date)

        chosen = usable.choose(recipe, NOBODY)
        if self._is_covered(recipe, usable.numbers[usable.vetoers == NOBODY], len(chosen)):
            return None
        vetoers = usable.vetoers[recipe.takes(usable.sorts, usable.holders)]
        groups, counts = np.unique(vetoers[vetoers >= 0], return_counts=True)
        for group in groups[np.argsort(-counts, kind="stable")[:_GROUPS_TRIED]].tolist():
            trial = usable.choose(recipe, group)
            if 2 * np.count_nonzero(usable.vetoers[trial] == group) > recipe.scale(len(trial)):
                self.trials.append(rule_of(trial))
        if not len(chosen):
            return None
        self._record(recipe.kind, usable.numbers[chosen], len(chosen))
        return rule_of(chosen)

    def _is_covered(self, recipe: Recipe, own: np.ndarray, size: int) -> bool:
        """Whether these strings hold most of an earlier rule that is not much smaller than a new one."""
        takers = self._takers[recipe.kind][own]
        rules, counts = np.unique(takers[takers >= 0], return_counts=True)
        sizes = np.array([self._sizes[rule] for rule in rules.tolist()])
        return bool(((counts >= COVERED * sizes) & (2 * sizes > size)).any())

    def _record(self, kind: str, numbers: np.ndarray, size: int) -> None:
        self._takers[kind][numbers] = len(self._sizes)
        self._sizes.append(size)


@dataclass(frozen=True)
class _Usable:
    """A seed's candidates that no other family holds, and one group of benign files at most, by merit."""

    sample: Sample
    numbers: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray
    sorts: np.ndarray
    holders: np.ndarray
    vetoers: np.ndarray

    def choose(self, recipe: Recipe, left_out: int) -> np.ndarray:
        """The indices of a rule's strings, as if that group of benign files were not there."""
        free = np.flatnonzero((self.vetoers == NOBODY) | (self.vetoers == left_out))
        free = free[recipe.takes(self.sorts[free], self.holders[free])]
        chosen = free[_in_turns(self.offsets[free], self.lengths[free], self.sample.size, recipe.size)]
        return chosen if self.holders[chosen].sum() >= _LEAST_EVIDENCE else chosen[:0]


@jit
def _in_turns(offsets: np.ndarray, lengths: np.ndarray, length: int, size: int) -> np.ndarray:
    """Up to `size` strings that do not overlap. As many parts of the file give their best in turn."""
    chosen, count = np.empty(size, np.int64), 0
    is_open, own_parts = np.ones(len(offsets), np.bool_), offsets * size // length
    while count < size and is_open.any():
        has_given = np.zeros(size, np.bool_)
        for index, offset in enumerate(offsets):
            if is_open[index] and not has_given[own_parts[index]]:
                is_open[index], is_apart = False, True
                for other in chosen[:count]:
                    ends_before = offset + lengths[index] <= offsets[other]
                    is_apart &= ends_before | (offsets[other] + lengths[other] <= offset)
                if is_apart:
                    chosen[count], has_given[own_parts[index]] = index, True
                    count += 1
                    if count == size:
                        break
    return chosen[:count]
