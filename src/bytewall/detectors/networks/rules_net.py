"""Rules as a net, so that the attacks and proxies that are written on the engine run on them too.

Its scores are the rules' own. Exact matches have no gradient, so it supplies one: each byte of the best
rule's matches points along its own embedding, with that byte's share of the score.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.net import Dropout, Net, TensorMap, no_dropout
from bytewall.detectors.networks.engine.packing import BYTE_VALUES, PADDING, Packed
from bytewall.detectors.proofs.threat import GRAM_BYTES
from bytewall.detectors.rules.evidence import byte_shares
from bytewall.indices import Indices

if TYPE_CHECKING:
    from bytewall.detectors.rules.ruleset import RuleSet


class RulesNet(Net):
    """A tile's state is just its tokens."""

    architecture = "rules"
    stride = 512
    masks_header = False
    step_lengths = (50,)  # any other byte breaks a match
    bits: Tensor

    def __init__(self, rules: "RuleSet") -> None:
        super().__init__()
        self.rules = rules
        bits = (torch.arange(BYTE_VALUES)[:, None] >> torch.arange(8)) & 1
        self.register_buffer("bits", functional.pad((2 * bits - 1) / 8**0.5, (0, 0, 0, 1)))

    def settings(self) -> dict[str, Any]:
        return self.rules.settings()

    def byte_embedding(self) -> Tensor:
        return self.bits

    def tile_counts(self, lengths: Indices) -> Indices:
        return np.maximum(1, -(-lengths // self.stride))

    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        return rows.float()

    def encode_with_pull_back(self, rows: Tensor) -> tuple[Tensor, TensorMap]:
        return rows.float(), lambda shares: kernels.of(rows).embed(rows, self.table()).mul_(shares[..., None])

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        return pooled.squeeze(-1)

    def pool(self, packed: Packed) -> Tensor:
        return self._match(packed, np.arange(len(packed)))[0][:, None]

    def readout(self, packed: Packed, states: Tensor, tiles: Tensor) -> TensorMap:
        """A patch writes its tokens before it asks, so `packed` is up to date."""
        owners = packed.row_owners[tiles]
        files = owners.unique()

        def score(edited: Tensor) -> Tensor:
            scores, shares = self._match(packed, files.numpy())
            scores = scores.new_zeros(len(packed)).index_copy(0, files, scores)
            return scores.index_add(0, owners, ((edited - edited.detach()) * shares[tiles]).sum(1))

        return score

    def path_gradient(self, packed: Packed, states: Tensor, alphas: Tensor) -> tuple[Tensor, Tensor]:
        shares = self._match(packed, np.arange(len(packed)))[1]
        rows = shares.any(1).nonzero().squeeze(1)
        return rows, self.encode_with_pull_back(packed.rows[rows])[1](shares[rows])

    def _match(self, packed: Packed, files: Indices) -> tuple[Tensor, Tensor]:
        """These files' scores, and the share of each token of `packed` in them."""
        tokens = packed.tokens.numpy()
        scores, shares = np.zeros(len(files), np.float32), np.zeros(len(tokens), np.float32)
        for index, (start, length) in enumerate(
            zip(packed.starts[files], packed.lengths[files], strict=True)
        ):
            own = tokens[start : start + length]
            places, offsets = self.rules.table.find(own.astype(np.uint8))
            whole = (own[offsets[:, None] + np.arange(GRAM_BYTES)] < PADDING).all(1)
            if whole.any():
                by_rule = self.rules.rule_scores(places[whole])
                scores[index], best = by_rule.max(), int(by_rule.argmax())
                shares[start : start + length] = byte_shares(
                    self.rules, best, places[whole], offsets[whole], length
                )
        return torch.from_numpy(scores), torch.from_numpy(shares).view(packed.rows.shape)
