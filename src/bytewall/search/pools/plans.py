"""Where a search's models come from, a grid or a folder, and which files it may use for what.

A plan's `fingerprint` is what its jobs depend on. Its `notes` say where a new search would differ from the
one that was begun.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits, require_both_classes, split, split_file_by_file
from bytewall.detectors.calibration import TARGET_FPR
from bytewall.detectors.protocol import RULES
from bytewall.errors import BytewallError
from bytewall.jobs.runner import JobRunner
from bytewall.progress import log
from bytewall.search.grid import PAPER_GRID, Lists, recipes
from bytewall.search.pools.architectures import Architecture, Architectures
from bytewall.search.pools.choosing import choosing_and_testing, in_halves
from bytewall.search.pools.job_pools import FilePool, GridPool
from bytewall.search.pools.work import SavedModel, SharedInputs
from bytewall.search.results import Candidate
from bytewall.search.stored.earlier import GOES_ON, Begun
from bytewall.storage import StrPath
from bytewall.training.held_out import calibration_files, recall_held_out, with_fresh_validation
from bytewall.training.train import new_detector, trainable


class GridPlan:
    """A grid's models, to be trained and calibrated on the usual splits. `defaults` are as for `recipes`."""

    def __init__(
        self,
        parts: Sequence[Lists],
        architectures: Sequence[Architecture],
        defaults: Mapping[str, Any],
        samples: Sequence[Sample],
        begun: Begun,
    ) -> None:
        self.notes: list[str] = []
        self._fpr = defaults["fpr"]
        if begun.is_current:
            self._recipes = recipes(parts, architectures, defaults)
            self.fingerprint: dict[str, Any] = {
                "grid": {each.name: each.settings for each in self._recipes},
                "arch": sorted({recipe.architecture.name for recipe in self._recipes.values()}),
            }
        else:
            self._recipes, self.fingerprint = begun.grid(parts, architectures, defaults)
        self.fingerprint["epoch_steps"] = defaults["min_epoch_steps"]
        self.candidates = list(self._recipes)
        self.trained_names = [each.name for each in self.candidates]

        untrained = new_detector(RULES, 0)  # any would do: it has seen no file
        splits = with_fresh_validation(untrained, split(samples, defaults["seed"]))
        splits = replace(splits, validation=calibration_files(untrained, splits))
        if begun.version == 1 and architectures[0].scorer.default_method != "greedyblock":
            self.notes.append(f"This search trains with greedyblock, which `train` does not. {GOES_ON}")
        if begun.version == 1 and splits != (splits := split_file_by_file(samples, defaults["seed"])):
            self.notes.append(
                "This search's split ignores near-copies. They are left out of its test figures, but may "
                f"flatter its standings. {GOES_ON}"
            )
        self.splits, self.skipped = trainable(splits)
        require_both_classes(self.splits.test, "the test split")

    def open(self, runner: JobRunner, shared: SharedInputs) -> FilePool:
        """Training sets each threshold. Only one that is set for a higher rate is checked."""
        pool = GridPool(self._recipes, runner, shared)
        rates = {each: recipe.settings.fpr or TARGET_FPR for each, recipe in self._recipes.items()}
        common = self._fpr or min(rates.values())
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
        begun: Begun,
    ) -> None:
        if not Path(folder).is_dir():
            raise BytewallError(f"{folder}: no such folder of models")
        self._fpr, self._keeps_thresholds = fpr, not begun.is_current
        self._models: dict[Candidate, SavedModel] = {}
        self._train_seconds: dict[Candidate, float] = {}
        self.skipped: list[Problem] = []
        self.notes: list[str] = []
        new = untrained = unmet = list(samples)
        for path in sorted(Path(folder).absolute().glob("*.safetensors")):
            try:
                architecture, detector = architectures.open(path)
            except BytewallError as error:
                log.warning("skipped %s", error)
                self.skipped.append(Problem(os.fspath(path), str(error).removeprefix(f"{path}: ")))
                continue
            recall_held_out(detector, detector.training, samples)
            new, untrained = detector.unseen(new, samples), detector.untrained(untrained, samples)
            unmet = [each for each, met in zip(unmet, detector.has_seen(unmet), strict=True) if not met]
            numbers: dict[str, Any] = {k: v for k, v in detector.training.items() if type(v) in (int, float)}
            settings = {name: numbers[name] for name in PAPER_GRID if name in numbers}
            if not begun.is_current:  # it ranked all architectures as one
                candidate = Candidate.of(path.stem, None, settings)
            else:
                candidate = Candidate.of(
                    path.stem, architecture.name, {} if architecture.name == RULES else settings
                )
            self._models[candidate] = SavedModel(path, architecture)
            if "train_seconds" in numbers:
                self._train_seconds[candidate] = numbers["train_seconds"]
        if not self._models:
            raise BytewallError(f"{folder}: holds no Bytewall model (*.safetensors)")

        self.splits = choosing_and_testing(samples, new, untrained, seed)
        if begun.version == 1 and self.splits != (
            halves := in_halves([[each] for each in unmet], seed, by_time=False)
        ):
            self.splits = halves
            self.notes.append(
                "This search chooses its winner on a random half of the files, whatever their split, dates "
                f"and near-copies, which may flatter its test figures. {GOES_ON}"
            )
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

    def open(self, runner: JobRunner, shared: SharedInputs) -> FilePool:
        pool = FilePool(self._models, runner, shared)
        pool.train_seconds |= self._train_seconds
        if not self._keeps_thresholds:
            pool.hold_to(self._fpr, self.candidates, may_lower=self._fpr is not None)
        return pool


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def splits_digest(splits: Splits) -> str:
    parts = [" ".join(f"{each.digest}{each.malicious:d}" for each in part) for part in vars(splits).values()]
    return hashlib.sha256("|".join(parts).encode()).hexdigest()
