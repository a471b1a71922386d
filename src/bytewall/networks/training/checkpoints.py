"""A checkpoint is a model file that also holds the optimiser's state and how far training has come."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from bytewall.corpus.splits import Splits
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import Arrays
from bytewall.errors import BytewallError
from bytewall.networks.training.processes import Processes
from bytewall.networks.training.settings import NetworkSettings
from bytewall.progress import log
from bytewall.training.fit import EpochRecord
from bytewall.training.resuming import split_record

SAVE_SECONDS = 120.0
_BEST = "best."
# In the order that stored fingerprints have. A run may go on with more or fewer `augmented_files`.
_DECIDING = (
    *("arch", "method", "budget", "dense_dropout", "input_dropout", "bound_budget", "attacks", "epochs"),
    *("batch_size", "learning_rate", "min_epoch_steps", "seed"),
)


@dataclass
class Progress:
    step: int = 0
    bytes: int = 0
    seconds: float = 0.0
    epoch_loss: float = 0.0
    history: list[EpochRecord] = field(default_factory=list)
    best_epoch: int = 0

    def finish_epoch(self, tpr: float, threshold: float, auc: float) -> None:
        self.history.append(EpochRecord(len(self.history) + 1, self.epoch_loss, tpr, threshold, auc))
        self.epoch_loss = 0.0

    def totals(self) -> dict[str, Any]:
        return {"train_bytes": self.bytes, "train_seconds": self.seconds}


def _fingerprint(detector: Detector, splits: Splits, settings: NetworkSettings) -> str:
    """Of all that decides a run, except its length: a run may be resumed for more epochs."""
    deciding = {name: getattr(settings, name) for name in _DECIDING} | {"epochs": None}
    if settings.fpr is not None:
        deciding["fpr"] = settings.fpr
    digest = hashlib.sha256(json.dumps([deciding, detector.scorer.settings()]).encode())
    for part in (splits.train, splits.validation):
        digest.update(" ".join(sample.digest + sample.label for sample in part).encode() + b"|")
    for weight in detector.scorer.editable().parameters():
        digest.update(weight.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


class Checkpoints:
    def __init__(
        self,
        path: Path | None,
        detector: Detector,
        optimiser: torch.optim.Optimizer,
        splits: Splits,
        settings: NetworkSettings,
        processes: Processes,
    ) -> None:
        self.path, self.detector, self.optimiser, self.processes = path, detector, optimiser, processes
        self.epochs = settings.epochs or 0
        self.fingerprint = _fingerprint(detector, splits, settings) if path else ""
        self.split_record = split_record(splits) if path else {}
        self.saved_at = time.monotonic()
        self.best_weights: Arrays = {}

    @property
    def due(self) -> bool:
        return bool(self.path) and self.processes.is_first and time.monotonic() - self.saved_at > SAVE_SECONDS

    def save(self, progress: Progress) -> None:
        if not (self.path and self.processes.is_first):
            return
        state = self.optimiser.state_dict()["state"]
        moments = {
            f"{index}.{name}": tensor.cpu().numpy()
            for index, own in state.items()
            for name, tensor in own.items()
        }
        moments |= {_BEST + name: array for name, array in self.best_weights.items()}
        notes = self.detector.training | {"checkpoint": {"fingerprint": self.fingerprint, **asdict(progress)}}
        model_file.save(replace(self.detector, training=notes), self.path, moments | self.split_record)
        self.saved_at = time.monotonic()

    def resume(self) -> Progress:
        """Restore the detector and the optimiser from the checkpoint, if there is one."""
        if not all(self.processes.gather(bool(self.path and self.path.exists()))) or not self.path:
            return Progress()
        net = self.detector.scorer.editable()
        if not model_file.stored_architecture(self.path):
            raise BytewallError(
                f"{self.path}: is damaged, or from a run of rules; delete this file to start again"
            )
        saved, moments = model_file.load_with_extra(
            self.path, device=str(net.device), module=getattr(net, "module", None)
        )
        try:
            notes = saved.training.pop("checkpoint")
            if notes.pop("fingerprint") != self.fingerprint or len(notes["history"]) > self.epochs:
                raise BytewallError(
                    f"{self.path}: is from a run with other data or settings; "
                    "repeat that run's command to finish it, or delete this file to start again"
                )
            progress = Progress(**notes | {"history": [EpochRecord(**record) for record in notes["history"]]})
            state: dict[int, dict[str, torch.Tensor]] = {}
            self.best_weights = model_file.under(_BEST, moments)
            for key, array in moments.items():
                if key.startswith(_BEST) or key in self.split_record:
                    continue
                index, name = key.split(".")
                if array.shape != (() if name == "step" else list(net.parameters())[int(index)].shape):
                    raise ValueError(key)
                state.setdefault(int(index), {})[name] = torch.tensor(array)
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            raise BytewallError(f"{self.path}: is a damaged checkpoint; delete it to start again") from error
        net.with_weights(saved.scorer.arrays())
        self.detector.threshold, self.detector.training = saved.threshold, saved.training
        log.info("resuming from %s at step %d", self.path, progress.step)
        return progress
