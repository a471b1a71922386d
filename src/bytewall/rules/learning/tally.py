"""The third pass: which training files hold each candidate. These counts are exact."""

import numpy as np

from bytewall.compiling import jit
from bytewall.detectors.protocol import Arrays
from bytewall.rules.extraction import CHUNK_BYTES
from bytewall.rules.learning.candidates import Candidates
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.roles import Roles
from bytewall.rules.table import StringTable

NOBODY, SEVERAL = -1, -2


class Tally:
    """For each candidate string:

    - `family` is the one group of malicious files that holds it, or `NOBODY`, or `SEVERAL`.
    - `vetoer` is the same for the groups of benign files.
    - `holders` is the number of malicious files that hold it.
    """

    def __init__(self, passes: Passes, candidates: Candidates, roles: Roles) -> None:
        size = len(candidates.strings)
        self.family, self.vetoer = np.full((2, size), NOBODY, np.int32)
        self.holders = np.zeros(size, np.int32)
        files = np.flatnonzero(roles.teaching | roles.vetoing)
        table = StringTable(candidates.strings)
        for numbers, result in passes.run("counting", _held, passes.batches(files), table):
            held = np.split(result["strings"], np.cumsum(result["counts"])[:-1])
            for number, strings in zip(numbers.tolist(), held, strict=True):
                is_malicious = roles.malicious[number]
                _add(self.family if is_malicious else self.vetoer, strings, roles.groups[number])
                if is_malicious:
                    self.holders[strings] += 1


@jit
def _add(groups: np.ndarray, strings: np.ndarray, group: int) -> None:
    for string in strings:
        groups[string] = group if groups[string] in (NOBODY, group) else SEVERAL


def _held(table: StringTable, job: Job) -> Arrays:
    """The distinct strings of each file, one file after another."""
    held = [np.zeros(0, np.int32)] * len(job.samples)
    for index, strings in job.each(lambda sample: table.held_in(sample.chunks(CHUNK_BYTES))):
        held[index] = strings
    return {"strings": np.concatenate(held), "counts": np.array(list(map(len, held)))}
