"""The splits that a network's unfinished run began with, which it must keep if it is to go on."""

from pathlib import Path

import numpy as np

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, SPLITS
from bytewall.corpus.sample import Sample, gone
from bytewall.corpus.splits import Splits
from bytewall.detectors import model_file
from bytewall.detectors.protocol import Arrays
from bytewall.progress import log

_RECORD = "split."
_FEW_FILES, _FEW_SHARE = 5, 0.05


def split_record(splits: Splits) -> Arrays:
    """For each part, a row for each file: its digest, then its class."""
    return {_RECORD + part: _rows(getattr(splits, part)) for part in SPLITS}


def began_with(checkpoint: Path, splits: Splits) -> bool:
    record = model_file.stored_extra(checkpoint, _RECORD) or {}
    return all(np.array_equal(record.get(part, []), _rows(getattr(splits, part))) for part in SPLITS)


def splits_as_begun(checkpoint: Path, splits: Splits, blind: Splits) -> Splits:
    """`splits`, unless a few files are missing since, or the run began with the `blind` ones.

    Those ignore near-copies and the earlier model's files, and a checkpoint with no record has them.
    A missing file keeps its place, so that every other file keeps its batch.
    """
    record = model_file.stored_extra(checkpoint, _RECORD) or {}
    rows = [[row.tobytes() for row in np.atleast_2d(record.get(part, []))] for part in SPLITS]
    if not record or began_with(checkpoint, blind):
        if blind != splits:
            log.warning(
                "%s: began with a split that ignores near-copies and an earlier model's files. It keeps that "
                "split, but such files set no threshold and count as seen",
                checkpoint,
            )
        return blind
    present = {_row(sample): sample for sample in splits.everything()}
    begun = {row for part in rows for row in part}
    missing, added = begun - present.keys(), present.keys() - begun
    relabelled = {row[:-1] for row in missing} & {row[:-1] for row in added}
    if (
        not 0 < len(missing) <= max(_FEW_FILES, _FEW_SHARE * len(begun))
        or len(added) > len(missing)
        or relabelled
    ):
        return splits
    for row in sorted(added):
        log.warning("%s: is new or has changed since the run began, and is not used", present[row].path)
    return Splits(*([present.get(row) or gone(row[:-1].hex(), _label(row)) for row in part] for part in rows))


def _rows(samples: list[Sample]) -> np.ndarray:
    return np.frombuffer(b"".join(map(_row, samples)), np.uint8).reshape(-1, 33)


def _row(sample: Sample) -> bytes:
    return bytes.fromhex(sample.digest) + bytes([sample.malicious])


def _label(row: bytes) -> str:
    return MALICIOUS if row[-1] else BENIGN
