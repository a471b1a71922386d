"""Several files laid end to end as rows of tokens, so that one product serves them all."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from bytewall.detectors.readings import Content
from bytewall.indices import Indices as Indices
from bytewall.indices import ranges as ranges

BYTE_VALUES = 256
PADDING = 256
DROPPED = 257  # input dropout's token: its embedding is zero even where padding's is learned
EMBEDDING_SIZE = 8


@dataclass
class Piece:
    """A file, or a part of a long one."""

    content: Content
    number: int = 0
    last: bool = True

    @property
    def first(self) -> bool:
        return self.number == 0


@dataclass
class Packed:
    """A row is one stride of tokens. Tile `t` starts at row `t`, and also reads the net's halo rows.

    The layout stays on the host, so that index arithmetic never waits for the device.
    """

    rows: Tensor
    first_rows: Indices
    tile_counts: Indices
    lengths: Indices
    masked: list[list[int]] = field(default_factory=list)  # each file's header bytes that read as zero
    gain: float = 1.0  # input dropout's rescaling of the embeddings that it keeps
    cut_off: int | None = None  # where it divides a tile: each file's later tokens read as padding

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def tokens(self) -> Tensor:
        return self.rows.view(-1)

    @property
    def starts(self) -> Indices:
        """Where each file begins in `tokens`."""
        return self.first_rows * self.rows.shape[1]

    @property
    def tile_ends(self) -> Indices:
        return self.first_rows + self.tile_counts

    def owners(self, rows: Indices) -> Indices:
        return np.searchsorted(self.first_rows, rows, side="right") - 1

    def as_read(self, rows: Tensor | None = None) -> Tensor:
        """These rows, or all, as the net reads them."""
        tokens = self.rows if rows is None else self.rows.index_select(0, rows)
        if self.cut_off is None:
            return tokens
        rows = torch.arange(len(tokens), device=tokens.device) if rows is None else rows
        width = tokens.shape[1]
        room = self.cut_off - self.offsets(rows * width)
        return tokens.masked_fill(torch.arange(width, device=tokens.device) >= room[:, None], PADDING)

    def offsets(self, positions: Tensor) -> Tensor:
        """Each position's place in its own file."""
        starts = self.index(self.starts)
        return positions - starts[torch.searchsorted(starts, positions, right=True) - 1]

    def index(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.rows.device)


def distinct(ascending: Indices) -> Indices:
    keep = np.ones(len(ascending), dtype=bool)
    keep[1:] = ascending[1:] != ascending[:-1]
    return ascending[keep]
