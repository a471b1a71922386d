"""The kinds of rule: which of a seed's own strings each takes, and how many of them a file must hold."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from bytewall.rules.extraction_kernels import CODE, TEXT

MOST_STRINGS = 64  # ClamAV loads no longer rule
NEARLY_WHOLE = 0.9
_CORE_HOLDERS = 0.5  # a core's strings are in this share of the files that hold the family's commonest


class Toolchain(IntEnum):
    """How much is known of a seed's toolchain. The less, the more of its runtime passes for its own."""

    FAMILIAR = 0  # benign training files have it, so the threshold is measured on programs like it
    KNOWN = 1  # only goodware or other families have it, perhaps in other versions
    UNKNOWN = 2


def _core(sorts: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """The text that the family rarely does without; such code, if its variants have no text in common."""
    usable = sorts != CODE
    if holders.max(initial=0, where=usable) < 2:
        usable |= holders > 1
    return usable & (holders >= _CORE_HOLDERS * holders.max(initial=0, where=usable))


@dataclass(frozen=True)
class Recipe:
    """A file scores 1 with `least` of a rule's strings, plus a share of all of them."""

    kind: str
    takes: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the strings' sorts and numbers of holders
    size: int
    least: float
    shares: tuple[float, ...]  # by `Toolchain`

    def scale(self, strings: int, toolchain: Toolchain) -> float:
        return min(strings, self.least + self.shares[toolchain] * strings)


# A core detects. The larger rules prove, since a few rewritten blocks cannot cover their strings.
CORE = Recipe("core", _core, 16, 0.25, (0.4, 0.65, NEARLY_WHOLE))
TEXT_RULE = Recipe("text", lambda sorts, _: sorts != CODE, MOST_STRINGS, 2, (0.15, 0.5, NEARLY_WHOLE))
CODE_RULE = Recipe(
    "code", lambda sorts, _: sorts == CODE, MOST_STRINGS, 2, (0.125, NEARLY_WHOLE, NEARLY_WHOLE)
)
RECIPES = CORE, TEXT_RULE, CODE_RULE


def by_merit(sorts: np.ndarray, lengths: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """An order: the strings that most variants hold first, then whole text, then the longest."""
    return np.lexsort((-lengths.astype(int), sorts != TEXT, -holders))
