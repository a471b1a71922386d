"""The kinds of rule, and which of a seed's candidates each prefers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# A gram that a few unrelated groups hold is likely a library's. In this many, it is a trait of malware.
TRAIT_GROUPS = 8
_STEADY = 0.8  # a gram is also kept if about this share of its groups' files hold it
_CORE_GRAMS = 12
_SMALL_RULE_SLACK = 30  # a small rule needs a larger share of its grams


@dataclass(frozen=True)
class Facts:
    """What is known of each of one seed's candidates that at most one benign file holds."""

    places: np.ndarray
    offsets: np.ndarray
    is_text: np.ndarray
    vetoers: np.ndarray  # that benign file, or `NO_VETO`
    variants: np.ndarray  # how many files of the seed's own group hold it
    holders: np.ndarray  # how many malicious files of any group do
    groups: np.ndarray  # in how many groups those are
    absences: np.ndarray  # how many files of those groups lack it, as many would a compiler's gram

    @cached_property
    def is_specific(self) -> np.ndarray:
        """Nothing suggests that it comes from a library or a compiler."""
        steady = (self.variants > 1) & (self.absences <= (1 - _STEADY) * self.holders)
        return (self.groups == 1) | (self.groups >= TRAIT_GROUPS) | steady


def _core(facts: Facts) -> np.ndarray:
    """The words that a family never does without; for one that shows too few, such bytes of any kind."""
    usable = facts.is_text
    if np.count_nonzero(usable & (facts.holders > 1)) < _CORE_GRAMS:
        usable = usable | (facts.is_specific & (facts.variants > 1) & (facts.absences == 0))
    return np.where(usable, 2 * facts.variants + facts.holders - facts.absences - facts.groups, -np.inf)


def _text(facts: Facts) -> np.ndarray:
    return np.where(facts.is_text & facts.is_specific, 0, -np.inf)


def _shared(facts: Facts) -> np.ndarray:
    recurs = facts.is_specific & (facts.variants > 1)
    return np.where(recurs, facts.variants + 3 * facts.is_text, -np.inf)


def _build(facts: Facts) -> np.ndarray:
    return np.where(facts.is_specific, np.minimum(facts.variants, 4) + 2 * facts.is_text, -np.inf)


@dataclass(frozen=True)
class Recipe:
    kind: str
    merit: Callable[[Facts], np.ndarray]  # of each candidate; minus infinity bars it
    size: int  # the most grams
    needed: float  # the count that scores 1, in a rule of full size that no benign file comes near
    parts: int  # the seed is cut into so many, which give their best grams in turn
    turns: int  # the most grams from one part
    gap: int  # bytes, of which one gram at most is taken
    chance_weight: float = 10
    caution_power: float = 1.6  # the fewer grams a rule needs, the higher it scores if its label is wrong
    covering: float = 0.5  # the share of an earlier rule that a seed must hold to need none of its own

    def scale(self, size: int, chance: int) -> float:
        """For a rule of `size` grams, of which a benign file that is left out matches `chance` at most."""
        return (
            self.needed
            * (size + self.chance_weight * chance + _SMALL_RULE_SLACK)
            / (self.size + _SMALL_RULE_SLACK)
        )


# The core detects. The others spread over the file, so that a few blocks cannot cover them.
CORE = Recipe(
    "core",
    _core,
    size=_CORE_GRAMS,
    needed=6,
    parts=1,
    turns=_CORE_GRAMS,
    gap=1,
    caution_power=0.8,
    covering=0.8,
)
RECIPES = (
    CORE,
    Recipe(
        "text",
        _text,
        size=128,
        needed=50,
        parts=256,
        turns=128,
        gap=1,
        chance_weight=1,
        caution_power=1.3,
        covering=0.8,
    ),
    Recipe("shared", _shared, size=256, needed=48, parts=256, turns=1, gap=8),
    Recipe("build", _build, size=128, needed=34, parts=128, turns=2, gap=8),
)
