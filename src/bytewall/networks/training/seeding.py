"""Starting filters for the certified detector, from 8-grams that tell the training classes apart.

A max-pooled filter learns only from the gram that it already likes best, so alone it finds common
patterns and misses rare ones. Small files need the rare ones, and need them far apart.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch

from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.networks.certified import CertifiedNet
from bytewall.proofs.threat import GRAM_BYTES

_SEEDED_SHARE = 5 / 8
_FILES_PER_CLASS, _BYTES_PER_FILE = 200, 2 << 20
_SMALL_SHARE = 0.25  # of the malicious files: those that seeds are taken from
_NEARBY_BYTES, _NEARBY_DISCOUNT = 200, 0.2
_SHARPNESS = 3.0  # what each matching byte adds to the activation
_LARGEST_TABLE_BITS = 26
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@torch.no_grad()
def seed_filters(net: CertifiedNet, samples: Sequence[Sample], seed: int) -> None:
    benign, malicious = (
        _openings(net, [s for s in samples if s.malicious == kind]) for kind in (False, True)
    )
    bits = min(_LARGEST_TABLE_BITS, sum(map(len, benign + malicious)).bit_length() + 1)
    in_benign, in_malicious = np.zeros((2, 1 << bits), np.uint8)
    for files_with, contents in ((in_benign, benign), (in_malicious, malicious)):
        for content in contents:
            files_with[_hashed_grams(content, bits)] += 1  # a repeated index counts once

    rng = np.random.default_rng(seed)
    taken: list[int] = []
    small = sorted(malicious, key=len)[: int(np.ceil(_SMALL_SHARE * len(malicious)))]
    for channel in range(int(_SEEDED_SHARE * net.channels) if small else 0):
        content = small[rng.integers(len(small))]
        grams = _hashed_grams(content, bits)
        merit = in_malicious[grams] / (in_benign[grams] + 2.0)
        for place in np.flatnonzero(np.isin(grams, taken)):
            merit[max(0, place - _NEARBY_BYTES) : place + _NEARBY_BYTES] *= _NEARBY_DISCOUNT
        start = merit.argmax()
        taken.append(grams[start])
        embedded = net.embedding[content[start : start + GRAM_BYTES].tolist()]
        net.filters[0, channel] = _SHARPNESS * embedded / embedded.square().sum(1, keepdim=True)
        net.bias[0, channel] = -_SHARPNESS * (GRAM_BYTES - 1)
    net.weights_changed()


def _openings(net: CertifiedNet, samples: Sequence[Sample]) -> list[np.ndarray]:
    """Masked as the net reads them, or the zeros of disarmed samples would be the best seeds."""
    contents = []
    for sample in samples[:_FILES_PER_CLASS]:
        with suppress(BytewallError):  # the training loop names unreadable files
            content = np.frombuffer(next(sample.chunks(_BYTES_PER_FILE), b""), np.uint8).copy()
            content[net.masked_offsets(content)] = 0
            contents.append(content)
    return [content for content in contents if len(content) >= GRAM_BYTES]


def _hashed_grams(content: np.ndarray, bits: int) -> np.ndarray:
    grams = np.lib.stride_tricks.sliding_window_view(content, GRAM_BYTES).view("<u8")[:, 0]
    return ((grams * _GOLDEN_RATIO) >> np.uint64(64 - bits)).view(np.int64)
