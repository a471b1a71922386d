"""What a training reports: the model on its test files, and whether it is of any use."""

from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter
from pathlib import Path

from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.sample import Problem
from bytewall.corpus.splits import Splits, has_own_split
from bytewall.detectors.detector import Detector
from bytewall.detectors.rates import Detection, auc, detection_rates
from bytewall.evaluation.detection import file_scores, splits_of
from bytewall.evaluation.results import FileScore
from bytewall.progress import log
from bytewall.results import Rate
from bytewall.training.fit import EpochRecord, FamilyRecord, Fit
from bytewall.training.settings import Settings
from bytewall.training.trainer import trainer_of
from bytewall.training.updating import Update, summarise
from bytewall.training.usefulness import finds_by_traits, not_measured, why_unusable


@dataclass(frozen=True)
class Training:
    """`tpr`, `fpr` and `auc` are on the test split. `calibrated_fpr` is the rate to expect on new files.

    A test split of the user's own counts whole; `new_files` has the rates without its `near_copies` of
    files that the model has seen. Any other test split counts only its new files.
    `set_aside` are the files whose labels were distrusted. `threshold_set_by` are the highest benign files,
    down to the first that stays below the threshold. `unusable` says why, if the model is; `model` is then
    not the path that was asked for. `not_measured` says what there were too few files to show.
    `families` starts with those that known software explains least.
    """

    model: Path | None
    settings: Settings
    threshold: float
    tpr: Rate
    fpr: Rate
    auc: float
    new_files: Detection
    near_copies: int
    calibrated_fpr: float | None
    calibration_files: int
    threshold_set_by: list[str]
    set_aside: list[str]
    unusable: str | None
    not_measured: list[str]
    families: list[FamilyRecord]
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
    unusable = None  # if an update forgets nothing, the parent's worth stands, whatever a few new files show
    if not parent or trainer_of(detector.architecture).forgets:
        unusable = why_unusable(detector, held_out, splits.train, fit.calibration.fpr or 0)
    if unusable and finds_by_traits(new):
        unusable = None
        log.warning(
            "the malicious files are not variants of each other, but share a trait, so new ones get only the "
            "verdict suspicious. If you know that trait to be malicious, name it with --family NAME"
        )
    return Training(
        model=None,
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
        not_measured=not_measured(rates, fit.calibration),
        families=sorted(fit.families, key=attrgetter("explained")),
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
