"""The second pass: from each seed file, a bounded number of grams that its rules may be made of."""

from dataclasses import dataclass

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.rules.grams import GramTable, grams_of, keys_of
from bytewall.rules.learning.background import unknown_grams
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.sampling import Sampled, first_ranked, sample_grams
from bytewall.rules.learning.sketches import short_keys
from bytewall.rules.ruleset import Background

MOST_SEEDS = 1 << 15
_PER_SEED = range(1024, 8193)
_ALL_CANDIDATES = 1 << 23  # until the seeds are too many for that
# A seed's candidates by kind: text, other grams that the seeds beside it hold too, and the rest.
_TEXT_SHARE = _RECURRING_SHARE = 3 / 8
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
        cls,
        passes: Passes,
        seeds: list[np.ndarray],
        common: np.ndarray,
        inherited: np.ndarray,
        background: Background,
    ) -> "Candidates":
        """`seeds` come by group. Text whose short key is `common` in benign files is passed over.

        The table also holds the `inherited` grams, so that they are counted too.
        """
        quota = int(np.clip(_ALL_CANDIDATES // sum(map(len, seeds)), _PER_SEED[0], _PER_SEED[-1]))
        batches = (batch for group in seeds for batch in passes.batches(group, _SEEDS_COMPARED))
        shared = quota, GramTable(_as_gram(common)), background
        results = [each for _, each in passes.run("sampling", _candidates, batches, shared)]
        counts, keys, offsets, is_text = (
            np.concatenate([each.pop(name) for each in results])
            for name in ("counts", "keys", "offsets", "is_text")
        )
        distinct = np.concatenate([keys, keys_of(inherited)])
        distinct.sort()
        distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])[: len(distinct)]]
        table = GramTable(grams_of(distinct))
        return cls(table, np.append(0, np.cumsum(counts)), table.places_of(keys), offsets, is_text)

    def grams(self, places: np.ndarray) -> np.ndarray:
        return grams_of(self.table.keys[places])

    def entries(self, first_seed: int, seeds: int = 1) -> slice:
        return slice(self.starts[first_seed], self.starts[first_seed + seeds])


def _candidates(shared: tuple[int, GramTable, Background], job: Job) -> Arrays:
    quota, common, background = shared
    files = dict(job.each(lambda sample: sample_grams(sample, min(_SAMPLED, 16 * quota), _DENSEST)))
    nothing = Sampled(np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0, bool))
    sampled = [unknown_grams(background, files.get(index, nothing)) for index in range(len(job.samples))]
    together = np.sort(keys_of(np.concatenate([each.grams for each in sampled])))
    recurring = GramTable(grams_of(together[1:][together[1:] == together[:-1]]))
    chosen = [_choose(each, recurring.holds(each.grams), common, quota) for each in sampled]
    return {
        "counts": np.array([len(each.grams) for each in chosen]),
        "keys": keys_of(np.concatenate([each.grams for each in chosen])),
        "offsets": np.concatenate([each.offsets for each in chosen]).astype(np.int32),
        "is_text": np.concatenate([each.is_text for each in chosen]),
    }


def _choose(sampled: Sampled, recurs: np.ndarray, common: GramTable, quota: int) -> Sampled:
    grams, text = sampled.grams, np.flatnonzero(sampled.is_text)
    text = text[~common.holds(_as_gram(short_keys(grams[text])))]
    text = first_ranked(grams, text, len(text))
    taken = [text[np.argsort(~recurs[text], kind="stable")][: int(_TEXT_SHARE * quota)]]
    for kind, share in (recurs, _RECURRING_SHARE), (~recurs, 1 - _TEXT_SHARE - _RECURRING_SHARE):
        taken.append(first_ranked(grams, np.flatnonzero(kind & ~sampled.is_text), int(share * quota)))
    every = np.concatenate(taken)
    return sampled[first_ranked(grams, every, len(every))]


def _as_gram(short: np.ndarray) -> np.ndarray:
    """The gram whose key is this short key, then zeros. It lets a table hold short keys."""
    return grams_of(short.astype(np.uint64) << np.uint64(32))
