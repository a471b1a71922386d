"""A user's own `nn.Module`, run whole-file through the engine's abstraction."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from bytewall.detectors.protocol import CUSTOM, Arrays
from bytewall.errors import BytewallError
from bytewall.indices import Indices
from bytewall.networks.engine.kernels.plain import TensorMap
from bytewall.networks.engine.net import Dropout, Net, no_dropout
from bytewall.networks.engine.packing import PADDING, Packed


class CustomNet(Net):
    """The module has an `embedding` of 257 rows and a `classify([1, bytes, embedding]) -> logit`.

    Its embedding is all that the engine can treat as local, so a tile's state is just its embedded bytes.
    """

    architecture = CUSTOM
    stride = 512
    capturable = False  # each file goes through the module at its own length

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        embedding = getattr(module, "embedding", None)
        if not isinstance(embedding, nn.Embedding) or embedding.num_embeddings != PADDING + 1:
            raise BytewallError(f"{type(module).__name__}: needs `embedding = nn.Embedding(257, size)`")
        if not callable(getattr(module, "classify", None)):
            raise BytewallError(
                f"{type(module).__name__}: needs a method `classify(embedded)` that gives a logit"
            )
        self.module: Any = module
        self.max_bytes = getattr(module, "max_bytes", None)
        self.masks_header = getattr(module, "masks_header", True)

    def settings(self) -> dict[str, Any]:
        return {"module": type(self.module).__name__}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: Arrays, module: Any) -> Self:
        if module is None:
            raise BytewallError(f"holds a {settings['module']}; open it with bytewall.load(path, module=...)")
        return cls(module).with_weights(arrays)

    def byte_embedding(self) -> Tensor:
        embedding = self.module.embedding
        if embedding.padding_idx is None:
            return embedding.weight
        return embedding(torch.arange(PADDING + 1, device=embedding.weight.device))

    def tile_counts(self, lengths: Indices) -> Indices:
        return np.maximum(1, -(-lengths // self.stride))

    def encode_embedded(self, embedded: Tensor) -> Tensor:
        return embedded.clone()

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        return pooled.squeeze(-1)

    def pool(self, packed: Packed) -> Tensor:
        return self._classify(packed, self.encode(packed.rows, packed.gain), np.arange(len(packed)))[:, None]

    def readout(self, packed: Packed, states: Tensor, tiles: Tensor) -> TensorMap:
        files = packed.row_owners[tiles].unique()

        def score(edited: Tensor) -> Tensor:
            scores = self._classify(packed, states.index_copy(0, tiles, edited), files.cpu().numpy())
            return scores.new_zeros(len(packed)).index_copy(0, files, scores)

        return score

    def _classify(self, packed: Packed, states: Tensor, files: Indices) -> Tensor:
        embedded = states.flatten(0, 1)
        spans = zip(packed.starts[files], packed.lengths[files], strict=True)
        inputs = (embedded[start : start + length][None, : self.max_bytes] for start, length in spans)
        return torch.stack([self._logit(one) for one in inputs])

    def _logit(self, embedded: Tensor) -> Tensor:
        output = self.module.classify(embedded)
        if isinstance(output, Tensor) and output.numel() == 1 and output.is_floating_point():
            return output.reshape(())
        found = (
            f"{output.dtype} of shape {list(output.shape)}"
            if isinstance(output, Tensor)
            else f"a {type(output).__name__}"
        )
        raise BytewallError(
            f"{type(self.module).__name__}: `classify` must give one logit, as a tensor, not {found}; "
            "of two classes' outputs, return the malicious one minus the benign one"
        )
