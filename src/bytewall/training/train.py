"""From samples to a calibrated model file, for every architecture."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.corpus.splits import Splits, require_both_classes
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector, identities
from bytewall.detectors.protocol import RULES
from bytewall.evaluation.detection import month_of
from bytewall.outputs.claims import claim_file
from bytewall.progress import log
from bytewall.storage import StrPath
from bytewall.training import updating
from bytewall.training.clean_files import load_reported
from bytewall.training.fit import Fit
from bytewall.training.held_out import recall_held_out, usual_splits
from bytewall.training.outcome import Training, outcome_of
from bytewall.training.resuming import CHECKPOINT_SUFFIX, checkpoint_of, splits_to_resume
from bytewall.training.settings import RuleSettings, Settings
from bytewall.training.starting import new_detector, settings_for, starting_point
from bytewall.training.updating import Retired

if TYPE_CHECKING:
    from torch import nn

__all__ = ["Training", "is_leading_process", "new_detector", "train", "train_on_splits", "trainable"]

LARGEST_TRAINING_FILE = 128 << 20
_NAMES_SHOWN = 5


def train(
    data: StrPath | Sequence[StrPath],
    out: StrPath | None = None,
    *,
    arch: "str | nn.Module | None" = None,
    fpr: float | None = None,
    method: str | None = None,
    epochs: int | None = None,
    budget: float | None = None,
    dense_dropout: float | None = None,
    input_dropout: float | None = None,
    augmented_files: int | None = None,
    bound_budget: float | None = None,
    attacks: str | Iterable[str] | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    start_from: StrPath | Detector | None = None,
    false_positives: StrPath | Sequence[StrPath] | None = None,
    hold_out: float | None = None,
    tolerate_flips: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
) -> Training:
    """Train a detector, or go on from `start_from`. `arch` is an architecture's name or your own module.

    The default is rules, or MalConv if a `method` of augmentation is named.
    With new files, `start_from` makes an update: it learns all but the share `hold_out` of them. Benign files
    that the model flags count as reported false positives, unless `false_positives` names those.
    Progress is saved to `<out>.checkpoint`: after a kill, the same call goes on from there.
    """
    options: dict[str, Any] = {
        "fpr": fpr,
        "method": method and method.lower(),
        "epochs": epochs,
        "budget": budget,
        "dense_dropout": dense_dropout,
        "input_dropout": input_dropout,
        "augmented_files": augmented_files,
        "bound_budget": bound_budget,
        "attacks": None if attacks is None else _attack_families(attacks),
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "tolerate_flips": tolerate_flips,
    }
    given = {name: value for name, value in options.items() if value is not None}
    RuleSettings(**given, seed=seed)  # refuses bad values before anything is loaded
    updating.check_options(start_from, false_positives, hold_out)
    path = None if out is None else Path(out)
    with claim_file(
        path if is_leading_process() else None,
        overwrite=overwrite,
        inputs=[data, start_from, false_positives, read_options],
        working_suffixes=[CHECKPOINT_SUFFIX],
    ) as claim:
        if arch is None and start_from is None:
            arch = _default_architecture(given.get("method"), path)
        parent, detector = starting_point(arch, start_from, seed, device)
        settings = settings_for(detector, given, seed)
        corpus = load_corpus(data, options=read_options)
        claim.protect_corpus(corpus)
        reports = load_reported(false_positives, read_options)
        claim.protect_corpus(reports)
        reported = [each for each in reports.samples if not each.malicious]
        samples = updating.with_reported(corpus.samples, reported)
        recall_held_out(detector, parent.training if parent else {}, samples)
        detector.training["corpus_files"] = len(samples)
        if parent and (false_positives or hold_out is not None or updating.has_other_data(parent, samples)):
            reported = reported if false_positives else updating.flagged_benign(parent, samples)
            detector.cleared = np.union1d(detector.cleared, identities(reported))
            splits = updating.split_update(detector, samples, seed, hold_out)
        else:  # a first training, or a fine-tuning on the same data
            parent, splits = None, usual_splits(detector, samples, seed)
        if path:
            splits = splits_to_resume(checkpoint_of(path), detector, splits, seed)
        result = train_on_splits(detector, splits, settings, path, scheduler, parent=parent, updatable=True)
    return replace(result, skipped=[*corpus.skipped, *reports.skipped, *result.skipped])


def is_leading_process() -> bool:
    """Under torchrun, one process writes."""
    return os.environ.get("RANK", "0") == "0"


def _attack_families(attacks: str | Iterable[str]) -> tuple[str, ...]:
    from bytewall.attacks._attacks.for_training import training_attacks

    return tuple(attack.family for attack in training_attacks(attacks))


def _default_architecture(method: str | None, out: Path | None) -> str:
    """An unfinished run goes on as it began."""
    if out and (begun := model_file.stored_architecture(checkpoint_of(out))):
        return begun
    return RULES if method in (None, "plain") else "malconv"


def trainable(splits: Splits, *, any_classes: bool = False) -> tuple[Splits, list[Problem]]:
    """The splits without the files that are too large to train on, which are named."""
    reason = f"over {LARGEST_TRAINING_FILE >> 20} MB, the limit for training"
    skipped = [Problem(sample.path, reason) for sample in splits.train if sample.size > LARGEST_TRAINING_FILE]
    for problem in skipped:
        log.warning("skipped %s", problem)
    kept = [sample for sample in splits.train if sample.size <= LARGEST_TRAINING_FILE]
    if not any_classes:
        require_both_classes([*kept, *splits.validation, *splits.test], "the data")
        require_both_classes(kept, "the training split")
        require_both_classes(splits.validation, "the validation split")
    return replace(splits, train=kept), skipped


def train_on_splits(
    detector: Detector,
    splits: Splits,
    settings: Settings,
    out: Path | None = None,
    scheduler: str | None = None,
    *,
    parent: Detector | None = None,
    updatable: bool = False,
) -> Training:
    """Train `detector` in place, and write it to `out`.

    Rules that are `updatable` take one more pass, to keep what an update needs of their benign files.
    With a `parent` as well, this is an update of that model.
    """
    is_rules, leads = detector.architecture == RULES, is_leading_process()
    if parent:
        updating.require_enough(detector, splits)
    usable, skipped = trainable(splits, any_classes=is_rules and parent is not None)
    settings = replace(settings, arch=detector.architecture)
    checkpoint = checkpoint_of(out) if out and (leads or not is_rules) else None
    retired: list[Retired] = []
    if is_rules and updatable:
        from bytewall.rules.learning.updating import fit_updatable

        reported = list(compress(splits.train, detector.was_reported(splits.train)))  # of any size
        fit, retired = fit_updatable(detector, usable, reported, settings, checkpoint, scheduler)
    else:
        fitting = import_module(f"bytewall.{'rules.learning' if is_rules else 'networks.training'}.fitting")
        fit = fitting.fit(detector, usable, settings, checkpoint, scheduler)
    detector.training |= {
        "calibrated_fpr": fit.calibration.fpr,
        "trained_until": _last_month(detector, usable),
    }
    if out and checkpoint and leads:
        model_file.save(detector, out)
        checkpoint.unlink(missing_ok=True)
    _name_set_aside(fit)
    return outcome_of(detector, splits, fit, out, skipped, parent, retired)


def _last_month(detector: Detector, splits: Splits) -> str | None:
    """Of the malicious files that it, or a model that it started from, was trained on."""
    months = [month_of(each.date) for each in splits.train if each.malicious]
    months.append(detector.training.get("started_from", {}).get("trained_until"))
    return max(filter(None, months), default=None)


def _name_set_aside(fit: Fit) -> None:
    for sample in fit.set_aside[:_NAMES_SHOWN]:
        other = "benign" if sample.malicious else "malicious"
        log.warning(
            "set aside %s: labelled %s, but it is like the %s files", sample.path, sample.label, other
        )
    if (more := len(fit.set_aside) - _NAMES_SHOWN) > 0:
        log.warning("set aside %d more; --json lists them all", more)
