"""Open files: tile states are cached, so an edit costs its size. Every attack is written on this."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bytewall.detectors.readings import Content
from bytewall.indices import Indices, ranges
from bytewall.networks.engine import kernels
from bytewall.networks.engine.net import Encoded, Net
from bytewall.networks.engine.packing import PADDING, Packed, fetch

PATH_STEPS = 8


class OpenFiles:
    """A batch of files under one net. A position is an index into `packed.tokens`.

    What gives a NumPy array waits for the device. The rest keeps to the batch's `fixed_shapes`.
    """

    def __init__(self, net: Net, packed: Packed, states: Tensor, logits: Tensor) -> None:
        self.net, self.packed, self.states, self.logits = net, packed, states, logits
        self.table = net.table().detach()

    @classmethod
    @torch.no_grad()
    def open(cls, net: Net, contents: Sequence[Content]) -> "OpenFiles":
        packed = net.pack(contents)
        states, last = net.encode(packed.as_read()), packed.layout.tile_ends - 1
        return cls(net, packed, states, net.readout(packed, states, last)(states[last]).float())

    @property
    def scores(self) -> np.ndarray:
        return self.logits.cpu().numpy().copy()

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
        flat = fetch(values)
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
        new = net.blank(old.lengths[files] + extra)
        used = -(-old.lengths[files] // net.stride)
        states = self.states.new_zeros(len(new.rows) - net.halo, *self.states.shape[1:])
        copies = (new.rows, old.rows, used), (states, self.states, old.tile_counts[files])
        for target, source, counts in copies:
            taken = source.index_select(0, old.index(ranges(old.first_rows[files], counts)))
            target.index_copy_(0, old.index(ranges(new.first_rows, counts)), taken)
        return OpenFiles(net, new, states, self.logits[old.index(files)])

    def integrated_gradients(self, steps: int = PATH_STEPS) -> list[np.ndarray]:
        """Each byte's share of the score above the all-padding baseline, by the midpoint rule."""
        return self.split(self.shares(steps).view(-1))

    def shares(self, steps: int = PATH_STEPS) -> Tensor:
        """`integrated_gradients`, in the shape of the rows."""
        return self._attributions((self.packed.count_to(steps) + 0.5) / steps)

    def gradients(self) -> list[np.ndarray]:
        """Each byte's gradient, along the line from padding's embedding to its own."""
        return self.split(self._attributions(self.table.new_ones(1)).view(-1))

    @torch.no_grad()
    def _attributions(self, alphas: Tensor) -> Tensor:
        rows, gradient = self.net.path_gradient(self.packed, self.states, alphas)
        displacement = kernels.of(rows).embed(self.packed.as_read(rows), self.table - self.table[PADDING])
        return self.table.new_zeros(self.packed.rows.shape).index_copy_(
            0, rows, displacement.mul_(gradient).sum(2)
        )


class Patch:
    """Ascending positions that are rewritten again and again. Only the newest patch of a file is valid.

    With fixed shapes, they lie in at most `runs` unbroken runs, and the last may be repeated.
    """

    @torch.no_grad()
    def __init__(
        self, files: OpenFiles, positions: Indices | Tensor, also_tiles: Indices | None = None, runs: int = 0
    ) -> None:
        packed, stride, halo = files.packed, files.net.stride, files.net.halo
        self.files, self.places = files, packed.index(positions)
        rows = self.places // stride
        self.place_owners = packed.row_owners.index_select(0, rows)
        self.is_touched = torch.zeros_like(files.logits, dtype=torch.bool).index_fill_(
            0, self.place_owners, True
        )

        changed = packed.marks(rows, before=halo)[: len(files.states)]
        if also_tiles is not None:
            changed[packed.index(also_tiles)] = True
        self._tiles = tiles = packed.choose(changed, len(rows) // stride + runs * (2 + halo))
        self._needed = packed.choose(packed.marks(tiles, after=halo), len(tiles) + (runs + 1) * halo)
        slots = torch.zeros_like(packed.row_owners).index_copy_(
            0, self._needed, packed.count_to(len(self._needed))
        )
        self._picks, self._local = slots[tiles], self.places + (slots.index_select(0, rows) - rows) * stride
        self._readout = files.net.readout(packed, files.states, tiles) if len(tiles) else None
        self._graph: tuple | None = None
        self._last: Encoded | None = None

    def read(self) -> Tensor:
        return self.files.packed.tokens.index_select(0, self.places)

    def per_position(self, per_file: np.ndarray | Tensor) -> Tensor:
        return self.files.packed.index(per_file).index_select(0, self.place_owners)

    def write(self, values: Tensor | np.ndarray) -> np.ndarray:
        """Set the positions to `values`, and return the scores of all the open files."""
        self.put(self.files.packed.index(values))
        return self.files.scores

    @torch.no_grad()
    def put(self, values: Tensor) -> Tensor:
        """`write`, with the scores left on the device."""
        files = self.files
        if self._readout is None:
            return files.logits
        files.packed.tokens.index_copy_(0, self.places, values.short())
        rows = files.packed.as_read(self._needed)
        encoded, pull_back = files.net.encode_with_pull_back(rows, self._last)
        if rows.is_cpu and not files.packed.fixed_shapes:  # a GPU encodes them sooner than it can say which
            self._last = rows, encoded
        states = (encoded.index_select(0, self._picks) if files.net.halo else encoded).to(files.states.dtype)
        files.states.index_copy_(0, self._tiles, states)
        with torch.enable_grad():
            scores = self._readout(states.requires_grad_())
        self._graph = scores, states, encoded, pull_back
        files.logits = torch.where(self.is_touched, scores.float(), files.logits)
        return files.logits

    @torch.no_grad()
    def gradient(self) -> Tensor:
        """Of each file's score on the embeddings at its positions, [positions, embedding]."""
        if self._graph is None:
            self.put(self.read())
        if self._graph is None:
            return self.files.table[:0]
        (scores, states, encoded, pull_back), self._graph = self._graph, None
        on_encoded = torch.autograd.grad(scores, states, torch.ones_like(scores))[0].to(encoded.dtype)
        if self.files.net.halo:
            on_encoded = torch.zeros_like(encoded).index_copy_(0, self._picks, on_encoded)
        gradient, packed = pull_back(on_encoded).flatten(0, 1).index_select(0, self._local), self.files.packed
        if packed.cut_off is not None:
            gradient.masked_fill_((packed.offsets(self.places) >= packed.cut_off)[:, None], 0)
        return gradient
