"""Each seed's rules, and the rules that it would have got had a group of benign files been left out.

A rule takes only a family's *own* strings, which no goodware, benign file or other family holds. So leaving a
benign group out changes just the strings that it alone vetoes. Choosing again with those allowed gives a
*trial* rule, on which that group scores as new software would.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.sample import Sample
from bytewall.rules.extraction import keys_of
from bytewall.rules.learning.candidates import Candidates
from bytewall.rules.learning.recipes import RECIPES, Recipe, by_merit
from bytewall.rules.learning.seeds import COVERED
from bytewall.rules.learning.tally import NOBODY, SEVERAL, Tally
from bytewall.rules.rule import TAG_BYTES, Rule
from bytewall.rules.strings import Strings

_GROUPS_TRIED = 4  # for each rule: those that alone veto the most of its candidates
_LEAST_EVIDENCE = 4  # strings times the files that hold them; less is as likely to be chance
# A malicious file that looks benign may be a wrong label, or a benign program with a payload. So it teaches
# only what this many files of its family hold.
_PAYLOAD_HOLDERS = 3
# A toolchain is unknown if the seed's family alone has this share of its start-up code. Its runtime then
# passes for the family's own, so a file must hold nearly the whole of a rule.
_UNKNOWN_STARTUP, NEARLY_WHOLE = 0.9, 0.9


@dataclass(frozen=True)
class Findings:
    """What was learnt of one seed."""

    rules: list[Rule]
    explained: float  # the share of its strings that goodware or a benign file has
    unknown_toolchain: bool


class Selection:
    """Seeds are learnt one after another. One that holds most of an earlier rule gets none of that kind."""

    def __init__(self, candidates: Candidates, tally: Tally, inherited: Iterable[Rule]) -> None:
        self._candidates, self._tally = candidates, tally
        self.trials: list[Rule] = []
        # For each kind, the last rule that took each string; and the size of every rule.
        self._takers = {recipe.kind: np.full(len(candidates.keys), -1, np.int32) for recipe in RECIPES}
        self._sizes: list[int] = []
        for rule in inherited:
            if rule.kind in self._takers and len(candidates.keys):
                keys = keys_of(Strings.of(rule.strings))
                numbers = np.searchsorted(candidates.keys, keys).clip(max=len(candidates.keys) - 1)
                self._record(rule.kind, numbers[candidates.keys[numbers] == keys], len(keys))

    def learn(self, seed: int, sample: Sample, is_trusted: bool) -> Findings:
        candidates, tally, entries = self._candidates, self._tally, self._candidates.entries(seed)
        numbers, sorts = candidates.numbers[entries], candidates.sorts[entries]
        vetoers = np.where(tally.family[numbers] == SEVERAL, SEVERAL, tally.vetoer[numbers])
        own_startup = np.count_nonzero(candidates.in_startup[entries] & (vetoers == NOBODY))
        is_unknown = own_startup > _UNKNOWN_STARTUP * candidates.startup_sizes[seed]
        unvetoed = np.count_nonzero(tally.vetoer[numbers] == NOBODY) / max(1, len(numbers))

        order = np.flatnonzero(
            (vetoers != SEVERAL) & (is_trusted | (tally.holders[numbers] >= _PAYLOAD_HOLDERS))
        )
        lengths, holders = candidates.strings.lengths[numbers[order]], tally.holders[numbers[order]]
        order = order[by_merit(sorts[order], lengths, holders)]
        usable = _Usable(numbers[order], candidates.offsets[entries][order], sorts[order], vetoers[order])
        blank = Rule((), 1, "", sample.family, sample.digest[:TAG_BYTES], sample.date)
        recipes = [_strict(each) for each in RECIPES if each.is_spread] if is_unknown else RECIPES
        rules = [rule for recipe in recipes if (rule := self._learn(recipe, usable, sample.size, blank))]
        return Findings(rules, float(1 - candidates.unknown_shares[seed] * unvetoed), bool(is_unknown))

    def _learn(self, recipe: Recipe, usable: "_Usable", length: int, blank: Rule) -> Rule | None:
        def rule_of(chosen: np.ndarray) -> Rule:
            strings = tuple(self._candidates.strings.take(usable.numbers[chosen]))
            return replace(blank, strings=strings, scale=recipe.scale(len(chosen)), kind=recipe.kind)

        chosen = self._choose(recipe, usable, length, NOBODY)
        if self._is_covered(recipe, usable.numbers[usable.vetoers == NOBODY], len(chosen)):
            return None
        vetoers = usable.vetoers[recipe.takes(usable.sorts, self._tally.holders[usable.numbers])]
        groups, counts = np.unique(vetoers[vetoers >= 0], return_counts=True)
        for group in groups[np.argsort(-counts, kind="stable")[:_GROUPS_TRIED]].tolist():
            trial = self._choose(recipe, usable, length, group)
            if 2 * np.count_nonzero(usable.vetoers[trial] == group) >= recipe.scale(len(trial)):
                self.trials.append(rule_of(trial))
        if len(chosen) < recipe.scale(len(chosen)):
            return None
        self._record(recipe.kind, usable.numbers[chosen], len(chosen))
        return rule_of(chosen)

    def _choose(self, recipe: Recipe, usable: "_Usable", length: int, left_out: int) -> np.ndarray:
        """Indices into `usable`, as if that group of benign files were not there."""
        free = np.flatnonzero((usable.vetoers == NOBODY) | (usable.vetoers == left_out))
        holders = self._tally.holders[usable.numbers[free]]
        taken = recipe.takes(usable.sorts[free], holders)
        free, holders = free[taken], holders[taken]
        lengths = self._candidates.strings.lengths[usable.numbers[free]]
        parts = recipe.size if recipe.is_spread else 1
        chosen = _in_turns(usable.offsets[free], lengths, length, parts, recipe.size)
        return free[chosen if holders[chosen].sum() >= _LEAST_EVIDENCE else chosen[:0]]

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

    numbers: np.ndarray
    offsets: np.ndarray
    sorts: np.ndarray
    vetoers: np.ndarray


def _strict(recipe: Recipe) -> Recipe:
    return replace(recipe, least=0, share=NEARLY_WHOLE)


@jit
def _in_turns(offsets: np.ndarray, lengths: np.ndarray, length: int, parts: int, size: int) -> np.ndarray:
    """Up to `size` strings that do not overlap. The file's parts give their best one in turn."""
    chosen, count = np.empty(size, np.int64), 0
    is_open, own_parts = np.ones(len(offsets), np.bool_), offsets * parts // length
    while count < size and is_open.any():
        has_given = np.zeros(parts, np.bool_)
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
