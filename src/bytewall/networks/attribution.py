"""A net's score, shared out among a file's bytes by integrated gradients.

Every program differs from padding in much the same way, so where the model knows what benign files look
like to it, only the difference from them is shared out.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Attribution
from bytewall.errors import BytewallError
from bytewall.networks.engine import kernels
from bytewall.networks.engine.editing import OpenFiles
from bytewall.networks.engine.max_pool import MaxPoolNet
from bytewall.networks.engine.net import Net
from bytewall.networks.engine.packing import PADDING

_SUMMARISED_FILES, _SUMMARISED_BYTES = 100, 2 << 20


@torch.no_grad()
def benign_summary(net: Net, samples: Sequence[Sample]) -> np.ndarray | None:
    """What the head is given for a typical benign file."""
    pooled = []
    for sample in samples[:_SUMMARISED_FILES]:
        with suppress(BytewallError):  # whoever scored them has named the unreadable ones
            opening = next(sample.chunks(_SUMMARISED_BYTES))[: net.max_bytes]
            pooled.append(net.pool(net.pack([opening]))[0])
    return torch.stack(pooled).float().mean(0).cpu().numpy() if pooled else None


@torch.no_grad()
def attribute(net: Net, content: bytes, steps: int, benign: np.ndarray | None) -> Attribution:
    opened = OpenFiles.open(net, [content])
    score, blank = float(opened.scores[0]), net.pool(net.blank(opened.lengths))
    if benign is None:
        return Attribution(
            score, net.head(blank).item(), opened.integrated_gradients(steps)[0], steps, "padding"
        )
    if benign.shape != blank.shape[1:]:
        raise BytewallError("the model's summary of benign files is damaged")
    typical = torch.as_tensor(benign, device=net.device)[None]
    baseline = net.head(typical).item()
    if isinstance(net, MaxPoolNet):
        shares = _against_typical_maxima(net, opened, typical, steps)
    else:  # every stretch of the file counts alike, so each byte is relieved of an equal part
        shares = opened.integrated_gradients(steps)[0] - (baseline - net.head(blank).item()) / len(content)
    return Attribution(score, baseline, shares, steps, "benign files")


def _against_typical_maxima(net: MaxPoolNet, opened: OpenFiles, typical: Tensor, steps: int) -> np.ndarray:
    """The head is integrated from typical maxima to the file's. A channel's part goes to its winner."""
    packed = opened.packed
    pooled, winners = net.winners(packed)
    alphas = (torch.arange(steps, device=net.device)[:, None] + 0.5) / steps
    with torch.enable_grad():
        points = torch.lerp(typical, pooled, alphas).requires_grad_()
        (gradient,) = torch.autograd.grad(net.head(points).sum(), points)
    parts = gradient.mean(0) * (pooled - typical)[0]

    starts = net.locate(packed.tokens, winners[0], torch.arange(net.channels, device=net.device))
    positions = starts[:, None] + torch.arange(net.width, device=net.device)
    table = net.table()
    # Within a window, by how much each byte drives the filters.
    drive = (
        (kernels.of(table).embed(packed.tokens[positions], table - table[PADDING]) * net.filters)
        .sum((0, 3))
        .abs()
    )
    drive += torch.finfo(drive.dtype).eps
    last = int(opened.lengths[0]) - 1
    by_byte = parts[:, None] * drive / drive.sum(1, keepdim=True)
    return (
        parts.new_zeros(last + 1)
        .index_add_(0, positions.clamp(max=last).flatten(), by_byte.flatten())
        .cpu()
        .numpy()
    )
