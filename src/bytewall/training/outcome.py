"""What a training reports: the model on its test files, and whether it is of any use."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.near_copies import clusters_by_class
from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits, has_own_split
from bytewall.detectors.detector import Detector
from bytewall.detectors.rates import Detection, auc, detection_rates
from bytewall.evaluation.detection import file_scores, splits_of
from bytewall.evaluation.results import FileScore
from bytewall.results import Rate
from bytewall.training.fit import EpochRecord, Fit
from bytewall.training.settings import Settings
from bytewall.training.trainer import trainer_of
from bytewall.training.updating import Update, summarise

_FEWEST_HELD_OUT = 4


@dataclass(frozen=True)
class Training:
    """`tpr`, `fpr` and `auc` are on the test split. `calibrated_fpr` is the rate to expect on new files.

    A test split of the user's own counts whole; `new_files` has the rates without its `near_copies` of
    files that the model has seen. Any other test split counts only its new files.
    `set_aside` are the files whose labels were distrusted. `threshold_set_by` are the highest benign files,
    down to the first that stays below the threshold. `unusable` says why, if the model is.
    """

    model: Path | None
    settings: Settings
    threshold: float
    tpr: Rate
    fpr: Rate
    auc: float
    new_files: Detection
    near_copies: int
    calibrated_fpr: float
    calibration_files: int
    threshold_set_by: list[str]
    set_aside: list[str]
    unusable: str | None
    train_bytes: int
    train_seconds: float
    files: dict[str, int]
    history: list[EpochRecord]
    epoch_kept: int | None
    skipped: list[Problem]
    detector: Detector = field(repr=False)
    splits: Splits = field(repr=False)
    update: Update | None = None

    @property
    def file_scores(self) -> list[FileScore]:
        """Every file is scored for this."""
        samples = self.splits.everything()
        scored = self.detector.score_samples(samples)
        return list(file_scores(scored, splits_of(self.detector, samples), self.threshold))


def outcome_of(
    detector: Detector,
    splits: Splits,
    fit: Fit,
    out: Path | None,
    skipped: list[Problem],
    parent: Detector | None,
) -> Training:
    """`skipped` are those of the training files that were not used."""
    # A fine-tuned model may have met some of these very files before.
    tested = list(compress(splits.test, ~detector.has_seen(splits.test)))
    whole = detector.score_samples(tested)
    new = whole.only(detector.unseen(tested, among=splits.everything()))
    is_users = has_own_split(splits.everything()) and any(each.split == TEST for each in splits.test)
    scored = whole if is_users else new
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    lost = {problem.path for problem in (*skipped, *fit.lost)}
    files = {
        "train": sum(sample.path not in lost for sample in splits.train),
        "validation": len({*fit.validation, *set(fit.set_aside).intersection(splits.validation)}),
        "test": len(scored.samples),
    }
    held_out = fit.validation | dict(zip(new.samples, new.scores.tolist(), strict=True))
    unusable = _why_unusable(_distinct_rates(held_out, detector.threshold), fit.calibration.fpr)
    if parent and not trainer_of(detector.architecture).forgets:
        unusable = None  # what the parent knew stands, whatever a few new files show
    return Training(
        model=out,
        settings=fit.settings,
        threshold=detector.threshold,
        tpr=rates.tpr,
        fpr=rates.fpr,
        auc=auc(scored.scores, scored.malicious),
        new_files=detection_rates(new.scores, new.malicious, detector.threshold),
        near_copies=len(whole.samples) - len(new.samples),
        calibrated_fpr=fit.calibration.fpr,
        calibration_files=fit.calibration.files,
        threshold_set_by=fit.calibration.set_by,
        set_aside=[sample.path for sample in fit.set_aside],
        unusable=unusable,
        train_bytes=detector.training["train_bytes"],
        train_seconds=detector.training["train_seconds"],
        files=files,
        history=fit.history,
        epoch_kept=fit.epoch_kept,
        skipped=[*skipped, *fit.lost, *scored.skipped],
        detector=detector,
        splits=splits,
        update=summarise(parent, detector, splits, scored.samples, fit.retired) if parent else None,
    )


def _distinct_rates(scores: dict[Sample, float], threshold: float) -> Detection:
    """With one file for each group of near-copies."""
    samples = list(scores)
    firsts = [samples[first] for first in np.unique(clusters_by_class(samples))]
    malicious = np.array([sample.malicious for sample in firsts], bool)
    return detection_rates(np.array([scores[sample] for sample in firsts]), malicious, threshold)


def _why_unusable(held_out: Detection, promised_fpr: float) -> str | None:
    """A model is of use once it flags held-out malicious files clearly more often than benign ones."""
    found = held_out.tpr
    if found.total < _FEWEST_HELD_OUT or Rate(found.total, found.total).interval[0] <= promised_fpr:
        return f"there are too few files to set a threshold and test it; its FPR would be {promised_fpr:.0%}"
    chance = max(promised_fpr, held_out.fpr)
    # Setting labels aside flatters the validation files a little, which may be all that a weak model shows.
    is_weak = found < 0.5 and held_out.fpr.total
    if found.interval[0] > (max(chance, held_out.fpr.interval[1]) if is_weak else chance):
        return None
    return (
        f"it detects {found.count} of {found.total} held-out malicious files, no more than chance would at "
        f"its FPR of {chance:.2%}; check the labels, or try another --arch"
    )
