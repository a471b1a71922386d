"""Models and checkpoints on disk: safetensors with JSON metadata, so that loading runs no code."""

import hashlib
import json
import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from bytewall.detectors.detector import Detector, Footprints
from bytewall.detectors.migrations import FORMAT_VERSION, StoredModel, migrated, version_of
from bytewall.detectors.protocol import Arrays, scorer_class
from bytewall.errors import BytewallError
from bytewall.storage import StrPath, write_atomically

if TYPE_CHECKING:
    from torch import nn

Record = TypeVar("Record")

_LEARNT, _EXTRA, _FOOTPRINTS = "net.", "extra.", "footprints."
_DAMAGE = safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError


def save(detector: Detector, path: StrPath, extra: Arrays | None = None) -> None:
    """`extra` holds what turns a model into a checkpoint."""
    arrays = {_LEARNT + name: array for name, array in detector.scorer.arrays().items()}
    arrays |= {_EXTRA + name: array for name, array in (extra or {}).items()}
    arrays |= {"seen": detector.seen, "cleared": detector.cleared}
    arrays["benign_scores"] = detector.benign_scores.astype(np.float32)
    arrays |= {_FOOTPRINTS + name: array for name, array in vars(detector.footprints).items()}
    arrays |= detector.scorer.records()
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "architecture": detector.architecture,
        "settings": json.dumps(detector.scorer.settings()),
        "threshold": repr(float(detector.threshold)),
        "training": json.dumps(detector.training),
    }
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, metadata))


def load(
    model: StrPath | Detector, *, device: str | None = None, module: "nn.Module | None" = None
) -> Detector:
    """Open a model file. One that was trained from your own `nn.Module` needs an instance as `module`."""
    if isinstance(model, Detector):
        if device is not None:
            model.scorer.place(device)
        return model
    return load_with_extra(model, device=device, module=module)[0]


def load_with_extra(
    path: StrPath, *, device: str | None = None, module: "nn.Module | None" = None
) -> tuple[Detector, Arrays]:
    if not Path(path).is_file():
        raise BytewallError(f"{path}: no such model file")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            version = version_of(metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        stored = migrated(_parse(metadata, arrays), version)
        detector = _rebuild(stored, module)
    except BytewallError as error:
        raise BytewallError(f"{path}: {error}") from error
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise BytewallError(f"{path}: damaged, or not a Bytewall model ({cause})") from error
    detector.scorer.place(device)
    return detector, under(_EXTRA, stored.arrays)


def model_hash(model: StrPath | Detector) -> str | None:
    """The SHA-256 of its file. A detector in memory may differ from any file."""
    if isinstance(model, Detector):
        return None
    with open(model, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stored_architecture(path: StrPath) -> str | None:
    """That of the model or checkpoint at `path`, if there is one."""
    with suppress(*_DAMAGE), safetensors.safe_open(path, "np") as file:
        return (file.metadata() or {}).get("architecture")
    return None


def stored_extra(path: StrPath, prefix: str) -> Arrays | None:
    """Those of a checkpoint's `extra` arrays that start so, or None if there is no checkpoint to read."""
    prefix = _EXTRA + prefix
    with suppress(*_DAMAGE), safetensors.safe_open(path, "np") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return under(prefix, {name: file.get_tensor(name) for name in names})
    return None


def _parse(metadata: dict[str, str], arrays: Arrays) -> StoredModel:
    settings, training = json.loads(metadata["settings"]), json.loads(metadata["training"])
    if not (isinstance(settings, dict) and isinstance(training, dict)):
        raise ValueError("its metadata is malformed")
    if not math.isfinite(threshold := float(metadata["threshold"])):
        raise ValueError("its threshold is not finite")
    return StoredModel(metadata["architecture"], settings, threshold, training, arrays)


def _rebuild(stored: StoredModel, module: "nn.Module | None") -> Detector:
    arrays = stored.arrays
    seen, cleared = arrays["seen"], arrays.get("cleared", np.zeros(0, np.int64))
    if any(each.dtype != np.int64 or each.ndim != 1 for each in (seen, cleared)):
        raise ValueError("its list of training files is malformed")
    benign_scores = arrays.get("benign_scores", np.zeros(0, np.float32))
    if benign_scores.dtype != np.float32 or benign_scores.ndim != 1 or np.isnan(benign_scores).any():
        raise ValueError("its scores of benign files are malformed")
    kind = scorer_class(stored.architecture, stored=True)
    scorer = kind.restore(stored.settings, under(_LEARNT, arrays), module)
    scorer.restore_records(arrays)
    footprints = checked_record(Footprints(**under(_FOOTPRINTS, arrays)), "training files")
    return Detector(scorer, stored.threshold, stored.training, seen, footprints, cleared, benign_scores)


def checked_record(record: Record, what: str) -> Record:
    """For a dataclass of arrays, which must be equally long, and otherwise like those of an empty one."""
    arrays, empties = list(vars(record).values()), vars(type(record)()).values()
    for array, empty in zip(arrays, empties, strict=True):
        if (array.dtype, array.shape) != (empty.dtype, (arrays[0].size, *empty.shape[1:])):
            raise ValueError(f"its record of {what} is malformed")
    return record


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
