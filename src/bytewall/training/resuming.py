"""The splits that a network's unfinished run began with, which it must keep if it is to go on."""

from pathlib import Path

import numpy as np

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, SPLITS
from bytewall.corpus.sample import Sample, gone
from bytewall.corpus.splits import Splits
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import Arrays
from bytewall.progress import log
from bytewall.training import version_1
from bytewall.training.held_out import usual_splits

CHECKPOINT_SUFFIX = ".checkpoint"
_RECORD = "split."
_FEW_FILES, _FEW_SHARE = 5, 0.05


def checkpoint_of(out: Path) -> Path:
    return out.with_name(out.name + CHECKPOINT_SUFFIX)


def split_record(splits: Splits) -> Arrays:
    """For each part, a row for each file: its digest, then its class."""
    return {_RECORD + part: _rows(getattr(splits, part)) for part in SPLITS}


def splits_to_resume(checkpoint: Path, detector: Detector, splits: Splits, seed: int) -> Splits:
    """Those that the checkpoint began with, if there is one and they can be made again; else `splits`."""
    if (record := model_file.stored_extra(checkpoint, _RECORD)) is None:
        return splits
    samples = splits.everything()
    # A run of format version 1 knew no updates, and its split ignored near-copies. It may have no record.
    if _is_record_of(record, usual := usual_splits(detector, samples, seed)):
        return usual
    blind = version_1.split_file_by_file(samples, seed)
    if not record or _is_record_of(record, blind):
        if blind != splits:
            version_1.warn_of_resumed_split(checkpoint)
        return blind
    return _with_missing_files(record, splits) or splits


def _is_record_of(record: Arrays, splits: Splits) -> bool:
    return all(np.array_equal(record.get(part, []), _rows(getattr(splits, part))) for part in SPLITS)


def _with_missing_files(record: Arrays, splits: Splits) -> Splits | None:
    """The recorded splits, if only a few files are missing. Those keep their places, so no batch changes."""
    rows = [[row.tobytes() for row in np.atleast_2d(record.get(part, []))] for part in SPLITS]
    present = {_row(sample): sample for sample in splits.everything()}
    begun = {row for part in rows for row in part}
    missing, added = begun - present.keys(), present.keys() - begun
    relabelled = {row[:-1] for row in missing} & {row[:-1] for row in added}
    are_few = 0 < len(missing) <= max(_FEW_FILES, _FEW_SHARE * len(begun))
    if not are_few or len(added) > len(missing) or relabelled:
        return None
    for row in sorted(added):
        log.warning("%s: is new or has changed since the run began, and is not used", present[row].path)
    return Splits(*([present.get(row) or gone(row[:-1].hex(), _label(row)) for row in part] for part in rows))


def _rows(samples: list[Sample]) -> np.ndarray:
    return np.frombuffer(b"".join(map(_row, samples)), np.uint8).reshape(-1, 33)


def _row(sample: Sample) -> bytes:
    return bytes.fromhex(sample.digest) + bytes([sample.malicious])


def _label(row: bytes) -> str:
    return MALICIOUS if row[-1] else BENIGN
