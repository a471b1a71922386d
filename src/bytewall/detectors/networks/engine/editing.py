"""Open files: tile states are cached, so an edit costs its size. Every attack is written on this."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.networks.engine.packing import PADDING, Indices, Packed, distinct, ranges
from bytewall.detectors.readings import Content

PATH_STEPS = 8


class OpenFiles:
    """A batch of files under one net. A position is an index into `packed.tokens`."""

    def __init__(self, net: Net, packed: Packed, states: Tensor, scores: np.ndarray) -> None:
        self.net, self.packed, self.states, self.scores = net, packed, states, scores
        self.table = net.table().detach()

    @classmethod
    @torch.no_grad()
    def open(cls, net: Net, contents: Sequence[Content]) -> "OpenFiles":
        packed = net.pack(contents)
        states = net.encode(packed.as_read())
        last = packed.tile_ends - 1
        scores = net.readout(packed, states, last)(states[packed.index(last)])
        return cls(net, packed, states, scores.float().cpu().numpy())

    def __len__(self) -> int:
        return len(self.packed)

    @property
    def lengths(self) -> Indices:
        return self.packed.lengths

    def positions(self, offsets: Sequence[Indices]) -> Indices:
        """Positions from each file's own offsets."""
        return np.concatenate([start + own for start, own in zip(self.packed.starts, offsets, strict=True)])

    def split(self, values: Tensor) -> list[np.ndarray]:
        """Values that run along the tokens, as one array for each file."""
        flat = values.cpu().numpy()
        return [flat[start : start + n] for start, n in zip(self.packed.starts, self.lengths, strict=True)]

    def patch(self, positions: Indices) -> "Patch":
        return Patch(self, positions)

    def copy(self, files: Sequence[int] | Indices | None = None) -> "OpenFiles":
        """An independent copy of some of the files; one may be named several times."""
        chosen = np.arange(len(self)) if files is None else np.asarray(files)
        return self._grown(chosen, np.zeros_like(chosen))

    def append(self, suffixes: Sequence[np.ndarray]) -> tuple["OpenFiles", "Patch"]:
        """A copy in which each file has its suffix, and the patch that covers the suffixes."""
        counts = np.array([len(suffix) for suffix in suffixes], dtype=np.int64)
        grown = self._grown(np.arange(len(self)), counts)
        # Growing can also bring all-padding tiles into the pool, past the last new byte.
        longer = np.flatnonzero(counts)
        first_new = np.minimum(self.packed.tile_counts, grown.packed.tile_counts - 1)[longer]
        added = ranges(
            grown.packed.first_rows[longer] + first_new, grown.packed.tile_counts[longer] - first_new
        )
        patch = Patch(grown, ranges(grown.packed.starts + self.lengths, counts), also_tiles=added)
        patch.write(np.concatenate(suffixes))
        return grown, patch

    def _grown(self, files: Indices, extra: Indices) -> "OpenFiles":
        net, old = self.net, self.packed
        new = net.lay_out(old.lengths[files] + extra, old.rows.device)
        used = -(-old.lengths[files] // net.stride)
        states = self.states.new_zeros(len(new.rows) - net.halo, *self.states.shape[1:])
        copies = (new.rows, old.rows, used), (states, self.states, old.tile_counts[files])
        for target, source, counts in copies:
            taken = source.index_select(0, old.index(ranges(old.first_rows[files], counts)))
            target.index_copy_(0, old.index(ranges(new.first_rows, counts)), taken)
        return OpenFiles(net, new, states, self.scores[files])

    def integrated_gradients(self, steps: int = PATH_STEPS) -> list[np.ndarray]:
        """Each byte's share of the score above the all-padding baseline, by the midpoint rule."""
        return self._attributions((torch.arange(steps, device=self.table.device) + 0.5) / steps)

    def gradients(self) -> list[np.ndarray]:
        """Each byte's gradient, along the line from padding's embedding to its own."""
        return self._attributions(self.table.new_ones(1))

    @torch.no_grad()
    def _attributions(self, alphas: Tensor) -> list[np.ndarray]:
        rows, gradient = self.net.path_gradient(self.packed, self.states, alphas)
        index = self.packed.index(rows)
        displacement = kernels.embed(self.packed.as_read(index), self.table - self.table[PADDING])
        shares = self.table.new_zeros(self.packed.rows.shape)
        shares[index] = (gradient * displacement).sum(2)
        return self.split(shares.view(-1))


class Patch:
    """Ascending positions that are rewritten again and again. Only the newest patch of a file is valid."""

    @torch.no_grad()
    def __init__(self, files: OpenFiles, positions: Indices, also_tiles: Indices | None = None) -> None:
        net, packed = files.net, files.packed
        self.files, self.positions = files, positions
        position_rows = positions // net.stride
        rows = distinct(position_rows)
        row_owners = packed.owners(rows)
        row_of_position = np.searchsorted(rows, position_rows)
        self.owners = row_owners[row_of_position]
        self.touched = distinct(row_owners)

        reach = np.arange(net.halo + 1)
        first, last = packed.first_rows[row_owners, None], packed.tile_ends[row_owners, None] - 1
        tiles = np.unique(np.clip(rows[:, None] - reach, first, last))
        if also_tiles is not None:
            tiles = np.union1d(tiles, also_tiles)
        needed = np.union1d(tiles[:, None] + reach, rows)
        local = positions + ((np.searchsorted(needed, rows) - rows) * net.stride)[row_of_position]

        self._positions, self._local = packed.index(positions), packed.index(local)
        self._tiles, self._needed = packed.index(tiles), packed.index(needed)
        self._picks = packed.index(np.searchsorted(needed, tiles))
        self._readout = net.readout(packed, files.states, tiles) if len(tiles) else None
        self._graph: tuple | None = None
        self._original = self.read()

    def read(self) -> Tensor:
        return self.files.packed.tokens.index_select(0, self._positions)

    def per_position(self, per_file: np.ndarray) -> Tensor:
        return self.files.packed.index(per_file[self.owners])

    @torch.no_grad()
    def write(self, values: Tensor | np.ndarray) -> np.ndarray:
        """Set the positions to `values`, and return the scores of all the open files."""
        files = self.files
        if self._readout is None:
            return files.scores.copy()
        values = torch.as_tensor(values, device=self._positions.device).short()
        files.packed.tokens.index_copy_(0, self._positions, values)
        encoded, pull_back = files.net.encode_with_pull_back(files.packed.as_read(self._needed))
        states = encoded.index_select(0, self._picks).to(files.states.dtype)
        files.states.index_copy_(0, self._tiles, states)
        with torch.enable_grad():
            total = (scores := self._readout(states.requires_grad_())).sum()
        self._graph = total, states, torch.zeros_like(encoded), pull_back
        files.scores[self.touched] = scores.float().cpu().numpy()
        return files.scores.copy()

    def undo(self) -> np.ndarray:
        """Put back the bytes that the patch found."""
        return self.write(self._original)

    @torch.no_grad()
    def gradient(self) -> Tensor:
        """Of each file's score on the embeddings at its positions, [positions, embedding]."""
        if self._graph is None:
            self.write(self.read())
        if self._graph is None:
            return self.files.table[:0]
        (total, states, on_encoded, pull_back), self._graph = self._graph, None
        (on_states,) = torch.autograd.grad(total, states)
        on_encoded.index_copy_(0, self._picks, on_states.to(on_encoded.dtype))
        gradient, packed = pull_back(on_encoded).flatten(0, 1).index_select(0, self._local), self.files.packed
        if packed.cut_off is not None:
            gradient[packed.offsets(self._positions) >= packed.cut_off] = 0
        return gradient
