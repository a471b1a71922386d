"""What an architecture tells the engine, and plain autograd defaults for the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bytewall.corpus.files.pe import DISARMED_BYTES, HEAD_SIZE, disarmed_offsets
from bytewall.detectors.protocol import Arrays, Attribution
from bytewall.detectors.readings import Content, Reading, as_array
from bytewall.errors import BytewallError
from bytewall.indices import Indices
from bytewall.networks.devices import choose_device
from bytewall.networks.engine import kernels
from bytewall.networks.engine.kernels.plain import TensorMap
from bytewall.networks.engine.packing import (
    PADDING,
    Layout,
    Packed,
    Piece,
    RawBatch,
    owners_of,
    send,
)
from bytewall.networks.sizes import check_sizes
from bytewall.proofs.evidence import Evidence
from bytewall.proofs.threat import Certificate

Dropout = Callable[[Tensor], Tensor]
Encoded = tuple[Tensor, Tensor]  # rows, and their states
Derived = TypeVar("Derived")
_USUAL_HEAD = 1024  # holds nearly every PE header, and is quicker to copy than all that might


def no_dropout(hidden: Tensor) -> Tensor:
    return hidden


class Net(nn.Module, ABC):
    """A `Scorer` that embeds bytes, encodes tiles, pools them and applies a head."""

    architecture: ClassVar[str]
    stride: int  # bytes from one tile to the next
    halo = 0  # further rows that a tile reads
    max_bytes: int | None = None  # an imported model's cut-off
    pads_cut_tile = False  # whether a tile that the cut-off divides is padded, and not left out
    masks_header = True
    # A long file is pooled in pieces that start at multiples of `period` and read `overlap` bytes more.
    period: int | None = None
    overlap = 0
    # The byte optimiser's steps, in lengths of a typical embedding. A file moves on to the next whenever
    # one fails to improve on its best. These try both what suits linear filters and what suits deep nets.
    step_lengths: tuple[float, ...] = (50, 50, 50, 10, 3, 3, *[1] * 10)
    learning_rate = 3e-4
    mixed_precision = False  # whether training may run the encoder in bf16
    capturable = True  # whether it keeps to a batch's `fixed_shapes`
    training_shifts = range(0)  # how far training may move a file along the tiles
    certifies: ClassVar[bool] = False
    differentiable: ClassVar[bool] = True
    exports: ClassVar[tuple[str, ...]] = ("onnx",)
    # Without a max-pool, each step of an explanation is a whole backward pass.
    explanation_limit, explanation_steps = 8 << 20, 16
    default_method: ClassVar[str] = "greedyblock"
    dense_dropouts: ClassVar[dict[str, float]] = {}  # by training method; none for the others

    def __init__(self) -> None:
        super().__init__()
        self._derived: dict[Hashable, Any] = {}
        self.benign_summary: np.ndarray | None = None  # what explanations stand against

    @classmethod
    def untrained(cls, seed: int) -> Self:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            return cls()

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, for the model file."""

    @abstractmethod
    def byte_embedding(self) -> Tensor:
        """One row for each byte value, then one for padding."""

    @abstractmethod
    def tile_counts(self, lengths: Indices) -> Indices: ...

    @abstractmethod
    def pool(self, packed: Packed) -> Tensor:
        """One summary for each file, differentiable in the weights."""

    @abstractmethod
    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor: ...

    @abstractmethod
    def readout(self, packed: Packed, states: Tensor, tiles: Tensor) -> TensorMap:
        """Each file's score, as a function of the states of the ascending `tiles` alone.

        Only the scores of files that own one need be right. A row that starts no file's tile is ignored.
        """

    def encode_embedded(self, embedded: Tensor) -> Tensor:
        """[rows, stride, embedding] -> the states of the first `rows - halo` tiles."""
        raise NotImplementedError

    def pool_with_evidence(self, packed: Packed) -> tuple[Tensor, list[np.ndarray]]:
        """`pool`, and for each file the tile activations that `certify` takes, if the net has a proof."""
        return self.pool(packed), []

    def certify(
        self, cells: np.ndarray, cell_bytes: int, length: int, threshold: float
    ) -> Certificate | None:
        return None

    def read(
        self, readings: Iterable[Reading], *, certify_at: float | None = None, one_off: bool = False
    ) -> Iterator[Reading]:
        from bytewall.networks.scoring import score_readings

        return score_readings(self, readings, certify_at=certify_at, one_off=one_off)

    def attribute(self, content: bytes, steps: int | None) -> Attribution:
        from bytewall.networks.attribution import attribute

        return attribute(self, content, steps or self.explanation_steps, self.benign_summary)

    def evidence_in(self, content: np.ndarray, threshold: float) -> Evidence:
        raise BytewallError(f"a {self.architecture} has no proofs, and does not say what it rests on")

    def editable(self) -> Self:
        return self

    def export(self, form: str, threshold: float) -> bytes:
        from bytewall.networks.onnx_graph import build_graph

        return build_graph(self, threshold)

    def place(self, device: str | None) -> Self:
        return self.to(choose_device(device)).eval()

    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: Arrays, module: Any) -> Self:
        check_sizes(settings, sum(array.size for array in arrays.values()))
        with torch.random.fork_rng([]):
            return cls(**settings).with_weights(arrays)

    def records(self) -> Arrays:
        return {} if self.benign_summary is None else {"benign_summary": self.benign_summary}

    def restore_records(self, records: Arrays) -> None:
        self.benign_summary = records.get("benign_summary")

    def with_weights(self, arrays: Arrays) -> Self:
        self.load_state_dict({name: torch.from_numpy(array.copy()) for name, array in arrays.items()})
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise ValueError("it holds numbers that are not finite")
        return self

    def inner_tile_count(self, length: int) -> int:
        """The tiles of a piece that more of the file follows."""
        return (length - self.overlap) // self.stride

    def merge(self, pieces: Tensor) -> Tensor:
        """A file's summary from those of its pieces."""
        return pieces.sum(0)

    @property
    def device(self) -> torch.device:
        return self.byte_embedding().device

    def table(self, gain: float = 1.0) -> Tensor:
        """The embedding of every token."""
        return functional.pad(self.byte_embedding() * gain, (0, 0, 0, 1))

    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        return self.encode_embedded(functional.embedding(rows.int(), self.table(gain)))

    @torch.no_grad()
    def rough_states(self, packed: Packed) -> Tensor:
        """The tiles' states, or estimates that are near enough to shortlist them and to steer a search."""
        return self.encode(packed.as_read(), packed.gain)

    def encode_with_pull_back(self, rows: Tensor, last: Encoded | None = None) -> tuple[Tensor, TensorMap]:
        """Tile states, and the map from a gradient on them to one on the rows' embeddings.

        `last` is what these rows held before an edit, which may save work.
        """
        embedded = kernels.of(rows).embed(rows, self.table()).requires_grad_()
        with torch.enable_grad():
            states = self.encode_embedded(embedded)
        return states.detach(), lambda gradient: torch.autograd.grad(states, embedded, gradient)[0]

    def path_gradient(self, packed: Packed, states: Tensor, alphas: Tensor) -> tuple[Tensor, Tensor]:
        """The score's gradient on the embeddings, averaged over points between padding (0) and file (1).

        Returns the rows where it may be non-zero, and the gradient on those rows.
        """
        table = self.table().detach()
        embedded = kernels.of(table).embed(packed.rows, table)
        readout = self.readout(packed, states, packed.count_to(len(states)))
        total = torch.zeros_like(embedded)
        for alpha in alphas:
            point = torch.lerp(table[PADDING], embedded, alpha).requires_grad_()
            with torch.enable_grad():
                total += torch.autograd.grad(readout(self.encode_embedded(point)).sum(), point)[0]
        return packed.count_to(len(embedded)), total / len(alphas)

    def derived(self, name: Hashable, build: Callable[[], Derived]) -> Derived:
        """A form of the weights that is built once, and kept until `weights_changed`."""
        if name not in self._derived:
            with torch.no_grad():
                self._derived[name] = build()
        return self._derived[name]

    def weights_changed(self) -> None:
        self._derived = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": {}}

    def _apply(self, *arguments: Any, **options: Any) -> "Net":
        self.weights_changed()
        return super()._apply(*arguments, **options)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self.weights_changed()
        super()._load_from_state_dict(*arguments, **options)

    def masked_offsets(self, content: Content) -> list[int]:
        """The header bytes that this net reads as zero."""
        if not self.masks_header:
            return []
        head = as_array(content)[:HEAD_SIZE].astype(np.uint8, copy=False)
        found = disarmed_offsets(head[:_USUAL_HEAD].tobytes())
        return found if len(found) == len(DISARMED_BYTES) else disarmed_offsets(head.tobytes())

    @property
    def _cut_off_in_tile(self) -> int | None:
        return self.max_bytes if self.pads_cut_tile else None

    def raw_batch(self, contents: Sequence[Content | Piece]) -> RawBatch:
        """The contents end to end. For a GPU they are in pinned memory, which torch reuses."""
        pieces = [content if isinstance(content, Piece) else Piece(content) for content in contents]
        arrays = [as_array(piece.content) for piece in pieces]
        lengths = np.array([len(array) for array in arrays], dtype=np.int64)
        kind = torch.uint8 if all(array.itemsize == 1 for array in arrays) else torch.int16
        data = torch.empty(
            int(lengths.sum()) + 1, dtype=kind, device="cpu", pin_memory=self.device.type == "cuda"
        )
        joined = kernels.of(data).join(arrays, data).numpy()  # never empty
        sources = np.cumsum(lengths) - lengths
        masked = [
            self.masked_offsets(array) if piece.first else []
            for piece, array in zip(pieces, arrays, strict=True)
        ]
        joined[
            [source + offset for source, own in zip(sources.tolist(), masked, strict=True) for offset in own]
        ] = 0
        return RawBatch(data, sources, lengths, masked)

    def plan(
        self, lengths: Indices, shifts: Indices | int = 0, tile_counts: Indices | None = None
    ) -> tuple[Indices, Indices]:
        """The fields of a `Layout` for files behind `shifts` tokens of padding, and where their rows end."""
        if tile_counts is None:
            tile_counts = self.tile_counts(lengths + shifts)
        row_counts = np.maximum(tile_counts + self.halo, -(-(lengths + shifts) // self.stride))
        first_rows = (row_ends := np.cumsum(row_counts)) - row_counts
        return np.stack(
            [first_rows, first_rows + tile_counts, first_rows * self.stride + shifts, lengths]
        ), row_ends

    def lay_out(self, raw: RawBatch, fields: Indices, row_count: int) -> Packed:
        """The device makes the rows: the host only sends the bytes and says where they go."""
        device = self.device
        sources, *sent = send(np.vstack([raw.sources, fields]), device)
        layout, data = Layout(*sent), raw.data.to(device, non_blocking=True)
        owners = owners_of(layout.first_rows, torch.arange(row_count, device=device))
        rows = kernels.of(data).lay_out(data, sources, layout.starts, layout.lengths, owners, self.stride)
        return Packed(rows, layout, raw.masked, cut_off=self._cut_off_in_tile)

    def pack(self, contents: Sequence[Content | Piece]) -> Packed:
        raw = self.raw_batch(contents)
        tile_counts = self.tile_counts(raw.lengths)
        for index, piece in enumerate(contents):
            if isinstance(piece, Piece) and not piece.last:
                tile_counts[index] = self.inner_tile_count(len(piece.content))
        fields, row_ends = self.plan(raw.lengths, tile_counts=tile_counts)
        return self.lay_out(raw, fields, int(row_ends.max(initial=0)))

    def blank(self, lengths: Indices) -> Packed:
        """Files of these lengths, all padding."""
        fields, row_ends = self.plan(lengths)
        rows = torch.full(
            (row_ends.max(initial=0), self.stride), PADDING, dtype=torch.int16, device=self.device
        )
        return Packed(rows, Layout(*send(fields, rows.device)), cut_off=self._cut_off_in_tile)
