"""The third pass: which training files hold each candidate. These counts are exact."""

from itertools import chain, islice

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.rules.grams import GramTable, stretches
from bytewall.rules.learning.candidates import Candidates
from bytewall.rules.learning.passes import MOST_FILES, Job, Passes
from bytewall.rules.learning.sampling import CHUNK_BYTES

NO_VETO, SEVERAL_VETOES = -1, -2
_MOST_UNVETTED_GROUPS = 2
_MOST_HELD = 1 << 22  # occurrences in one file, before its repeats are dropped


class Tally:
    """Counts for each gram, by its place in the candidates' table:

    - `vetoer` is the one benign file that holds it, or `NO_VETO`, or `SEVERAL_VETOES`. Near-copies are one
      file: `first_copies` has, for each, the one that stands for it.
    - `holders` malicious files hold it. They are in `groups` groups, which have `group_files` files in all.

    `variants` is by candidate instead: how many files of its own seed's group hold it.
    """

    def __init__(self, passes: Passes, candidates: Candidates, first_copies: np.ndarray) -> None:
        self._passes, self._candidates, self._first_copies = passes, candidates, first_copies
        size = len(candidates.table.keys)
        self.vetoer = np.full(size, NO_VETO, np.int32)
        self.holders, self.groups, self.group_files = np.zeros((3, size), np.int32)
        self.variants = np.zeros(len(candidates.places), np.int32)

    def add_benign(self, files: np.ndarray) -> None:
        shared, batches = (self._candidates.table, self._first_copies), self._passes.batches(files)
        for numbers, result in self._passes.run("counting benign files", _count, batches, shared):
            places, holders = result["places"], self._first_copies[numbers[result["holders"]]]
            earlier = self.vetoer[places]
            alone = (result["counts"] == 0) & ((earlier == NO_VETO) | (earlier == holders))
            self.vetoer[places] = np.where(alone, holders, SEVERAL_VETOES)

    def add_malicious(self, members: list[np.ndarray], seeds: list[np.ndarray]) -> None:
        """Both have the files' numbers, group by group."""
        candidates, batches = self._candidates, [list(self._passes.batches(group)) for group in members]
        results = self._passes.run(
            "counting malicious files", _count, chain(*batches), (candidates.table, None)
        )
        in_group, first_seed = np.zeros(len(self.holders), np.int32), 0
        for group, own_batches, own_seeds in zip(members, batches, seeds, strict=True):
            new = []
            for _, result in islice(results, len(own_batches)):
                places = result["places"]
                new.append(places[in_group[places] == 0])
                in_group[places] += result["counts"].astype(np.int32) + 1
            entries, held = candidates.entries(first_seed, len(own_seeds)), np.concatenate(new)
            self.variants[entries] = in_group[candidates.places[entries]]
            self.holders[held] += in_group[held]
            self.groups[held] += 1
            self.group_files[held] += len(group)
            in_group[held], first_seed = 0, first_seed + len(own_seeds)

    def lift_vetoes(self, files: list[int]) -> None:
        """Of the grams that these benign files alone hold."""
        self.vetoer[np.isin(self.vetoer, files)] = NO_VETO

    def veto_widespread(self) -> None:
        """For an update with few benign files: what several groups hold may be a compiler's new release."""
        self.vetoer[self.groups > _MOST_UNVETTED_GROUPS] = SEVERAL_VETOES


def _count(shared: tuple[GramTable, np.ndarray | None], job: Job) -> Arrays:
    """Each gram that the job's files hold, one of them that holds it, and how many more do."""
    table, first_copies = shared
    counted_as = (job.numbers if first_copies is None else first_copies[job.numbers]).tolist()

    def places_in(sample: Sample) -> np.ndarray:
        found = np.zeros(0, np.int64)
        for _, stretch in stretches(sample.chunks(CHUNK_BYTES)):
            found = np.append(found if len(found) < _MOST_HELD else _distinct(found), table.find(stretch)[0])
        return found

    pairs = [
        places * MOST_FILES + counted_as.index(counted_as[index]) for index, places in job.each(places_in)
    ]
    places, holders = np.divmod(_distinct(np.concatenate([np.zeros(0, np.int64), *pairs])), MOST_FILES)
    firsts = np.flatnonzero(np.diff(places, prepend=-1))
    return {
        "places": places[firsts].astype(np.int32),
        "holders": holders[firsts].astype(np.uint8),
        "counts": (np.diff(firsts, append=len(places)) - 1).astype(np.uint8),
    }


def _distinct(values: np.ndarray) -> np.ndarray:
    values.sort()
    return values[np.diff(values, prepend=-1) > 0]
