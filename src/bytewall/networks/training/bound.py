"""Training the certified detector on its own bound."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bytewall.networks.certified import CertifiedNet
from bytewall.networks.engine.net import Dropout
from bytewall.networks.engine.packing import Packed
from bytewall.proofs.channels import bounding_tiles
from bytewall.threads import shared_pool

_WARM_UP_STEPS = 400
# Past this loss, a file's bound pulls ever less: one whose evidence lies in one place cannot be certified.
_PATIENCE = 0.5
_NO_EVIDENCE = -20.0  # an activation whose sigmoid is as good as zero


def bound_losses(
    net: CertifiedNet, packed: Packed, malicious: Tensor, dropout: Dropout, budget: float, step: int
) -> Tensor:
    """Each file's loss on its score, and for a malicious one also on what survives the worst rewrite.

    Detection comes first: the second term grows in during a warm-up, and only as its logarithm.
    """
    _, tops, evidence = net.evidence(packed)
    tiles = np.full(tops.shape, -1)
    files, budgets = np.flatnonzero(malicious.cpu().numpy()), (budget * packed.lengths).astype(int).tolist()
    # A CPU's cores are already taken by torch's threads, which spin while they wait.
    each = map if tops.is_cpu else shared_pool().map
    for file, found in zip(
        files,
        each(lambda file: bounding_tiles(evidence[file], budgets[file], net.strength), files),
        strict=True,
    ):
        tiles[file] = found
    chosen = packed.index(packed.first_rows[:, None] + np.maximum(tiles, 0))
    highest, bounding = net.activate(net.states_at(packed, torch.cat([tops, chosen]))).chunk(2)
    bounding = torch.where(packed.index(tiles >= 0), bounding, _NO_EVIDENCE)
    bounded = _PATIENCE * torch.log1p(losses(net.head(bounding, dropout), malicious) / _PATIENCE)
    return (
        losses(net.head(highest, dropout), malicious)
        + malicious * min(1, (step + 1) / _WARM_UP_STEPS) * bounded
    )


def losses(logits: Tensor, malicious: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, malicious.to(logits.dtype), reduction="none")
