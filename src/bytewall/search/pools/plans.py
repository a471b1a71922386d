"""Where a search's models come from, a grid or a folder, and which files it may use for what.

A plan's `fingerprint` is what its jobs depend on. Its `notes` say where a stored search that is resumed
differs from a new one.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import (
    Splits,
    require_both_classes,
    require_both_classes_to_fit,
    split,
)
from bytewall.detectors.calibration import TARGET_FPR
from bytewall.detectors.protocol import DEFAULT_ARCHITECTURE
from bytewall.errors import BytewallError
from bytewall.jobs.runner import JobRunner
from bytewall.progress import log
from bytewall.search.grid import PAPER_GRID, Lists, setting_names
from bytewall.search.pools.architectures import Architecture, Architectures
from bytewall.search.pools.choosing import choosing_and_testing
from bytewall.search.pools.job_pools import FilePool, GridPool
from bytewall.search.pools.work import SavedModel, SharedInputs
from bytewall.search.results import Candidate
from bytewall.search.stored.begun import StoredSearch
from bytewall.storage import StrPath
from bytewall.training.held_out import calibration_files, with_fresh_validation
from bytewall.training.train import new_detector, trainable
from bytewall.training.version_1 import recall_held_out


class GridPlan:
    """A grid's models, to be trained and calibrated on the usual splits. `defaults` are as for `recipes`."""

    def __init__(
        self,
        parts: Sequence[Lists],
        architectures: Sequence[Architecture],
        defaults: Mapping[str, Any],
        samples: Sequence[Sample],
        stored: StoredSearch,
    ) -> None:
        self.notes = stored.notes
        self.fpr = defaults["fpr"]
        self._recipes, self.fingerprint = stored.grid(parts, architectures, defaults)
        self.fingerprint["epoch_steps"] = defaults["min_epoch_steps"]
        self.candidates = list(self._recipes)
        self.trained_names = [each.name for each in self.candidates]

        untrained = new_detector(DEFAULT_ARCHITECTURE, 0)  # any would do: it has seen no file
        splits = with_fresh_validation(untrained, split(samples, defaults["seed"]))
        splits = replace(splits, validation=calibration_files(untrained, splits))
        self.splits, self.skipped = trainable(stored.grid_splits(splits, samples, defaults["seed"]))
        require_both_classes_to_fit(self.splits)
        require_both_classes(self.splits.test, "the test split")

    def open(self, runner: JobRunner, shared: SharedInputs) -> FilePool:
        """Training sets each threshold. Only one that is set for a higher rate is checked."""
        pool = GridPool(self._recipes, runner, shared)
        rates = {each: recipe.settings.fpr or TARGET_FPR for each, recipe in self._recipes.items()}
        common = self.fpr or min(rates.values())
        pool.hold_to(common, [each for each, rate in rates.items() if rate > common], may_lower=False)
        return pool


class FolderPlan:
    """A folder's models. One is chosen on files that none has trained on, and tested on files new to all."""

    def __init__(
        self,
        folder: StrPath,
        architectures: Architectures,
        samples: Sequence[Sample],
        seed: int,
        fpr: float | None,
        stored: StoredSearch,
    ) -> None:
        if not Path(folder).is_dir():
            raise BytewallError(f"{folder}: no such folder of models")
        self.fpr, self._keeps_thresholds = fpr, stored.keeps_thresholds
        self._models: dict[Candidate, SavedModel] = {}
        self._train_seconds: dict[Candidate, float] = {}
        self.skipped: list[Problem] = []
        self.notes = stored.notes
        new = untrained = unseen_by_hash = list(samples)
        for path in sorted(Path(folder).absolute().glob("*.safetensors")):
            try:
                architecture, detector = architectures.open(path)
            except BytewallError as error:
                log.warning("skipped %s", error)
                self.skipped.append(Problem(os.fspath(path), str(error).removeprefix(f"{path}: ")))
                continue
            recall_held_out(detector, detector.training, samples)
            new, untrained = detector.unseen(new, samples), detector.untrained(untrained, samples)
            unseen_by_hash = list(compress(unseen_by_hash, ~detector.has_seen(unseen_by_hash)))
            self._add(SavedModel(path, architecture), detector.training, stored)
        if not self._models:
            raise BytewallError(f"{folder}: holds no Bytewall model (*.safetensors)")

        usual = choosing_and_testing(samples, new, untrained, seed)
        self.splits = stored.folder_splits(usual, unseen_by_hash, seed)
        require_both_classes(self.splits.test, "the test part of the data that is new to every model")
        if not any(each.malicious for each in self.splits.validation):
            raise BytewallError(
                "the models have trained on every malicious file outside the test split, "
                "so none is left to choose among them; add new validation files"
            )
        self.candidates = list(self._models)
        self.trained_names: list[str] = []
        self.fingerprint: dict[str, Any] = {
            "models": {each.name: _file_digest(model.path) for each, model in self._models.items()}
        }

    def _add(self, model: SavedModel, training: Mapping[str, Any], stored: StoredSearch) -> None:
        numbers = {name: value for name, value in training.items() if type(value) in (int, float)}
        known = setting_names(model.architecture)
        settings = {name: numbers[name] for name in PAPER_GRID if name in numbers and name in known}
        arch = model.architecture.name if stored.tells_architectures_apart else None
        candidate = Candidate.of(model.path.stem, arch, settings)
        self._models[candidate] = model
        if "train_seconds" in numbers:
            self._train_seconds[candidate] = numbers["train_seconds"]

    def open(self, runner: JobRunner, shared: SharedInputs) -> FilePool:
        pool = FilePool(self._models, runner, shared)
        pool.train_seconds |= self._train_seconds
        if not self._keeps_thresholds:
            pool.hold_to(self.fpr, self.candidates, may_lower=self.fpr is not None)
        return pool


Plan = GridPlan | FolderPlan


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def splits_digest(splits: Splits) -> str:
    parts = [" ".join(f"{each.digest}{each.malicious:d}" for each in part) for part in vars(splits).values()]
    return hashlib.sha256("|".join(parts).encode()).hexdigest()
