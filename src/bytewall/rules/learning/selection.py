"""Each seed's rules, and what each benign file would have scored had it been left out.

A rule takes only grams that no benign file holds. So leaving one out changes just the grams that it alone
holds: choosing again with those allowed gives the rule that would have been learnt without it.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bytewall.compiling import jit
from bytewall.rules.grams import keys_of
from bytewall.rules.learning.candidates import Candidates
from bytewall.rules.learning.recipes import CORE, RECIPES, TRAIT_GROUPS, Facts, Recipe
from bytewall.rules.learning.tally import NO_VETO, SEVERAL_VETOES, Tally
from bytewall.rules.ruleset import Rule, RuleSet

_VETOERS_TRIED = 16  # for each rule: the benign files that alone veto the most of its candidates
_FEWEST_GRAMS = 4
_PAYLOAD_VARIANTS = 3
# One benign file is outvoted if it holds this many of a core's grams, each against this many variants.
_OUTVOTING_GRAMS, _OUTVOTING_VARIANTS = 10, 3


@dataclass(frozen=True)
class Seed:
    """A malicious file that gets rules of its own. It is `doubtful` if its label is distrusted."""

    index: int  # among the seeds
    length: int
    family: str | None
    doubtful: bool
    caution: float  # from 1 up: it raises its rules' scales


class _Choice:
    """One recipe on one seed's usable candidates, which are held in order of merit."""

    def __init__(self, recipe: Recipe, facts: Facts, length: int) -> None:
        merit = recipe.merit(facts)
        order = np.argsort(-merit, kind="stable")[: np.count_nonzero(merit > -np.inf)]
        self.recipe, self.places, self.variants = recipe, facts.places[order], facts.variants[order]
        self.vetoers, offsets = facts.vetoers[order], facts.offsets[order].astype(np.int64)
        self._slots = (
            np.unique(offsets // recipe.gap, return_inverse=True)[1]
            if recipe.gap > 1
            else np.arange(len(order))
        )
        self._parts = offsets * recipe.parts // length

    def without(self, file: int) -> np.ndarray:
        """The candidates that the rule takes if this benign file is left out."""
        return _choose(self._slots, self._parts, self.vetoers, file, self.recipe.size, self.recipe.turns)

    def main_vetoers(self) -> list[int]:
        """The benign files that alone veto the most candidates."""
        files, counts = _count_numbers(self.vetoers)
        return files[np.argsort(-counts, kind="stable")[:_VETOERS_TRIED]].tolist()

    def left_out(self, file: int) -> tuple[np.ndarray, np.ndarray]:
        """What the rule takes without this benign file, and the part of that which the file holds."""
        chosen = self.without(file)
        return chosen, chosen[self.vetoers[chosen] == file]


class Selection:
    """Gathers `rules`, and in `left_out` each benign training file's score, by its number."""

    def __init__(self, candidates: Candidates, tally: Tally, files: int) -> None:
        self._candidates, self._tally = candidates, tally
        self.rules: list[Rule] = []
        self.left_out = np.zeros(files, np.float32)
        # For each kind, the last rule that took each gram.
        self._takers: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(tally.vetoer), -1, np.int32))

    def cores(self, seeds: Iterable[Seed], suspects: np.ndarray) -> tuple[RuleSet, list[int]]:
        """The seeds' core rules so far, and those suspect benign files that alone veto a family's core."""
        cores, outvoted = {}, set()
        for seed in seeds:
            core = _Choice(CORE, self._facts(seed), seed.length)
            grams = np.sort(self._candidates.grams(core.places[core.without(NO_VETO)]))
            cores[grams.tobytes()] = Rule(grams, CORE.scale(len(grams), 0), CORE.kind)
            for file in filter(suspects.item, core.main_vetoers()):
                _, held = core.left_out(file)
                if np.count_nonzero(core.variants[held] >= _OUTVOTING_VARIANTS) >= _OUTVOTING_GRAMS:
                    outvoted.add(file)
        return RuleSet.of(list(cores.values())), sorted(outvoted)

    def inherit(self, rule: Rule) -> None:
        """Keep an earlier model's rule, without the grams that the new benign files hold."""
        places = self._candidates.table.places_of(keys_of(rule.grams))
        vetoers = self._tally.vetoer[places]
        files, counts = _count_numbers(vetoers)
        np.maximum.at(self.left_out, files, counts.astype(np.float32) / np.float32(rule.scale))
        self._keep(places[vetoers == NO_VETO], rule.scale, rule.kind, rule.family, rule.support)

    def learn(self, seed: Seed) -> None:
        facts = self._facts(seed)
        free = facts.places[facts.vetoers == NO_VETO]
        covered = {recipe.kind: self._is_covered(recipe, free) for recipe in RECIPES}
        for recipe in RECIPES:
            # What the variants share is better evidence than what this one file holds.
            if not (covered[recipe.kind] or (covered["shared"] and recipe is not CORE)):
                self._learn(_Choice(recipe, facts, seed.length), seed)

    def _facts(self, seed: Seed) -> Facts:
        candidates, tally = self._candidates, self._tally
        entries = candidates.entries(seed.index)
        places, variants = candidates.places[entries], tally.variants[entries]
        usable = tally.vetoer[places] != SEVERAL_VETOES
        if seed.doubtful:  # it may be a benign program with a payload, which its variants will show
            usable &= (variants >= _PAYLOAD_VARIANTS) | (tally.groups[places] >= TRAIT_GROUPS)
        places = places[usable]
        return Facts(
            places=places,
            offsets=candidates.offsets[entries][usable],
            is_text=candidates.is_text[entries][usable],
            vetoers=tally.vetoer[places],
            variants=variants[usable],
            holders=tally.holders[places],
            groups=tally.groups[places],
            absences=tally.group_files[places] - tally.holders[places],
        )

    def _is_covered(self, recipe: Recipe, places: np.ndarray) -> bool:
        """Whether these candidates hold most of an earlier rule of this kind, and that rule is not small."""
        rules, counts = _count_numbers(self._takers[recipe.kind][places])
        sizes, full = (len(self.rules[rule].grams) for rule in rules.tolist()), min(recipe.size, len(places))
        return any(
            held >= recipe.covering * size and 2 * size > full
            for held, size in zip(counts.tolist(), sizes, strict=True)
        )

    def _learn(self, choice: _Choice, seed: Seed) -> None:
        # What a doubtful seed may teach rests on its variants' labels.
        recipe, caution = choice.recipe, 1 if seed.doubtful else seed.caution**choice.recipe.caution_power
        trials = [(file, *map(len, choice.left_out(file))) for file in choice.main_vetoers()]
        # A file's own match must not raise the scale that it is scored on, so it gets the runner-up's.
        chance, next_chance, *_ = *sorted((held for _, _, held in trials), reverse=True), 0, 0
        for file, size, held in trials:
            if size >= _FEWEST_GRAMS:
                scale = caution * recipe.scale(size, next_chance if held == chance else chance)
                self.left_out[file] = max(self.left_out[file], np.float32(held) / np.float32(scale))
        places = choice.places[choice.without(NO_VETO)]
        self._keep(places, caution * recipe.scale(len(places), chance), recipe.kind, seed.family)

    def _keep(
        self, places: np.ndarray, scale: float, kind: str, family: str | None, support: int = 0
    ) -> None:
        if len(places) >= _FEWEST_GRAMS:
            self._takers[kind][places] = len(self.rules)
            self.rules.append(Rule(self._candidates.grams(places), scale, kind, family, support))


def _count_numbers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values from 0 up, and how often each occurs."""
    return np.unique(values[values >= 0], return_counts=True)


@jit
def _choose(
    slots: np.ndarray, parts: np.ndarray, vetoers: np.ndarray, absent: int, size: int, depth: int
) -> np.ndarray:
    """From candidates in order of merit, as if the file `absent` were not there. A slot gives one at most."""
    turns, used = np.full(len(slots), depth), np.zeros(len(slots), np.bool_)
    given = np.zeros(parts.max() + 1 if len(parts) else 0, np.int64)
    for index, vetoer in enumerate(vetoers):
        free = (vetoer == NO_VETO) | (vetoer == absent)
        if free and not used[slots[index]] and given[parts[index]] < depth:
            turns[index], used[slots[index]] = given[parts[index]], True
            given[parts[index]] += 1
    chosen = np.flatnonzero(turns < depth)
    return chosen[np.argsort(turns[chosen] * len(slots) + chosen)[:size]]
