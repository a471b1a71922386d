"""The *seeds*: the malicious files that differ enough from the rest of their family to get rules."""

from collections.abc import Sequence

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.sample import Sample
from bytewall.progress import log
from bytewall.rules.learning.roles import Roles
from bytewall.rules.learning.sketches import Sketches

MOST_SEEDS = 1 << 15
# A file that holds this share of an earlier rule needs no rule like it. One that has so much in common with
# earlier seeds is no seed.
COVERED = 0.75


def seeds_of(samples: Sequence[Sample], sketches: Sketches, roles: Roles) -> list[np.ndarray]:
    """Family by family. If there are too many, the families take turns.

    The oldest files come first, so that newer ones do not take over their rules and rename them.
    """
    teaching = np.flatnonzero(roles.teaching).tolist()
    teaching.sort(key=lambda number: (samples[number].date or 0, samples[number].digest))
    families = sorted(roles.by_group(np.array(teaching, np.int64)), key=len, reverse=True)
    if not families:
        return []
    files, is_benign = np.concatenate(families), sketches.holders(roles.vetoing) > 0
    files = files[_are_novel(sketches.grams, files, roles.groups, sketches.is_text, is_benign, COVERED)]
    groups = roles.groups[files]
    firsts = np.flatnonzero(np.diff(groups, prepend=-1))
    turns = np.arange(len(files)) - np.repeat(firsts, np.diff(firsts, append=len(files)))
    if len(firsts) > MOST_SEEDS:
        log.warning("%d of the smallest families get no rule", len(firsts) - MOST_SEEDS)
    return roles.by_group(files[np.sort(np.argsort(turns, kind="stable")[:MOST_SEEDS])])


@jit
def _are_novel(
    rows: np.ndarray,
    files: np.ndarray,
    groups: np.ndarray,
    is_text: np.ndarray,
    is_benign: np.ndarray,
    covered: float,
) -> np.ndarray:
    """Whether the earlier novel files of its group lack too much of each file's text, or of its code."""
    novel, last_group = np.zeros(len(files), np.bool_), np.full(len(is_text), -1, np.int32)
    for index, file in enumerate(files):
        held, known = np.zeros(2), np.zeros(2)
        for key in rows[file]:
            if key and not is_benign[key]:
                held[int(is_text[key])] += 1
                known[int(is_text[key])] += last_group[key] == groups[file]
        novel[index] = not index or groups[file] != groups[files[index - 1]] or (known < covered * held).any()
        if novel[index]:
            for key in rows[file]:
                last_group[key] = groups[file]
    return novel
