"""The kinds of rule: which of a seed's own strings each takes, and how many of them a file must hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from bytewall.rules.extraction_kernels import CODE, TEXT

MOST_STRINGS = 64  # ClamAV loads no longer rule
_DOUBT_WEIGHT = 10
_CORE_HOLDERS = 0.6  # a core's strings are in this share of the files that hold the family's commonest


class Toolchain(IntEnum):
    """How much is known of a seed's toolchain. The less, the more of its runtime passes for its own."""

    FAMILIAR = 0  # benign training files have it, so the threshold is measured on programs like it
    KNOWN = 1  # only goodware or other families have it, perhaps in other versions
    UNKNOWN = 2


def _text_core(sorts: np.ndarray, holders: np.ndarray) -> np.ndarray:
    return _commonest(sorts != CODE, holders, slack=0)


def _core(sorts: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """The text that the family rarely does without; such code too, if its variants have no text in common.

    Without the slack, a family of a few similar files gets little but its name, which other programs mention.
    """
    usable = sorts != CODE
    if holders.max(initial=0, where=usable) < 2:
        usable |= holders > 1
    return _commonest(usable, holders, slack=1)


def _own_code(sorts: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """Code changes faster than text, so code in more files than the seed's text is a compiler's boilerplate.

    That is still taken if most of the family has it, as with a kit that the user names as one family.
    """
    is_code, text_holders = sorts == CODE, holders[sorts != CODE]
    if not len(text_holders):
        return is_code
    return is_code & ((holders <= np.median(text_holders)) | (holders >= _CORE_HOLDERS * text_holders.max()))


def _rarest_code(sorts: np.ndarray, holders: np.ndarray) -> np.ndarray:
    is_code = sorts == CODE
    return is_code & (holders == holders.min(initial=1 << 30, where=is_code))


def _commonest(usable: np.ndarray, holders: np.ndarray, slack: int) -> np.ndarray:
    return usable & (holders + slack >= _CORE_HOLDERS * holders.max(initial=0, where=usable))


@dataclass(frozen=True)
class Recipe:
    """A file scores 1 with `least` of a rule's strings, plus the `share` of all of them."""

    kind: str
    takes: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the strings' sorts and numbers of holders
    size: int
    least: float
    share: float

    def scale(self, strings: int) -> float:
        return min(strings, self.least + self.share * strings)

    def doubted(self, chance_wrong: float) -> "Recipe":
        """For a seed whose label may be wrong: its rules need more, and rank below those of surer seeds."""
        factor = 1 + round(_DOUBT_WEIGHT * float(chance_wrong), 1)
        return replace(self, least=self.least * factor, share=self.share * factor)


# A core detects. The larger rules prove, since a few rewritten blocks cannot cover their strings.
CORE = Recipe("core", _core, size=16, least=0.25, share=0.4)
TEXT_RULE = Recipe("text", lambda sorts, _: sorts != CODE, MOST_STRINGS, least=2, share=0.15)
CODE_RULE = Recipe("code", _own_code, MOST_STRINGS, least=2, share=0.15)
_STRICTER_CORE, _STRICTER_TEXT, _NEARLY_WHOLE = 0.65, 0.5, 0.9


def recipes_for(toolchain: Toolchain, has_text: bool) -> list[Recipe]:
    """Much of a program's code is its runtime, perhaps in a version that nothing here has.

    So unless benign files have the toolchain, code is evidence only for a seed with no text of its own, and
    then finds only near-copies.
    """
    if toolchain == Toolchain.FAMILIAR:
        return [CORE, TEXT_RULE, CODE_RULE]
    if toolchain == Toolchain.KNOWN:
        recipes = [
            replace(CORE, takes=_text_core, share=_STRICTER_CORE),
            replace(TEXT_RULE, share=_STRICTER_TEXT),
        ]
    else:
        recipes = [replace(each, share=_NEARLY_WHOLE) for each in (CORE, TEXT_RULE)]
    return recipes if has_text else [*recipes, replace(CODE_RULE, takes=_rarest_code, share=1)]


def by_merit(
    sorts: np.ndarray, lengths: np.ndarray, holders: np.ndarray, is_repeated: np.ndarray
) -> np.ndarray:
    """An order: the strings that most variants hold, then repeated ones, whole text, and the shortest."""
    return np.lexsort((lengths, sorts != TEXT, ~is_repeated, -holders))
