"""Scores for any number of files of any length, in bounded memory, on all cores."""

import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from bytewall.detectors.readings import CHUNK_BYTES, Reading, as_array
from bytewall.errors import BytewallError
from bytewall.networks.engine import kernels
from bytewall.networks.engine.net import Net
from bytewall.networks.engine.packing import Piece
from bytewall.proofs import channels as proof
from bytewall.threads import map_ahead, shared_pool

PIECE_BYTES = CHUNK_BYTES
_BATCH_BYTES = {"cpu": 6 << 20, "cuda": 64 << 20}
_MOST_AT_ONCE = {"cpu": 32, "cuda": 4}  # batches
_LARGEST_GROUP = 256
_TINY_BYTES = 2 << 20  # torch alone scores these sooner than the compiled kernels load

Item = TypeVar("Item")
_one_at_a_time = threading.Lock()


@dataclass(slots=True, kw_only=True)
class _Piece(Piece):
    """One object for each whole file: with more, Python's garbage collector is what limits a GPU."""

    reading: Reading
    following: Iterator["_Piece"] | None = None  # on a long file's first piece
    pooled: list[float] | None = None  # a list, because small tensors would keep freed memory from reuse
    cells: np.ndarray | None = None


Batch = list[_Piece]


def score_readings(
    net: Net, readings: Iterable[Reading], *, certify_at: float | None = None, one_off: bool = False
) -> Iterator[Reading]:
    """`Scorer.read` for any net. Any number of threads may call it at once."""
    summaries = []
    for piece in chain.from_iterable(_scored_batches(net, readings, certify_at, one_off)):
        reading = piece.reading
        if piece.pooled:
            summaries.append((piece.pooled, piece.cells))
        if piece.last:
            if summaries and not reading.error:
                _merge(net, reading, summaries, certify_at)
            summaries.clear()
            if not (reading.error or math.isfinite(reading.score)):
                reading.error = BytewallError("the model's score is not a finite number")
            yield reading


def _scored_batches(
    net: Net, readings: Iterable[Reading], certify_at: float | None, one_off: bool
) -> Iterator[Batch]:
    """One batch to a core scales better than every core on each batch. All callers share the threads."""
    device, threads = net.device.type, torch.get_num_threads()
    pool = shared_pool(threads, keep_to_one_core) if threads > 1 and net.period else None
    opening, files = _peek(iter(readings))
    if pool and len(opening) > 1:  # a lone file is read by its caller, who may be waiting on a slow client
        first_pieces = _read_ahead(net, files, pool, threads, _BATCH_BYTES[device] // 2)
    else:
        first_pieces = map(partial(_first_piece, net), files)
    first_batches, batches = _peek(_batches(net, first_pieces, _BATCH_BYTES[device]))
    tiny = one_off and sum(len(piece.content) for batch in first_batches for piece in batch) <= _TINY_BYTES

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


def _read_ahead(
    net: Net, files: Iterator[Reading], pool: Executor, ahead: int, limit: int
) -> Iterator[_Piece]:
    """The files' first pieces, read in groups of about `limit` bytes, each in a thread."""
    count = 1

    def read(group: list[Reading]) -> Iterator[_Piece]:
        nonlocal count
        pieces, taken, size = map(partial(_first_piece, net), group), [], 0
        for piece in pieces:
            taken.append(piece)
            if (size := size + len(piece.content)) > 2 * limit:
                break  # the rest are read as they are needed
        count = max(1, min(2 * len(taken), _LARGEST_GROUP, len(taken) * limit // max(size, 1)))
        return chain(iter(taken), pieces)  # a spent iterator lets go of its list

    return chain.from_iterable(map_ahead(pool, read, iter(lambda: list(islice(files, count)), []), ahead))


def _batches(net: Net, first_pieces: Iterable[_Piece], limit: int) -> Iterator[Batch]:
    batch: Batch = []
    size, spare = 0, net.stride + net.overlap
    for first in first_pieces:
        for piece in chain([first], first.following) if first.following else [first]:
            if size + len(piece.content) > limit and batch:
                yield batch
                batch, size = [], 0
            batch.append(piece)
            size += len(piece.content) + spare
    if batch:
        yield batch


def _first_piece(net: Net, reading: Reading) -> _Piece:
    first = next(pieces := _pieces(net, reading))
    first.following = None if first.last else pieces
    return first


def _pieces(net: Net, reading: Reading) -> Iterator[_Piece]:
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
                yield _Piece(joined[: step + net.overlap], number, last=False, reading=reading)
                held, size, number = [joined[step:]], size - step, number + 1
        if not reading.length:
            raise BytewallError("the file is empty")
    except BytewallError as error:
        reading.error, held = error, [np.zeros(0, np.uint8)]
    yield _Piece(_join(held), number, reading=reading)


def _join(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@torch.no_grad()
def _pool(net: Net, batch: Batch, certify_at: float | None) -> Batch:
    """Finish the whole files of a batch. Pieces of long files leave their summaries for `_merge`."""
    if not (sound := [piece for piece in batch if len(piece.content)]):
        return batch
    packed = net.pack(sound)
    pooled, evidence = (net.pool(packed), []) if certify_at is None else net.pool_with_evidence(packed)
    for index, (piece, score) in enumerate(zip(sound, net.head(pooled).tolist(), strict=True)):
        if piece.first and piece.last:
            piece.reading.score = score
            if evidence:
                _certify(net, piece.reading, evidence[index], proof.TILE_BYTES, certify_at)
        else:
            piece.pooled = pooled[index].tolist()
            if evidence:
                piece.cells = proof.coarsen(evidence[index], proof.PIECE_CELL_BYTES // proof.TILE_BYTES)
    return batch


@torch.no_grad()
def _merge(net: Net, reading: Reading, summaries: list[tuple[Any, Any]], certify_at: float | None) -> None:
    pooled, cells = zip(*summaries, strict=True)
    reading.score = net.head(net.merge(torch.tensor(pooled, device=net.device))).item()
    if cells[0] is not None:
        _certify(net, reading, np.vstack(cells), proof.PIECE_CELL_BYTES, certify_at)


def _certify(net: Net, reading: Reading, cells: np.ndarray, cell_bytes: int, threshold: float | None) -> None:
    if threshold is not None and reading.score >= threshold:
        reading.certificate = net.certify(cells, cell_bytes, reading.length, threshold)


def keep_to_one_core() -> None:
    """For this thread only. `torch.set_num_threads` would also set it for every thread that starts later."""
    torch.get_num_threads()  # torch sets a thread up on first use, and would undo the next line
    _libraries().limit(limits=1, user_api="openmp")


_libraries = cache(ThreadpoolController)  # finding them takes longer than scoring a file
