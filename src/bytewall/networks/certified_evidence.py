"""The certified network's evidence gram by gram, for attacks. Its proof makes do with whole tiles."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from bytewall.compiling import jit
from bytewall.proofs.channels import MOST_COPIES, TILE_BYTES, evidence_of_ranked, strongest
from bytewall.proofs.evidence import Evidence
from bytewall.proofs.threat import GRAM_BYTES

if TYPE_CHECKING:
    from bytewall.networks.certified import CertifiedNet

_FAINT = -8.0  # an activation that adds next to nothing


@torch.no_grad()
def gram_evidence(net: "CertifiedNet", content: np.ndarray, threshold: float) -> Evidence:
    packed = net.pack([content])
    tiles = np.ascontiguousarray(net.activate(net.encode(packed.rows)).cpu().numpy().T)
    lookup = torch.einsum("te,cpe->cpt", net.table(), net.filters[0]).contiguous().cpu().numpy()
    ranked, tokens = strongest(tiles), packed.tokens.cpu().numpy()
    cut_offs = np.take_along_axis(tiles, ranked, 1)[:, -1] if len(tiles.T) > MOST_COPIES else _FAINT
    cut_offs = np.broadcast_to(np.maximum(cut_offs, _FAINT), len(tiles)).astype(np.float32)
    bias = net.bias[0].cpu().numpy()
    offsets, activations = _strongest_grams(tokens, len(content), lookup, bias, tiles, ranked, cut_offs)
    strengths = net.strength(activations.T).T
    return evidence_of_ranked(offsets, strengths, threshold - net.offset.item(), len(content), GRAM_BYTES)


@jit
def _strongest_grams(
    tokens: np.ndarray,
    length: int,
    lookup: np.ndarray,
    bias: np.ndarray,
    tiles: np.ndarray,
    ranked: np.ndarray,
    cut_offs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's best grams in its `ranked` tiles, from the best down."""
    offsets = np.zeros((len(lookup), MOST_COPIES), np.int64)
    activations = np.full(offsets.shape, -np.inf, np.float32)
    found, values = (
        np.empty(ranked.shape[1] * TILE_BYTES, np.int64),
        np.empty(ranked.shape[1] * TILE_BYTES, np.float32),
    )
    for channel in range(len(lookup)):
        count, least = 0, cut_offs[channel] - 1e-3
        for tile in ranked[channel]:
            if tiles[channel, tile] < least:
                break
            for offset in range(tile * TILE_BYTES, min(length, (tile + 1) * TILE_BYTES)):
                value = bias[channel]
                for place in range(GRAM_BYTES):
                    value += lookup[channel, place, tokens[offset + place]]
                if value >= least:
                    found[count], values[count] = offset, value
                    count += 1
        for rank, index in enumerate(np.argsort(-values[:count])[:MOST_COPIES]):
            offsets[channel, rank], activations[channel, rank] = found[index], values[index]
    return offsets, activations
