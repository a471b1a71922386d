"""Training the certified detector on its own bound."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bytewall.detectors.networks.certified import CertifiedNet
from bytewall.detectors.networks.engine.net import Dropout
from bytewall.detectors.networks.engine.packing import Packed
from bytewall.detectors.proofs.channels import bounding_tiles

_WARM_UP_STEPS = 200
# Files whose evidence all lies in one place cannot be certified, and must be detected all the same.
_PLAIN_SHARE = 0.2
# Benign activations count as this much higher, so that filters reject unseen near misses too.
_BENIGN_MARGIN = 3.0
_NO_EVIDENCE = -20.0  # an activation whose sigmoid is as good as zero


def bound_losses(
    net: CertifiedNet, packed: Packed, malicious: np.ndarray, dropout: Dropout, budget: float, step: int
) -> Tensor:
    """Each file's loss: a malicious one's on what survives the worst rewrite, a benign one's on its score.

    At first a random filter's best in any file beats its bound in any other, and silence would be the best
    answer. So benign files start at their bound too, and move to their true score during a warm-up.
    """
    realism = np.where(malicious, 0, min(1, (step + 1) / _WARM_UP_STEPS)).astype(np.float32)
    _, tops, evidence = net.evidence(packed)
    tiles = np.full(tops.shape, -1)
    for file in np.flatnonzero(realism < 1):
        tiles[file] = bounding_tiles(evidence[file], int(budget * packed.lengths[file]), net.strength)
    chosen = packed.index(packed.first_rows[:, None] + np.maximum(tiles, 0))
    highest, bounding = net.activate(net.states_at(packed, torch.cat([tops, chosen]))).chunk(2)
    highest = highest + packed.index(realism)[:, None] * _BENIGN_MARGIN
    bounding = torch.where(packed.index(tiles >= 0), bounding, _NO_EVIDENCE)
    bounded = net.head(torch.lerp(bounding, highest, packed.index(realism)[:, None]), dropout)
    plain = losses(net.head(highest, dropout), malicious)
    return torch.lerp(losses(bounded, malicious), plain, _PLAIN_SHARE)


def losses(logits: Tensor, malicious: np.ndarray) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(malicious), reduction="none")
