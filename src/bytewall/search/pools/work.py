"""The jobs of a search, as a worker runs them. Each returns plain JSON."""

import functools
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bytewall.attacks.results import NOT_MEASURED
from bytewall.corpus.splits import Splits
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.networks.training.settings import NetworkSettings
from bytewall.progress import logging_from
from bytewall.results import Rate
from bytewall.search.grid import Recipe
from bytewall.search.pools.architectures import Architecture
from bytewall.search.pools.thresholds import common_calibration
from bytewall.search.proxies import measure_proxies
from bytewall.training.train import train_on_splits

Record = dict[str, Any]

# Training seeds torch's global generator, which the threads of one worker would share.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class SharedInputs:
    """What every job is given. `splits` has no test files, so no job can look at them."""

    splits: Splits
    attack_options: dict[str, Any]  # for `evaluate_samples`
    device: str | None
    folder: Path  # the search's own


@dataclass(frozen=True)
class SavedModel:
    """`calibration` is the answer of a `calibrate` job. It replaces the threshold that the file holds."""

    path: Path
    architecture: Architecture
    calibration: Record | None = None

    def open(self, device: str | None) -> Detector:
        detector = self.architecture.load(self.path, device)
        if self.calibration:
            detector.threshold = self.calibration["threshold"]
            detector.training["calibrated_fpr"] = self.calibration["fpr"]
        return detector


def _job(function: Callable[..., Record]) -> Callable[[SharedInputs, tuple[Any, ...]], Record]:
    @functools.wraps(function)
    def run(shared: SharedInputs, arguments: tuple[Any, ...]) -> Record:
        if not shared.folder.is_dir():
            raise BytewallError(
                f"{shared.folder}: a worker cannot see this folder; it must be on shared storage"
            )
        with _ONE_AT_A_TIME, logging_from(logging.WARNING):  # or hundreds of jobs would bury the progress
            started = time.process_time()
            return function(shared, *arguments) | {"cpu_seconds": time.process_time() - started}

    return run


@_job
def train(shared: SharedInputs, recipe: Recipe, out: Path, checkpoint: Path) -> Record:
    """With a number of epochs, bring the run in `checkpoint` up to it. Without, do as `train` does."""
    settings, splits = recipe.settings, shared.splits
    detector = recipe.architecture.untrained(settings.seed, shared.device)
    if not isinstance(settings, NetworkSettings) or settings.epochs is None:
        training = train_on_splits(detector, splits, settings, out, updatable=True)
        return {"train_seconds": training.train_seconds}
    from bytewall.networks.attribution import benign_summary  # rules need no torch
    from bytewall.networks.training.fitting import start_training

    for _ in start_training(detector, splits, settings, checkpoint).epochs():
        pass
    benign = [sample for sample in splits.validation if not sample.malicious]
    net = detector.scorer.editable()
    net.benign_summary = benign_summary(net, benign)
    model_file.save(detector, out)
    return {"train_seconds": detector.training["train_seconds"]}


@_job
def calibrate(shared: SharedInputs, model: SavedModel, fpr: float | None, may_lower: bool) -> Record:
    found = common_calibration(model.open(shared.device), shared.splits.validation, fpr, may_lower=may_lower)
    return {"calibration": found and {"threshold": found.threshold, "fpr": found.fpr}}


@_job
def inspect(shared: SharedInputs, model: SavedModel) -> Record:
    options = {name: shared.attack_options[name] for name in ("budgets", "targets", "seed")}
    result = measure_proxies(model.open(shared.device), shared.splits.validation, **options)
    return {"proxies": result.by_name(), **_counts(fpr=result.fpr), "certified": _counts(**result.certified)}


@_job
def attack(shared: SharedInputs, model: SavedModel) -> Record:
    """Attacks on benign files rank nothing, so only the winner's test runs them."""
    evasions = [each for each in shared.attack_options["attacks"] if each.aims_at_malicious]
    options: dict[str, Any] = shared.attack_options | {"attacks": evasions, "self_checks": False}
    result = evaluate_samples(model.open(shared.device), shared.splits.validation, **options)
    counts = _counts(
        **{name: each.success_rate for name, each in result.attacks.items()},
        robustness=result.robustness,
        worst_case_robustness=result.worst_case_robustness,
        worst_case_tpr=result.worst_case_tpr,
        tpr_at_budget=[*result.bracket.values()][-1].measured if evasions else NOT_MEASURED,
    )
    return {"counts": counts, "targets": result.targets}


def _counts(**rates: Rate) -> dict[str, list[int]]:
    return {name: [rate.count, rate.total] for name, rate in rates.items()}
