"""The second pass: from each seed file, a bounded number of grams that its rules may be made of."""

from dataclasses import dataclass

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.detectors.rules.grams import INVERSE_FACTOR, GramTable, keys_of
from bytewall.training.rules.passes import Job, Passes
from bytewall.training.rules.sampling import Sampled, ranks, sample_grams
from bytewall.training.rules.sketches import short_keys

MOST_SEEDS = 1 << 15
_PER_SEED = range(1024, 8193)
_ALL_CANDIDATES = 1 << 23  # until the seeds are too many for that
# A seed's candidates by kind: text, other grams that the seeds beside it hold too, and the rest.
_SHARES = 3 / 8, 3 / 8, 2 / 8
_SAMPLED, _DENSEST = 1 << 16, 1 / 4
_SEEDS_COMPARED = 32


@dataclass(frozen=True)
class Candidates:
    """Seed `i` has the entries from `starts[i]` to `starts[i + 1]`. `places` are in `table`."""

    table: GramTable
    starts: np.ndarray
    places: np.ndarray
    offsets: np.ndarray
    is_text: np.ndarray

    @classmethod
    def take(
        cls, passes: Passes, seeds: list[np.ndarray], common: np.ndarray, also: np.ndarray
    ) -> "Candidates":
        """`seeds` come by group. `common` are short keys to pass over, and the table holds `also` too."""
        quota = int(np.clip(_ALL_CANDIDATES // sum(map(len, seeds)), _PER_SEED[0], _PER_SEED[-1]))
        batches = (batch for group in seeds for batch in passes.batches(group, _SEEDS_COMPARED))
        results = [each for _, each in passes.run("sampling", _candidates, batches, (quota, common))]
        counts, keys, offsets, is_text = (
            np.concatenate([each.pop(name) for each in results])
            for name in ("counts", "keys", "offsets", "is_text")
        )
        distinct = np.concatenate([keys, keys_of(also)])
        distinct.sort()
        distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])[: len(distinct)]]
        table = GramTable(distinct * INVERSE_FACTOR)
        return cls(table, np.append(0, np.cumsum(counts)), table.places_of(keys), offsets, is_text)

    def grams(self, places: np.ndarray) -> np.ndarray:
        return self.table.keys[places] * INVERSE_FACTOR

    def entries(self, first_seed: int, seeds: int = 1) -> slice:
        return slice(self.starts[first_seed], self.starts[first_seed + seeds])


def _candidates(shared: tuple[int, np.ndarray], job: Job) -> Arrays:
    quota, common = shared
    files = dict(job.each(lambda sample: sample_grams(sample, _SAMPLED, _DENSEST)))
    nothing = Sampled(np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0, bool))
    ranked = [files.get(index, nothing) for index in range(len(job.samples))]
    ranked = [each[np.argsort(ranks(each.grams))] for each in ranked]
    together = np.sort(np.concatenate([ranks(each.grams) for each in ranked]))
    chosen = []
    for each in ranked:
        following = np.searchsorted(together, own := ranks(each.grams)) + 1
        recurs = (following < len(together)) & (together.take(following, mode="clip") == own)
        text = np.flatnonzero(each.is_text)
        text = text[~_is_in(short_keys(each.grams[text]), common)]
        kinds = (
            text[np.argsort(~recurs[text], kind="stable")],
            *(np.flatnonzero(~each.is_text & (recurs == wanted)) for wanted in (True, False)),
        )
        taken = [kind[: int(share * quota)] for kind, share in zip(kinds, _SHARES, strict=True)]
        chosen.append(each[np.sort(np.concatenate(taken))])
    return {
        "counts": np.array([len(each.grams) for each in chosen]),
        "keys": keys_of(np.concatenate([each.grams for each in chosen])),
        "offsets": np.concatenate([each.offsets for each in chosen]).astype(np.int32),
        "is_text": np.concatenate([each.is_text for each in chosen]),
    }


def _is_in(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    return np.searchsorted(ascending, values) < np.searchsorted(ascending, values, "right")
