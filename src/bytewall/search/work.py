"""The three jobs of a search, as a worker runs them: train, inspect and attack. Each returns plain JSON."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bytewall.corpus.splits import Splits
from bytewall.detectors import model_file
from bytewall.detectors.networks.attribution import benign_summary
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.progress import log
from bytewall.search.proxies import measure_proxies
from bytewall.training.networks.fitting import start_training
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector

Record = dict[str, Any]

# Training seeds torch's global generator, which the threads of one worker would share.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Bench:
    """What every job is given. `splits` has no test files, so no job can look at them."""

    splits: Splits
    targets: int
    iterations: int
    proxy_iterations: int
    seed: int
    device: str | None
    folder: Path  # the search's own


@dataclass(frozen=True)
class Lesson:
    """Bring the run in `checkpoint` up to `settings.epochs`, and save it as `model`."""

    settings: Settings
    checkpoint: Path
    model: Path


@contextmanager
def _hushed() -> Iterator[None]:
    """The runner shows the progress of jobs; what goes on inside hundreds of them would bury it."""
    level = log.level
    log.setLevel(max(logging.WARNING, level))
    try:
        yield
    finally:
        log.setLevel(level)


def _job(function: Callable[[Bench, Any], Record]) -> Callable[[Bench, Any], Record]:
    @functools.wraps(function)
    def run(bench: Bench, job: Any) -> Record:
        if not bench.folder.is_dir():
            raise BytewallError(
                f"{bench.folder}: a worker cannot see this folder; it must be on shared storage"
            )
        with _ONE_AT_A_TIME, _hushed():
            started = time.process_time()
            return function(bench, job) | {"cpu_seconds": time.process_time() - started}

    return run


@_job
def train(bench: Bench, lesson: Lesson) -> Record:
    detector = new_detector(lesson.settings.arch, bench.seed, bench.device)
    for _ in start_training(detector, bench.splits, lesson.settings, lesson.checkpoint).epochs():
        pass
    benign = [sample for sample in bench.splits.validation if not sample.malicious]
    detector.benign_summary = benign_summary(detector.scorer.editable(), benign)
    model_file.save(detector, lesson.model)
    return {"train_seconds": detector.training["train_seconds"]}


@_job
def inspect(bench: Bench, model: Path) -> Record:
    result = measure_proxies(
        model_file.load(model, device=bench.device),
        bench.splits.validation,
        targets=bench.targets,
        iterations=bench.proxy_iterations,
        seed=bench.seed,
    )
    return {"proxies": result.by_name(), "fpr": [result.fpr.count, result.fpr.total]}


@_job
def attack(bench: Bench, model: Path) -> Record:
    result = evaluate_samples(
        model_file.load(model, device=bench.device),
        bench.splits.validation,
        targets=bench.targets,
        iterations=bench.iterations,
        seed=bench.seed,
        self_checks=False,
    )
    rates = {name: each.success_rate for name, each in result.attacks.items()}
    rates |= {"robustness": result.robustness, "worst_case_robustness": result.worst_case_robustness}
    return {
        "counts": {name: [rate.count, rate.total] for name, rate in rates.items()},
        "targets": result.targets,
    }
