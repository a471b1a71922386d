"""The kinds of rule: which of a seed's own strings each takes, and how many of them a file must hold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bytewall.rules.extraction_kernels import CODE, TEXT

MOST_STRINGS = 64  # ClamAV loads no longer rule
_CORE_HOLDERS = 0.5  # a core's strings are in this share of the files that hold the family's commonest


def _core(sorts: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """The text that the family rarely does without; also code, if more variants have that than any text."""
    is_text = sorts != CODE
    usable = is_text | (holders > holders.max(initial=1, where=is_text))
    return usable & (holders >= _CORE_HOLDERS * holders.max(initial=0, where=usable))


@dataclass(frozen=True)
class Recipe:
    """A file scores 1 with `least` of a rule's strings, plus the `share` of all of them."""

    kind: str
    takes: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the strings' sorts and numbers of holders
    size: int
    is_spread: bool  # over the whole file, so that a few rewritten blocks cannot cover its strings
    least: float
    share: float

    def scale(self, strings: int) -> float:
        return self.least + self.share * strings


CORE = Recipe("core", _core, size=16, is_spread=False, least=0.25, share=0.4)
RECIPES = (
    CORE,
    Recipe("text", lambda sorts, _: sorts != CODE, MOST_STRINGS, is_spread=True, least=2, share=0.25),
    Recipe("code", lambda sorts, _: sorts == CODE, MOST_STRINGS, is_spread=True, least=3, share=0.1),
)


def by_merit(sorts: np.ndarray, lengths: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """An order: the strings that most variants hold first, then whole text, then the longest."""
    return np.lexsort((-lengths.astype(int), sorts != TEXT, -holders))
