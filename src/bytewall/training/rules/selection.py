"""Each seed's rules, and what each benign file would have scored had it been left out.

A rule takes only grams that no benign file holds. So leaving one out changes just the grams that it alone
holds: choosing again with those allowed gives the rule that would have been learnt without it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bytewall.compiling import jit
from bytewall.detectors.rules.grams import keys_of
from bytewall.detectors.rules.ruleset import Rule, RuleSet
from bytewall.training.rules.candidates import Candidates
from bytewall.training.rules.tally import NO_WITNESS, WITNESSES, Tally

# A gram that a few unrelated groups hold is likely a library's. In this many, it is a trait of malware.
_TRAIT_GROUPS = 8
_STEADY = 0.8
_WITNESSES_TRIED = 16  # for each rule: those that alone hold the most of its candidates
_FEWEST_GRAMS = 4
_CORE_GRAMS = 12
_PAYLOAD_KIN = 3
# One benign file is outvoted if it holds this many of a core's grams, each against this many variants.
_OUTVOTING_GRAMS, _OUTVOTING_KIN = 10, 3


@dataclass(frozen=True)
class Facts:
    """Of one seed's candidates that at most one benign file holds."""

    places: np.ndarray
    offsets: np.ndarray
    is_text: np.ndarray
    witnesses: np.ndarray
    kin: np.ndarray  # the files of the seed's own group that hold it
    holders: np.ndarray  # all the malicious files that do
    groups: np.ndarray  # their groups
    absences: np.ndarray  # the files of those groups that lack it, as they would a compiler's grams

    @cached_property
    def telling(self) -> np.ndarray:
        """Nothing suggests that it comes from a library or a compiler."""
        steady = (self.kin > 1) & (self.absences <= (1 - _STEADY) * self.holders)
        return (self.groups == 1) | (self.groups >= _TRAIT_GROUPS) | steady


def _core(facts: Facts) -> np.ndarray:
    """The words that a family never does without; for one that shows too few, such bytes of any kind."""
    usable = facts.is_text
    if np.count_nonzero(usable & (facts.holders > 1)) < _CORE_GRAMS:
        usable = usable | (facts.telling & (facts.kin > 1) & (facts.absences == 0))
    return np.where(usable, 2 * facts.kin + facts.holders - facts.absences - facts.groups, -np.inf)


def _text(facts: Facts) -> np.ndarray:
    return np.where(facts.is_text & facts.telling, 0, -np.inf)


def _shared(facts: Facts) -> np.ndarray:
    recurs = facts.telling & (facts.kin > 1)
    return np.where(recurs, facts.kin + 3 * facts.is_text, -np.inf)


def _build(facts: Facts) -> np.ndarray:
    return np.where(facts.telling, np.minimum(facts.kin, 4) + 2 * facts.is_text, -np.inf)


@dataclass(frozen=True)
class Recipe:
    """Up to `size` candidates, by merit. The seed is cut into `parts`, which give theirs in turn.

    A rule of full size that no benign file comes near scores 1 with `needed` of its grams.
    """

    kind: str
    merit: Callable[[Facts], np.ndarray]
    size: int
    needed: float
    parts: int
    turns: int
    gap: int  # bytes, of which one gram at most is taken
    chance_weight: float = 10
    wariness: float = 1.6  # the power of a seed's caution: a wrong rule scores the higher, the less it needs
    covering: float = 0.5  # the share of an earlier rule that a seed must hold to need none of its own

    def scale(self, size: int, chance: int) -> float:
        """`chance` is the most that a benign file matches when it is left out."""
        slack = 30  # a small rule needs a larger share of its grams
        return self.needed * (size + self.chance_weight * chance + slack) / (self.size + slack)


