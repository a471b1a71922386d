"""Where a search's models come from, a grid or a folder, and which files it may use for what."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits, require_both_classes, split
from bytewall.detectors import model_file
from bytewall.errors import BytewallError
from bytewall.jobs.runner import JobRunner
from bytewall.progress import log
from bytewall.search.folder import model_path
from bytewall.search.grid import AXES, Grid
from bytewall.search.live import FilePool, GridPool
from bytewall.search.results import Candidate
from bytewall.search.work import Bench
from bytewall.storage import StrPath
from bytewall.training.settings import Settings
from bytewall.training.train import trainable


class GridPlan:
    """A grid's models, to be trained and calibrated on the usual splits."""

    def __init__(self, grid: Grid, settings: Settings, samples: Sequence[Sample]) -> None:
        self._grid, self._settings = grid, settings
        self.splits, self.skipped = trainable(split(samples, settings.seed))
        require_both_classes(self.splits.test, "the test split")
        self.candidates = grid.candidates()
        self.outputs = [os.fspath(model_path(Path(), each)) for each in self.candidates]
        self.fingerprint: dict[str, Any] = {
            "grid": grid,
            "arch": settings.arch,
            "epoch_steps": settings.min_epoch_steps,
        }

    def open(self, runner: JobRunner, bench: Bench) -> FilePool:
        return GridPool(self._grid, self._settings, runner, bench)


class FolderPlan:
    """A folder's models. They are judged on the files that none has seen: half to choose, half to test."""

    def __init__(self, folder: StrPath, samples: Sequence[Sample], seed: int) -> None:
        if not Path(folder).is_dir():
            raise BytewallError(f"{folder}: no such folder of models")
        self._paths: dict[Candidate, Path] = {}
        self._train_seconds: dict[Candidate, float] = {}
        self.skipped: list[Problem] = []
        for path in sorted(Path(folder).absolute().glob("*.safetensors")):
            try:
                detector = model_file.load(path, device="cpu")
            except BytewallError as error:
                log.warning("skipped %s", error)
                self.skipped.append(Problem(os.fspath(path), str(error).removeprefix(f"{path}: ")))
                continue
            samples = detector.unseen(samples)
            numbers: dict[str, Any] = {k: v for k, v in detector.training.items() if type(v) in (int, float)}
            candidate = Candidate(path.stem, *map(numbers.get, AXES))
            self._paths[candidate] = path
            if "train_seconds" in numbers:
                self._train_seconds[candidate] = numbers["train_seconds"]
        if not self._paths:
            raise BytewallError(f"{folder}: holds no Bytewall model (*.safetensors)")

        self.splits = _halves(samples, seed)
        require_both_classes(self.splits.test, "half of the data that no model was trained or calibrated on")
        self.candidates = list(self._paths)
        self.outputs: list[str] = []
        self.fingerprint: dict[str, Any] = {
            "models": {each.name: _file_digest(path) for each, path in self._paths.items()}
        }

    def open(self, runner: JobRunner, bench: Bench) -> FilePool:
        pool = FilePool(self._paths, runner, bench)
        pool.train_seconds |= self._train_seconds
        return pool


def _halves(samples: Sequence[Sample], seed: int) -> Splits:
    shuffled = [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]
    classes = [[each for each in shuffled if each.malicious is kind] for kind in (False, True)]
    return Splits([], *([each for members in classes for each in members[half::2]] for half in (0, 1)))


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def splits_digest(splits: Splits) -> str:
    parts = [" ".join(f"{each.digest}{each.malicious:d}" for each in part) for part in vars(splits).values()]
    return hashlib.sha256("|".join(parts).encode()).hexdigest()
