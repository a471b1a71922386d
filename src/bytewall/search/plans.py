"""Where a search's models come from, a grid or a folder, and which files it may use for what.

A plan that is `outdated` goes on with a folder of version 0.1, whose jobs hold only for the files and the
method that they began with. Its `notes` say where a new search would differ.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import (
    Splits,
    as_one,
    group_near_copies,
    has_own_split,
    require_both_classes,
    split,
    split_file_by_file,
)
from bytewall.detectors import model_file
from bytewall.detectors.protocol import scorer_class
from bytewall.errors import BytewallError
from bytewall.jobs.runner import JobRunner
from bytewall.progress import log
from bytewall.search.folder import model_path
from bytewall.search.grid import AXES, Grid
from bytewall.search.live import FilePool, GridPool
from bytewall.search.results import Candidate
from bytewall.search.work import Bench
from bytewall.storage import StrPath
from bytewall.training.held_out import calibration_files, recall_held_out, with_fresh_validation
from bytewall.training.settings import Settings
from bytewall.training.train import new_detector, trainable

_AFRESH = "It goes on as it began; --overwrite starts afresh."


class GridPlan:
    """A grid's models, to be trained and calibrated on the usual splits."""

    def __init__(
        self, grid: Grid, settings: Settings, samples: Sequence[Sample], outdated: bool = False
    ) -> None:
        self.notes: list[str] = []
        untrained = new_detector(settings.arch, settings.seed, "cpu")
        splits = with_fresh_validation(untrained, split(samples, settings.seed))
        splits = replace(splits, validation=calibration_files(untrained, splits))
        method = scorer_class(settings.arch).default_method
        if not outdated:
            settings = replace(settings, method=method)
            grid = _without_idle_budgets(grid, settings)
        elif method != settings.method:
            self.notes.append(f"This search trains with {settings.method}, which `train` does not. {_AFRESH}")
        if outdated and splits != (splits := split_file_by_file(samples, settings.seed)):
            self.notes.append(
                "This search's split ignores near-copies. They are left out of its test figures, but may "
                f"flatter its standings. {_AFRESH}"
            )
        self._grid, self._settings = grid, settings
        self.splits, self.skipped = trainable(splits)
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


def _without_idle_budgets(grid: Grid, settings: Settings) -> Grid:
    if settings.method != "plain" or len(grid.budget) == 1:
        return grid
    log.warning(
        "%s trains without augmentation, so the grid's budgets would all give one model", settings.arch
    )
    return replace(grid, budget=grid.budget[:1])


class FolderPlan:
    """A folder's models. One is chosen on files that none has trained on, and tested on files new to all."""

    def __init__(self, folder: StrPath, samples: Sequence[Sample], seed: int, outdated: bool = False) -> None:
        if not Path(folder).is_dir():
            raise BytewallError(f"{folder}: no such folder of models")
        self._paths: dict[Candidate, Path] = {}
        self._train_seconds: dict[Candidate, float] = {}
        self.skipped: list[Problem] = []
        self.notes: list[str] = []
        new = untrained = unmet = list(samples)
        for path in sorted(Path(folder).absolute().glob("*.safetensors")):
            try:
                detector = model_file.load(path, device="cpu")
            except BytewallError as error:
                log.warning("skipped %s", error)
                self.skipped.append(Problem(os.fspath(path), str(error).removeprefix(f"{path}: ")))
                continue
            recall_held_out(detector, detector.training, samples)
            new, untrained = detector.unseen(new, samples), detector.untrained(untrained, samples)
            unmet = [each for each, met in zip(unmet, detector.met(unmet), strict=True) if not met]
            numbers: dict[str, Any] = {k: v for k, v in detector.training.items() if type(v) in (int, float)}
            candidate = Candidate(path.stem, *map(numbers.get, AXES))
            self._paths[candidate] = path
            if "train_seconds" in numbers:
                self._train_seconds[candidate] = numbers["train_seconds"]
        if not self._paths:
            raise BytewallError(f"{folder}: holds no Bytewall model (*.safetensors)")

        self.splits = _choosing_and_testing(samples, new, untrained, seed)
        if outdated and self.splits != (begun := _halves([[each] for each in unmet], seed, by_time=False)):
            self.splits = begun
            self.notes.append(
                "This search chooses its winner on a random half of the files, whatever their split, dates "
                f"and near-copies, which may flatter its test figures. {_AFRESH}"
            )
        require_both_classes(self.splits.test, "the test part of the data that is new to every model")
        if not any(each.malicious for each in self.splits.validation):
            raise BytewallError(
                "the models have trained on every malicious file outside the test split, "
                "so none is left to choose among them; add new validation files"
            )
        self.candidates = list(self._paths)
        self.outputs: list[str] = []
        self.fingerprint: dict[str, Any] = {
            "models": {each.name: _file_digest(path) for each, path in self._paths.items()}
        }

    def open(self, runner: JobRunner, bench: Bench) -> FilePool:
        pool = FilePool(self._paths, runner, bench)
        pool.train_seconds |= self._train_seconds
        return pool


def _choosing_and_testing(
    samples: Sequence[Sample], new: list[Sample], untrained: list[Sample], seed: int
) -> Splits:
    """The user's test files never choose the winner, and nor do their near-copies."""
    if not (has_own_split(samples) and any(each.split == TEST for each in samples)):
        return _halves(group_near_copies(new), seed, by_time=True)
    test = set(split(samples, seed).test)
    choosing = [each for group in group_near_copies(untrained) if test.isdisjoint(group) for each in group]
    return Splits([], choosing, [each for each in new if each in test])


def _halves(groups: list[list[Sample]], seed: int, *, by_time: bool) -> Splits:
    """Of the files that have dates, the newer half tests. The others are halved at random, by class."""
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    dates = [as_one(group).date if by_time else None for group in shuffled]
    undated = [group for group, date in zip(shuffled, dates, strict=True) if date is None]
    dated = [
        shuffled[at] for _, at in sorted((date, at) for at, date in enumerate(dates) if date is not None)
    ]
    halves = Splits([], [], [])
    for own in _by_class(undated):
        halves.validation.extend(chain(*own[::2]))
        halves.test.extend(chain(*own[1::2]))
    # All are cut at one date, unless the classes cover different periods.
    one_cut = all(
        4 * len(own) >= len(whole)
        for half in _cut(dated)
        for own, whole in zip(_by_class(half), _by_class(dated), strict=True)
    )
    for older, newer in map(_cut, [dated] if one_cut else _by_class(dated)):
        halves.validation.extend(chain(*older))
        halves.test.extend(chain(*newer))
    return halves


def _by_class(groups: list[list[Sample]]) -> list[list[list[Sample]]]:
    return [[group for group in groups if group[0].malicious is kind] for kind in (False, True)]


def _cut(groups: list[list[Sample]]) -> list[list[list[Sample]]]:
    middle = (len(groups) + 1) // 2
    return [groups[:middle], groups[middle:]]


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def splits_digest(splits: Splits) -> str:
    parts = [" ".join(f"{each.digest}{each.malicious:d}" for each in part) for part in vars(splits).values()]
    return hashlib.sha256("|".join(parts).encode()).hexdigest()
