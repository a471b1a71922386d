"""The third pass: which training files hold each candidate. These counts are exact."""

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.detectors.rules.grams import GramTable, stretches
from bytewall.training.rules.candidates import Candidates
from bytewall.training.rules.passes import MOST_FILES, Job, Passes
from bytewall.training.rules.sampling import CHUNK_BYTES

NO_WITNESS, WITNESSES = -1, -2
_MOST_UNVETTED_GROUPS = 2
_MOST_HELD = 1 << 22  # occurrences in one file, before its repeats are dropped


class Tally:
    """By place in the candidates' table, but for `inside`, which is by entry.

    `witness` is the one benign file that holds a gram, or `NO_WITNESS`, or `WITNESSES` for several.
    Near-copies are one witness: `first_copies` has, for each file, the one that stands for it.
    `malicious` files hold it, in `groups` groups that have `peers` files in all. `inside` of them are in
    the entry's own seed's group.
    """

    def __init__(
        self,
        passes: Passes,
        candidates: Candidates,
        benign: np.ndarray,
        members: list[np.ndarray],
        seeds: list[np.ndarray],
        first_copies: np.ndarray,
    ) -> None:
        table, size = candidates.table, len(candidates.table.keys)
        self.witness = np.full(size, NO_WITNESS, np.int32)
        self._table, self._first_copies = table, first_copies
        self.add_benign(passes, benign)

        self.malicious, self.groups, self.peers, in_group = np.zeros((4, size), np.int32)
        self.inside = np.zeros(len(candidates.places), np.int32)
        batches = [list(passes.batches(group)) for group in members]
        in_turn = (batch for own in batches for batch in own)
        results = passes.run("counting malicious files", _count, in_turn, (table, None))
        first_seed = 0
        for group, own_batches, own_seeds in zip(members, batches, seeds, strict=True):
            new = []
            for _ in own_batches:
                _, result = next(results)
                places = result["places"]
                new.append(places[in_group[places] == 0])
                in_group[places] += result["counts"].astype(np.int32) + 1
            entries, held = candidates.entries(first_seed, len(own_seeds)), np.concatenate(new)
            self.inside[entries] = in_group[candidates.places[entries]]
            self.malicious[held] += in_group[held]
            self.groups[held] += 1
            self.peers[held] += len(group)
            in_group[held], first_seed = 0, first_seed + len(own_seeds)

    def lift_vetoes(self, files: list[int]) -> None:
        """Of the grams that these benign files alone hold."""
        self.witness[np.isin(self.witness, files)] = NO_WITNESS

    def veto_widespread(self) -> None:
        """For an update with few benign files: what several groups hold may be a compiler's new release."""
        self.witness[self.groups > _MOST_UNVETTED_GROUPS] = WITNESSES

    def add_benign(self, passes: Passes, files: np.ndarray) -> None:
        shared = self._table, self._first_copies
        for numbers, result in passes.run("counting benign files", _count, passes.batches(files), shared):
            places, holders = result["places"], self._first_copies[numbers[result["holders"]]]
            earlier = self.witness[places]
            alone = (result["counts"] == 0) & ((earlier == NO_WITNESS) | (earlier == holders))
            self.witness[places] = np.where(alone, holders, WITNESSES)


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
