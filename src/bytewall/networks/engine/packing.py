"""Files as raw bytes with offsets, and laid end to end as rows of tokens, so that one product serves all."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bytewall.detectors.readings import Content
from bytewall.indices import Indices

BYTE_VALUES = 256
PADDING = 256
DROPPED = 257  # input dropout's token: its embedding is zero even where padding's is learned
EMBEDDING_SIZE = 8


@dataclass(slots=True)
class Piece:
    """A file, or a part of a long one."""

    content: Content
    number: int = 0
    last: bool = True

    @property
    def first(self) -> bool:
        return self.number == 0


@dataclass
class RawBatch:
    """File `f` is `data[sources[f]:][:lengths[f]]`, in which the header bytes `masked[f]` are zero."""

    data: Tensor
    sources: Indices
    lengths: Indices
    masked: list[list[int]]

    def select(self, files: Indices) -> "RawBatch":
        return RawBatch(self.data, self.sources[files], self.lengths[files], [self.masked[f] for f in files])


class Layout(NamedTuple):
    """Each file's tiles start at the rows from `first_rows` to `tile_ends`, and its bytes at `starts`."""

    first_rows: Tensor
    tile_ends: Tensor
    starts: Tensor
    lengths: Tensor


@dataclass
class Packed:
    """Rows of tokens, and their layout, on one device. A position is an index into `tokens`.

    With `fixed_shapes`, no shape may depend on what a tensor holds and nothing may be read back, so that the
    work can be captured and replayed on other files. The NumPy properties all read the layout back.
    """

    rows: Tensor
    layout: Layout
    masked: list[list[int]] = field(default_factory=list)  # each file's header bytes that read as zero
    gain: float = 1.0  # input dropout's rescaling of the embeddings that it keeps
    cut_off: int | None = None  # where it divides a tile: each file's later tokens read as padding
    fixed_shapes: bool = False
    rough_states: Tensor | None = None  # those of a max-pooled net, if they are known

    def __len__(self) -> int:
        return len(self.layout.lengths)

    @property
    def tokens(self) -> Tensor:
        return self.rows.view(-1)

    @cached_property
    def row_owners(self) -> Tensor:
        """The file of each row. Spare rows count as the last file's."""
        return owners_of(self.layout.first_rows, self.count_to(len(self.rows)))

    def count_to(self, end: int) -> Tensor:
        return torch.arange(end, device=self.rows.device)

    def index(self, values: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(values, device=self.rows.device)

    def marks(self, rows: Tensor, before: int = 0, after: int = 0) -> Tensor:
        """A mask of these rows, and of so many before and after each."""
        mask = self.rows.new_zeros(before + len(self.rows) + after, dtype=torch.bool)
        for shift in range(before + after + 1):
            mask[shift:].index_fill_(0, rows, True)
        return mask[before : before + len(self.rows)]

    def choose(self, mask: Tensor, most: int) -> Tensor:
        """Where `mask` is set, which is at no more than `most` places.

        With fixed shapes the first other places make up that number, so they must do no harm.
        """
        if not self.fixed_shapes:
            return mask.nonzero().squeeze(1)
        most = min(most, len(mask))
        filled = mask | ((~mask).cumsum(0) <= most - mask.sum())
        return torch.searchsorted(filled.cumsum(0), self.count_to(most), right=True)

    def as_read(self, rows: Tensor | None = None) -> Tensor:
        """These rows, or all, as the net reads them."""
        tokens = self.rows if rows is None else self.rows.index_select(0, rows)
        if self.cut_off is None:
            return tokens
        stride = tokens.shape[1]
        room = self.cut_off - self.offsets((self.count_to(len(tokens)) if rows is None else rows) * stride)
        return tokens.masked_fill(self.count_to(stride) >= room[:, None], PADDING)

    def offsets(self, positions: Tensor) -> Tensor:
        """Each position's place in its own file."""
        return positions - self.layout.starts[self.row_owners[positions // self.rows.shape[1]]]

    @cached_property
    def _layout_on_host(self) -> Indices:
        return torch.stack(self.layout).cpu().numpy()

    @property
    def first_rows(self) -> Indices:
        return self._layout_on_host[0]

    @property
    def tile_ends(self) -> Indices:
        return self._layout_on_host[1]

    @property
    def starts(self) -> Indices:
        return self._layout_on_host[2]

    @property
    def lengths(self) -> Indices:
        return self._layout_on_host[3]

    @property
    def tile_counts(self) -> Indices:
        return self.tile_ends - self.first_rows


def owners_of(firsts: Tensor, places: Tensor) -> Tensor:
    """For each place, the last of the ascending `firsts` that is not past it."""
    return torch.searchsorted(firsts, places, right=True) - 1


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """To the device, without waiting for what it is doing: a copy from unpinned memory would."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def fetch(tensor: Tensor) -> np.ndarray:
    """From the device. A copy that does not block goes to pinned memory, and is several times quicker."""
    on_host = tensor.to("cpu", non_blocking=True)
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()
    return on_host.numpy()
