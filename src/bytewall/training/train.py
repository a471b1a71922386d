"""From samples to a calibrated model file, for every architecture."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector, identities
from bytewall.evaluation.detection import month_of
from bytewall.outputs.claims import claim_file
from bytewall.progress import log
from bytewall.storage import StrPath
from bytewall.training import updating
from bytewall.training.fit import Fit
from bytewall.training.held_out import usual_splits
from bytewall.training.outcome import Training, outcome_of
from bytewall.training.resuming import CHECKPOINT_SUFFIX, checkpoint_of, splits_to_resume
from bytewall.training.settings import Settings
from bytewall.training.sources import load_family, load_reported
from bytewall.training.starting import (
    default_architecture,
    given_settings,
    new_detector,
    settings_for,
    starting_point,
)
from bytewall.training.trainer import Run, is_leading_process, trainer_of
from bytewall.training.version_1 import recall_held_out

if TYPE_CHECKING:
    from torch import nn

__all__ = [
    "Training",
    "is_leading_process",
    "new_detector",
    "settings_for",
    "train",
    "train_on_splits",
    "trainable",
]

LARGEST_TRAINING_FILE = 128 << 20
_NAMES_SHOWN = 5
_UNUSABLE_SUFFIX = ".unusable"


def train(
    data: StrPath | Sequence[StrPath],
    out: StrPath | None = None,
    *,
    arch: "str | nn.Module | None" = None,
    family: str | None = None,
    start_from: StrPath | Detector | None = None,
    false_positives: StrPath | Sequence[StrPath] | None = None,
    hold_out: float | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
    **settings: Any,
) -> Training:
    """Train a detector, or go on from `start_from`. `arch` is an architecture's name or your own module.

    `settings` are the architecture's own, such as `fpr`, `epochs` or `goodware`.
    `family` names every malicious file, and makes a source without labels malicious.
    The default is rules, or MalConv if a `method` of augmentation is named.
    With new files, `start_from` makes an update: it learns all but the share `hold_out` of them. Benign files
    that the model flags count as reported false positives, unless `false_positives` names those.
    Progress is saved to `<out>.checkpoint`: after a kill, the same call goes on from there.
    A model that turns out `unusable` is written to `<out>.unusable`, and leaves `out` as it was.
    """
    given = given_settings(settings | {"seed": seed})
    updating.check_options(start_from, false_positives, hold_out)
    path = None if out is None else Path(out)
    checkpoint = path and checkpoint_of(path)
    with claim_file(
        path if is_leading_process() else None,
        overwrite=overwrite,
        inputs=[data, start_from, false_positives, read_options, given.get("goodware")],
        working_suffixes=[CHECKPOINT_SUFFIX, _UNUSABLE_SUFFIX],
    ) as claim:
        if arch is None and start_from is None:
            arch = default_architecture(given.get("method"), checkpoint)
        earlier, detector = starting_point(arch, start_from, seed, device)
        chosen = settings_for(detector, **given)
        claim.protect(chosen.inputs)

        if family is None:
            corpus = load_corpus(data, options=read_options)
        else:
            corpus = load_family(data, family, read_options)
        claim.protect_corpus(corpus)
        reports = load_reported(false_positives, read_options)
        claim.protect_corpus(reports)

        reported = [each for each in reports.samples if not each.malicious] if false_positives else None
        parent, splits = _split(detector, earlier, corpus.samples, reported, hold_out, seed)
        if checkpoint:
            splits = splits_to_resume(checkpoint, detector, splits, seed)
        result = _fit_and_judge(detector, splits, chosen, checkpoint, scheduler, parent, updatable=True)
        if path and result.unusable:
            result = _save(result, path, path.with_name(path.name + _UNUSABLE_SUFFIX))
            log.warning("%s was not written: the model is unusable, and is in %s", path, result.model)
        elif path:
            result = _save(result, path, path)
    return replace(result, skipped=[*corpus.skipped, *reports.skipped, *result.skipped])


def train_on_splits(
    detector: Detector,
    splits: Splits,
    settings: Settings,
    out: Path | None = None,
    scheduler: str | None = None,
    *,
    updatable: bool = False,
) -> Training:
    """Train `detector` in place, and write it to `out`. This is for studies, which keep weak models too."""
    result = _fit_and_judge(
        detector, splits, settings, out and checkpoint_of(out), scheduler, None, updatable
    )
    return _save(result, out, out) if out else result


def _fit_and_judge(
    detector: Detector,
    splits: Splits,
    settings: Settings,
    checkpoint: Path | None,
    scheduler: str | None,
    parent: Detector | None,
    updatable: bool,
) -> Training:
    trainer = trainer_of(detector.architecture)
    usable, skipped = trainable(splits)
    reported = list(compress(splits.train, detector.was_reported(splits.train)))
    run = Run(detector, usable, checkpoint, scheduler, parent, reported, updatable)
    trainer.require_enough(run)
    fit = trainer.fit(run, replace(settings, arch=detector.architecture))
    detector.benign_scores = fit.calibration.scores
    detector.training |= {
        "calibrated_fpr": fit.calibration.fpr,
        "trained_until": _last_month(detector, usable),
        "families": _families(detector, usable),
    }
    _name_set_aside(fit)
    return outcome_of(detector, splits, fit, skipped, parent)


def _save(result: Training, out: Path, destination: Path) -> Training:
    """Write the model of the run for `out`, and remove what that run no longer needs."""
    if is_leading_process():
        model_file.save(result.detector, destination)
        checkpoint_of(out).unlink(missing_ok=True)
    return replace(result, model=destination)


def _split(
    detector: Detector,
    earlier: Detector | None,
    samples: list[Sample],
    reported: list[Sample] | None,
    hold_out: float | None,
    seed: int,
) -> tuple[Detector | None, Splits]:
    """The splits, and the `earlier` model if this is an update of it, and no fine-tuning on the same data."""
    samples = updating.with_reported(samples, reported or [])
    recall_held_out(detector, earlier.training if earlier else {}, samples)
    detector.training["corpus_files"] = len(samples)
    asks_for_update = reported is not None or hold_out is not None
    if not (earlier and (asks_for_update or updating.has_other_data(earlier, samples))):
        return None, usual_splits(detector, samples, seed)
    if reported is None:
        reported = updating.flagged_benign(earlier, samples)
    detector.cleared = np.union1d(detector.cleared, identities(reported))
    return earlier, updating.split_update(detector, samples, seed, hold_out)


def trainable(splits: Splits) -> tuple[Splits, list[Problem]]:
    """The splits without the files that are too large to train on, which are named."""
    reason = f"over {LARGEST_TRAINING_FILE >> 20} MB, the limit for training"
    skipped = [Problem(sample.path, reason) for sample in splits.train if sample.size > LARGEST_TRAINING_FILE]
    for problem in skipped:
        log.warning("skipped %s", problem)
    kept = [sample for sample in splits.train if sample.size <= LARGEST_TRAINING_FILE]
    return replace(splits, train=kept), skipped


def _last_month(detector: Detector, splits: Splits) -> str | None:
    """Of the malicious files that it, or a model that it started from, was trained on."""
    months = [month_of(each.date) for each in splits.train if each.malicious]
    months.append(detector.training.get("started_from", {}).get("trained_until"))
    return max(filter(None, months), default=None)


def _families(detector: Detector, splits: Splits) -> list[str]:
    """The malicious families that it, or a model that it started from, was trained on."""
    parent = detector.training.get("started_from")
    if parent is not None and "families" not in parent:
        return []  # a partial list would make known families look new
    names = {each.family for each in splits.train if each.malicious and each.family}
    return sorted(names.union(parent["families"] if parent else ()))


def _name_set_aside(fit: Fit) -> None:
    for sample in fit.set_aside[:_NAMES_SHOWN]:
        other = "benign" if sample.malicious else "malicious"
        log.warning(
            "set aside %s: labelled %s, but it is like the %s files", sample.path, sample.label, other
        )
    if (more := len(fit.set_aside) - _NAMES_SHOWN) > 0:
        log.warning("set aside %d more; --json lists them all", more)
