"""From samples to a calibrated model file, for every architecture."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bytewall.corpus.loading import Corpus, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits, require_both_classes, split, split_file_by_file
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector, identities
from bytewall.detectors.protocol import RULES
from bytewall.errors import BytewallError
from bytewall.evaluation.detection import month_of
from bytewall.outputs.claims import claim_file
from bytewall.progress import log
from bytewall.storage import StrPath
from bytewall.training import updating
from bytewall.training.clean_files import load_clean
from bytewall.training.fit import Fit
from bytewall.training.held_out import recall_held_out, with_fresh_validation
from bytewall.training.outcome import Training, outcome_of
from bytewall.training.resuming import began_with, splits_as_begun
from bytewall.training.settings import RuleSettings, Settings
from bytewall.training.starting import new_detector, settings_for, starting_point
from bytewall.training.updating import Retired

if TYPE_CHECKING:
    from torch import nn

__all__ = ["Training", "is_leading_process", "new_detector", "train", "train_on_splits", "trainable"]

LARGEST_TRAINING_FILE = 128 << 20
_CHECKPOINT_SUFFIX = ".checkpoint"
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
    if start_from is None and (false_positives or hold_out is not None):
        raise BytewallError(
            "--false-positives and --hold-out are for an update; name a model with --start-from"
        )
    if not 0 <= (hold_out or 0) <= 0.5:
        raise BytewallError(f"hold_out is a fraction from 0 to 0.5 (0.1 is 10%), not {hold_out}")
    path = None if out is None else Path(out)
    with claim_file(
        path if is_leading_process() else None,
        overwrite=overwrite,
        inputs=[data, start_from, false_positives, read_options],
        working_suffixes=[_CHECKPOINT_SUFFIX],
    ) as claim:
        if arch is None and start_from is None:
            arch = _default_architecture(given.get("method"), path)
        parent, detector = starting_point(arch, start_from, seed, device)
        settings = settings_for(detector, given, seed)
        corpus = load_corpus(data, options=read_options)
        claim.protect_corpus(corpus)
        reports = load_clean(false_positives, read_options) if false_positives else Corpus([])
        claim.protect_corpus(reports)
        reported = [each for each in reports.samples if not each.malicious]
        samples = updating.with_reported(corpus.samples, reported)
        recall_held_out(detector, parent.training if parent else {}, samples)
        detector.training["corpus_files"] = len(samples)
        if parent and (false_positives or hold_out is not None or updating.brings_news(parent, samples)):
            reported = reported or updating.flagged_benign(parent, samples)
            detector.cleared = np.union1d(detector.cleared, identities(reported))
            share = updating.HOLD_OUT if hold_out is None else hold_out
            splits = updating.split_update(detector, samples, seed, share)
        else:
            parent, splits = None, _usual_splits(detector, samples, seed)
        if path and model_file.stored_architecture(_checkpoint_of(path)):
            splits = _as_begun(_checkpoint_of(path), detector, splits, seed)
        result = train_on_splits(detector, splits, settings, path, scheduler, parent=parent, updatable=True)
    return replace(result, skipped=[*corpus.skipped, *reports.skipped, *result.skipped])


def is_leading_process() -> bool:
    """Under torchrun, one process writes."""
    return os.environ.get("RANK", "0") == "0"


def _usual_splits(detector: Detector, samples: list[Sample], seed: int) -> Splits:
    return with_fresh_validation(detector, split(samples, seed))


def _as_begun(checkpoint: Path, detector: Detector, splits: Splits, seed: int) -> Splits:
    """An unfinished run may have taken its new files for a fine-tuning, and not for an update."""
    samples = splits.everything()
    if began_with(checkpoint, usual := _usual_splits(detector, samples, seed)):
        return usual
    return splits_as_begun(checkpoint, splits, split_file_by_file(samples, seed))


def _attack_families(attacks: str | Iterable[str]) -> tuple[str, ...]:
    from bytewall.evaluation.threats._attacks.for_training import training_attacks

    return tuple(attack.family for attack in training_attacks(attacks))


def _default_architecture(method: str | None, out: Path | None) -> str:
    """An unfinished run goes on as it began."""
    if out and (begun := model_file.stored_architecture(_checkpoint_of(out))):
        return begun
    return RULES if method in (None, "plain") else "malconv"


def _checkpoint_of(out: Path) -> Path:
    return out.with_name(out.name + _CHECKPOINT_SUFFIX)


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
    checkpoint = _checkpoint_of(out) if out and (leads or not is_rules) else None
    retired: list[Retired] = []
    if is_rules and updatable:
        from bytewall.training.rules.updating import fit_updatable

        reported = list(compress(splits.train, detector.was_reported(splits.train)))  # of any size
        fit, retired = fit_updatable(detector, usable, reported, settings, checkpoint, scheduler)
    else:
        fitting = import_module(f"bytewall.training.{'rules' if is_rules else 'networks'}.fitting")
        fit = fitting.fit(detector, usable, settings, checkpoint, scheduler)
    months = [month_of(each.date) for each in usable.train if each.malicious]
    months.append(detector.training.get("started_from", {}).get("trained_until"))
    newest = max(filter(None, months), default=None)
    detector.training |= {"calibrated_fpr": fit.calibration.fpr, "trained_until": newest}
    if out and checkpoint and leads:
        model_file.save(detector, out)
        checkpoint.unlink(missing_ok=True)
    _name_set_aside(fit)
    return outcome_of(detector, splits, fit, out, skipped, parent, retired)


def _name_set_aside(fit: Fit) -> None:
    for sample in fit.set_aside[:_NAMES_SHOWN]:
        other = "benign" if sample.malicious else "malicious"
        log.warning(
            "set aside %s: labelled %s, but it is like the %s files", sample.path, sample.label, other
        )
    if (more := len(fit.set_aside) - _NAMES_SHOWN) > 0:
        log.warning("set aside %d more; --json lists them all", more)