# The core detects. The others spread over the file, so that a few blocks cannot cover them.
_CORE = Recipe(
    "core", _core, size=_CORE_GRAMS, needed=6, parts=1, turns=_CORE_GRAMS, gap=1, wariness=0.8, covering=0.8
)
RECIPES = (
    _CORE,
    Recipe(
        "text",
        _text,
        size=128,
        needed=50,
        parts=256,
        turns=128,
        gap=1,
        chance_weight=1,
        wariness=1.3,
        covering=0.8,
    ),
    Recipe("shared", _shared, size=256, needed=48, parts=256, turns=1, gap=8),
    Recipe("build", _build, size=128, needed=34, parts=128, turns=2, gap=8),
)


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
        self.recipe, self.places, self.kin = recipe, facts.places[order], facts.kin[order]
        self.witnesses, offsets = facts.witnesses[order], facts.offsets[order].astype(np.int64)
        self._slots = np.unique(offsets // recipe.gap, return_inverse=True)[1]
        self._parts = offsets * recipe.parts // length

    def without(self, file: int) -> np.ndarray:
        """The candidates that the rule takes if this benign file is left out."""
        return _choose(self._slots, self._parts, self.witnesses, file, self.recipe.size, self.recipe.turns)

    def main_witnesses(self) -> list[int]:
        """The benign files that alone veto the most candidates."""
        files, counts = np.unique(self.witnesses[self.witnesses >= 0], return_counts=True)
        return files[np.argsort(-counts, kind="stable")[:_WITNESSES_TRIED]].tolist()

    def left_out(self, file: int) -> tuple[np.ndarray, np.ndarray]:
        """What the rule takes without this benign file, and the part of that which the file holds."""
        chosen = self.without(file)
        return chosen, chosen[self.witnesses[chosen] == file]


class Selection:
    """Gathers `rules`, and in `left_out` each benign training file's score, by its number."""

    def __init__(self, candidates: Candidates, tally: Tally, files: int) -> None:
        self._candidates, self._tally = candidates, tally
        self.rules: list[Rule] = []
        self.left_out = np.zeros(files, np.float32)
        # For each kind, the last rule that took each gram.
        self._takers: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(tally.witness), -1, np.int32))

    def cores(self, seeds: Iterable[Seed], suspects: np.ndarray) -> tuple[RuleSet, list[int]]:
        """The seeds' cores as the vetoes stand, and the suspects that alone veto one of several variants."""
        cores, outvoted = {}, set()
        for seed in seeds:
            core = _Choice(_CORE, self._facts(seed), seed.length)
            grams = np.sort(self._candidates.grams(core.places[core.without(NO_WITNESS)]))
            cores[grams.tobytes()] = Rule(grams, _CORE.scale(len(grams), 0), _CORE.kind)
            for file in filter(suspects.item, core.main_witnesses()):
                _, held = core.left_out(file)
                if np.count_nonzero(core.kin[held] >= _OUTVOTING_KIN) >= _OUTVOTING_GRAMS:
                    outvoted.add(file)
        return RuleSet.of(list(cores.values())), sorted(outvoted)

    def inherit(self, rule: Rule) -> None:
        """Keep an earlier model's rule, without the grams that the new benign files hold."""
        places = self._candidates.table.places_of(keys_of(rule.grams))
        witnesses = self._tally.witness[places]
        files, counts = np.unique(witnesses[witnesses >= 0], return_counts=True)
        np.maximum.at(self.left_out, files, counts.astype(np.float32) / np.float32(rule.scale))
        self._keep(places[witnesses == NO_WITNESS], rule.scale, rule.kind, rule.family, rule.support)

    def learn(self, seed: Seed) -> None:
        facts = self._facts(seed)
        free = facts.places[facts.witnesses == NO_WITNESS]
        covered = {recipe.kind: self._is_covered(recipe, free) for recipe in RECIPES}
        for recipe in RECIPES:
            # What the variants share is better evidence than what this one file holds.
            if not (covered[recipe.kind] or (covered["shared"] and recipe is not _CORE)):
                self._learn(_Choice(recipe, facts, seed.length), seed)

    def _facts(self, seed: Seed) -> Facts:
        candidates, tally = self._candidates, self._tally
        entries = candidates.entries(seed.index)
        places, kin = candidates.places[entries], tally.inside[entries]
        usable = tally.witness[places] != WITNESSES
        if seed.doubtful:  # it may be a benign program with a payload, which its variants will show
            usable &= (kin >= _PAYLOAD_KIN) | (tally.groups[places] >= _TRAIT_GROUPS)
        places = places[usable]
        return Facts(
            places=places,
            offsets=candidates.offsets[entries][usable],
            is_text=candidates.is_text[entries][usable],
            witnesses=tally.witness[places],
            kin=kin[usable],
            holders=tally.malicious[places],
            groups=tally.groups[places],
            absences=tally.peers[places] - tally.malicious[places],
        )

    def _is_covered(self, recipe: Recipe, places: np.ndarray) -> bool:
        takers = self._takers[recipe.kind][places]
        rules, counts = np.unique(takers[takers >= 0], return_counts=True)
        sizes = np.array([len(self.rules[rule].grams) for rule in rules.tolist()])
        return bool(np.any((counts >= recipe.covering * sizes) & (2 * sizes > min(recipe.size, len(places)))))

    def _learn(self, choice: _Choice, seed: Seed) -> None:
        # What a doubtful seed may teach rests on its variants' labels.
        recipe, caution = choice.recipe, 1 if seed.doubtful else seed.caution**choice.recipe.wariness
        trials = [(file, *map(len, choice.left_out(file))) for file in choice.main_witnesses()]
        chance, next_chance, *_ = *sorted((held for _, _, held in trials), reverse=True), 0, 0
        for file, size, held in trials:
            if size >= _FEWEST_GRAMS:
                scale = caution * recipe.scale(size, next_chance if held == chance else chance)
                self.left_out[file] = max(self.left_out[file], np.float32(held) / np.float32(scale))
        places = choice.places[choice.without(NO_WITNESS)]
        self._keep(places, caution * recipe.scale(len(places), chance), recipe.kind, seed.family)

    def _keep(
        self, places: np.ndarray, scale: float, kind: str, family: str | None, support: int = 0
    ) -> None:
        if len(places) >= _FEWEST_GRAMS:
            self._takers[kind][places] = len(self.rules)
            self.rules.append(Rule(self._candidates.grams(places), scale, kind, family, support))


@jit
def _choose(
    slots: np.ndarray, parts: np.ndarray, witnesses: np.ndarray, absent: int, size: int, depth: int
) -> np.ndarray:
    """From candidates in order of merit, as if the file `absent` were not there. A slot gives one at most."""
    turns, used = np.full(len(slots), depth), np.zeros(len(slots), np.bool_)
    given = np.zeros(parts.max() + 1 if len(parts) else 0, np.int64)
    for index, witness in enumerate(witnesses):
        free = (witness == NO_WITNESS) | (witness == absent)
        if free and not used[slots[index]] and given[parts[index]] < depth:
            turns[index], used[slots[index]] = given[parts[index]], True
            given[parts[index]] += 1
    chosen = np.flatnonzero(turns < depth)
    return chosen[np.argsort(turns[chosen] * len(slots) + chosen)[:size]]
