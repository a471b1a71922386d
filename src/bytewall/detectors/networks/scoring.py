"""Scores for any number of files of any length, in bounded memory, on all cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import torch

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.networks.engine.packing import Piece
from bytewall.detectors.proofs import channels as proof
from bytewall.detectors.readings import CHUNK_BYTES, Reading, as_array
from bytewall.errors import BytewallError
from bytewall.threads import map_ahead

PIECE_BYTES = CHUNK_BYTES
_BATCH_BYTES = {"cpu": 3 << 20, "cuda": 64 << 20}
_MOST_WORKERS = {"cpu": 16, "cuda": 3}


@dataclass
class _File:
    """A reading, with the summaries of its pieces by number, since threads finish in any order."""

    reading: Reading
    pooled: dict[int, list[float]] = field(default_factory=dict)
    cells: dict[int, np.ndarray] = field(default_factory=dict)


Batch = list[tuple[_File, Piece]]


def score_readings(
    net: Net, readings: Iterable[Reading], *, certify_at: float | None = None, one_off: bool = False
) -> Iterator[Reading]:
    """`Scorer.read` for any net."""
    batches = _batches(net, readings)
    opening = list(islice(batches, 2))
    small = len(opening) < 2

    def pool(batch: Batch) -> Batch:
        with kernels.portable(small and one_off):
            return _pool(net, batch, certify_at)

    threaded = not small and net.period is not None  # a user's module may not be safe to share
    batches = chain(opening, batches)
    for batch in _map_in_threads(pool, batches, net.device) if threaded else map(pool, batches):
        for file, piece in batch:
            if piece.last:
                reading = file.reading
                if not (piece.first or reading.error):
                    _merge(net, file, certify_at)
                if not (reading.error or np.isfinite(reading.score)):
                    reading.error = BytewallError("the model's score is not a finite number")
                yield reading


def _batches(net: Net, readings: Iterable[Reading]) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for file in map(_File, readings):
        for piece in _pieces(net, file.reading):
            if size + len(piece.content) > _BATCH_BYTES[net.device.type] and batch:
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


def _map_in_threads(
    work: Callable[[Batch], Batch], batches: Iterator[Batch], device: torch.device
) -> Iterator[Batch]:
    """One batch to a core scales better than every core on each batch, and overlaps with reading."""
    threads = torch.get_num_threads()
    workers = min(threads, _MOST_WORKERS[device.type])

    def start_worker() -> None:
        torch.get_num_threads()  # torch sets a thread up on first use, and would undo the next line
        torch.set_num_threads(threads // workers)

    try:
        with ThreadPoolExecutor(workers, initializer=start_worker) as executor:
            yield from map_ahead(executor, work, batches, workers + 1)
    finally:
        torch.set_num_threads(threads)
