"""How much of a seed is known software, going by its probes."""

import numpy as np

from bytewall.rules.learning.candidates import IN_BACKGROUND, IN_GOODWARE, STARTUP_PROBE, TEXT_PROBE
from bytewall.rules.learning.recipes import Toolchain

_UNKNOWN_STARTUP = 0.9  # a toolchain is unknown if one family alone has this share of its start-up code
_FAMILIAR_TEXT = 0.75  # it is familiar if benign training files have this share of the seed's known text


def toolchain_of(flags: np.ndarray, in_benign: np.ndarray, in_others: np.ndarray) -> tuple[Toolchain, float]:
    """Also the share of the seed's text that is known.

    The masks say which of its entries benign training files hold, and which other families do.
    """
    in_benign = in_benign | (flags & IN_BACKGROUND > 0)
    is_known, is_text, is_startup = (
        in_benign | (flags & IN_GOODWARE > 0),
        flags & TEXT_PROBE > 0,
        flags & STARTUP_PROBE > 0,
    )
    known_text = np.count_nonzero(is_text & is_known)
    explained = float(known_text / max(1, int(is_text.sum())))
    if np.count_nonzero(is_startup & ~is_known & ~in_others) > _UNKNOWN_STARTUP * is_startup.sum():
        return Toolchain.UNKNOWN, explained
    is_familiar = np.count_nonzero(is_text & in_benign) > _FAMILIAR_TEXT * known_text
    return Toolchain.FAMILIAR if is_familiar else Toolchain.KNOWN, explained
