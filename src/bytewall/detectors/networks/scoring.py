"""Scores for any number of files of any length, in bounded memory, on all cores."""

import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.networks.engine.packing import Piece
from bytewall.detectors.proofs import channels as proof
from bytewall.detectors.readings import CHUNK_BYTES, Reading, as_array
from bytewall.errors import BytewallError
from bytewall.threads import map_ahead, shared_pool

PIECE_BYTES = CHUNK_BYTES
_BATCH_BYTES = {"cpu": 6 << 20, "cuda": 64 << 20}
_MOST_AT_ONCE = {"cpu": 32, "cuda": 4}  # batches
_LARGEST_GROUP = 256
_TINY_BYTES = 2 << 20  # torch alone scores these sooner than the compiled kernels load

Item = TypeVar("Item")
_one_at_a_time = threading.Lock()


@dataclass
class _File:
    """A reading, with the summaries of its pieces by number, since threads finish in any order."""

    reading: Reading
    pieces: Iterator[Piece]
    pooled: dict[int, list[float]] = field(default_factory=dict)
    cells: dict[int, np.ndarray] = field(default_factory=dict)

    def read_first_piece(self) -> int:
        """Returns its length."""
        first = next(self.pieces)
        self.pieces = chain(iter([first]), self.pieces)  # a spent iterator lets go of its list
        return len(first.content)


Batch = list[tuple[_File, Piece]]


def score_readings(
    net: Net, readings: Iterable[Reading], *, certify_at: float | None = None, one_off: bool = False
) -> Iterator[Reading]:
    """`Scorer.read` for any net. Any number of threads may call it at once."""
    for batch in _scored_batches(net, readings, certify_at, one_off):
        for file, piece in batch:
            if piece.last:
                reading = file.reading
                if not (piece.first or reading.error):
                    _merge(net, file, certify_at)
                if not (reading.error or math.isfinite(reading.score)):
                    reading.error = BytewallError("the model's score is not a finite number")
                yield reading


def _scored_batches(
    net: Net, readings: Iterable[Reading], certify_at: float | None, one_off: bool
) -> Iterator[Batch]:
    """One batch to a core scales better than every core on each batch. All callers share the threads."""
    device, threads = net.device.type, torch.get_num_threads()
    pool = shared_pool(threads, keep_to_one_core) if threads > 1 and net.period else None
    opening, files = _peek(_File(reading, _pieces(net, reading)) for reading in readings)
    if pool and len(opening) > 1:  # a lone file is read by its caller, who may be waiting on a slow client
        files = _read_ahead(files, pool, threads, _BATCH_BYTES[device] // 2)
    first_batches, batches = _peek(_batches(net, files, _BATCH_BYTES[device]))
    tiny = one_off and sum(len(piece.content) for batch in first_batches for _, piece in batch) <= _TINY_BYTES

    def score(batch: Batch) -> Batch:
        # A user's module, which has no pieces, may not be safe to share.
        with kernels.portable(tiny), nullcontext() if net.period else _one_at_a_time:
            return _pool(net, batch, certify_at)

    if tiny or not pool:
        return map(score, batches)
    return map_ahead(pool, score, batches, min(threads, _MOST_AT_ONCE[device]) + 1)


def _peek(items: Iterator[Item]) -> tuple[list[Item], Iterator[Item]]:
    """The first two, and all of them."""
    opening = list(islice(items, 2))
    return opening, chain(iter(opening), items)


def _read_ahead(files: Iterator[_File], pool: Executor, ahead: int, limit: int) -> Iterator[_File]:
    """Read the files' first pieces in groups of about `limit` bytes, each in a thread."""
    count = 1

    def read(group: list[_File]) -> list[_File]:
        nonlocal count
        size = taken = 0
        while taken < len(group) and size <= 2 * limit:  # past that, the rest are read as they are needed
            size += group[taken].read_first_piece()
            taken += 1
        count = max(1, min(2 * taken, _LARGEST_GROUP, taken * limit // max(size, 1)))
        return group

    return chain.from_iterable(map_ahead(pool, read, iter(lambda: list(islice(files, count)), []), ahead))


def _batches(net: Net, files: Iterable[_File], limit: int) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for file in files:
        for piece in file.pieces:
            if size + len(piece.content) > limit and batch:
                yield batch
                batch, size = [], 0
            batch.append((file, piece))
            size += len(piece.content) + net.stride + net.overlap
    if batch:
        yield batch


def _pieces(net: Net, reading: Reading) -> Iterator[Piece]:
    step = PIECE_BYTES // net.period * net.period if net.period and not net.max_bytes else None
    held: list[np.ndarray] = []
    size = number = 0
    try:
        for chunk in reading.chunks:
            wanted = as_array(chunk)[: net.max_bytes and net.max_bytes - reading.length]
            if len(wanted):
                held.append(wanted)
            size += len(wanted)
            reading.length += len(wanted)
            while step and size > step + net.overlap:
                joined = _join(held)
                yield Piece(joined[: step + net.overlap], number, last=False)
                held, size, number = [joined[step:]], size - step, number + 1
        if not reading.length:
            raise BytewallError("the file is empty")
    except BytewallError as error:
        reading.error, held = error, [np.zeros(0, np.uint8)]
    yield Piece(_join(held), number)


def _join(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@torch.no_grad()
def _pool(net: Net, batch: Batch, certify_at: float | None) -> Batch:
    """Finish the whole files of a batch. Pieces of long files leave their summaries for `_merge`."""
    sound = [(file, piece) for file, piece in batch if len(piece.content)]
    if not sound:
        return batch
    packed = net.pack([piece for _, piece in sound])
    pooled, evidence = (net.pool(packed), []) if certify_at is None else net.pool_with_evidence(packed)
    for index, ((file, piece), score) in enumerate(zip(sound, net.head(pooled).tolist(), strict=True)):
        if piece.first and piece.last:
            file.reading.score = score
            if evidence:
                _certify(net, file.reading, evidence[index], proof.TILE_BYTES, certify_at)
        else:
            # A list, because small tensors between the large ones would keep freed memory from reuse.
            file.pooled[piece.number] = pooled[index].tolist()
            if evidence:
                factor = proof.PIECE_CELL_BYTES // proof.TILE_BYTES
                file.cells[piece.number] = proof.coarsen(evidence[index], factor)
    return batch


@torch.no_grad()
def _merge(net: Net, file: _File, certify_at: float | None) -> None:
    pieces = torch.tensor([part for _, part in sorted(file.pooled.items())], device=net.device)
    file.reading.score = net.head(net.merge(pieces)).item()
    if file.cells:
        cells = np.vstack([part for _, part in sorted(file.cells.items())])
        _certify(net, file.reading, cells, proof.PIECE_CELL_BYTES, certify_at)


def _certify(net: Net, reading: Reading, cells: np.ndarray, cell_bytes: int, threshold: float | None) -> None:
    if threshold is not None and reading.score >= threshold:
        reading.certificate = net.certify(cells, cell_bytes, reading.length, threshold)


def keep_to_one_core() -> None:
    """For this thread only. `torch.set_num_threads` would also set it for every thread that starts later."""
    torch.get_num_threads()  # torch sets a thread up on first use, and would undo the next line
    _libraries().limit(limits=1, user_api="openmp")


_libraries = cache(ThreadpoolController)  # finding them takes longer than scoring a file
