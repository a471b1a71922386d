"""From samples to a calibrated model file, for every architecture."""

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.loading import Corpus, load_corpus
from bytewall.corpus.near_copies import clusters_by_class
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.splits import Splits, has_own_split, require_both_classes, split, split_file_by_file
from bytewall.detectors import model_file
from bytewall.detectors.calibration import Detection, auc, detection_rates
from bytewall.detectors.detector import Detector, identities
from bytewall.detectors.protocol import RULES, scorer_class
from bytewall.errors import BytewallError
from bytewall.evaluation.detection import file_scores, month_of, splits_of
from bytewall.evaluation.results import FileScore
from bytewall.outputs.claims import claim_file
from bytewall.progress import log
from bytewall.results import Rate
from bytewall.storage import StrPath
from bytewall.training import updating
from bytewall.training.clean_files import load_clean
from bytewall.training.fit import EpochRecord, Fit
from bytewall.training.held_out import recall_held_out, with_fresh_validation
from bytewall.training.resuming import splits_as_begun
from bytewall.training.settings import RuleSettings, Settings
from bytewall.training.updating import Retired, Update

if TYPE_CHECKING:
    from torch import nn

LARGEST_TRAINING_FILE = 128 << 20
_CHECKPOINT_SUFFIX = ".checkpoint"
_NAMES_SHOWN = 5
_FEWEST_HELD_OUT = 4
# A fine-tuned model keeps its parent's settings, but for these, which belong to one run.
_NOT_INHERITED = ("arch", "epochs", "batch_size", "min_epoch_steps", "seed")
_FOR_RULES = ("fpr", "method", "tolerate_flips")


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
        parent, detector = _starting_point(arch, start_from, seed, device)
        settings = _settings(detector, given, seed)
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
            splits = _as_begun(updating.split_update(detector, samples, seed, share), seed, path)
            result = train_on_splits(detector, splits, settings, path, scheduler, parent=parent)
        else:
            splits = _as_begun(with_fresh_validation(detector, split(samples, seed)), seed, path)
            result = train_on_splits(detector, splits, settings, path, scheduler, updatable=True)
    return replace(result, skipped=[*corpus.skipped, *reports.skipped, *result.skipped])


def is_leading_process() -> bool:
    """Under torchrun, one process writes."""
    return os.environ.get("RANK", "0") == "0"


def _as_begun(splits: Splits, seed: int, out: Path | None) -> Splits:
    if out and model_file.stored_architecture(_checkpoint_of(out)):
        return splits_as_begun(_checkpoint_of(out), splits, split_file_by_file(splits.everything(), seed))
    return splits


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


def new_detector(arch: str, seed: int, device: str | None = None) -> Detector:
    return Detector(scorer_class(arch).untrained(seed).place(device))


def _starting_point(
    arch: Any, start_from: StrPath | Detector | None, seed: int, device: str | None
) -> tuple[Detector | None, Detector]:
    """The parent, if there is one, and the detector to train."""
    module = None if isinstance(arch, str) else arch
    if start_from is None:
        if module is not None:
            from bytewall.detectors.networks.custom import CustomNet

            return None, Detector(CustomNet(module).place(device))
        return None, new_detector(arch.lower(), seed, device)
    earlier = model_file.load(start_from, device=device, module=module)
    if isinstance(arch, str) and arch.lower() != earlier.architecture:
        raise BytewallError(f"the model to start from is a {earlier.architecture}, not a {arch}")
    history = {"started_from": earlier.training}
    return earlier, replace(earlier, scorer=copy.deepcopy(earlier.scorer), training=history)


def _settings(detector: Detector, given: dict[str, Any], seed: int) -> Settings:
    parent = detector.training.get("started_from", {})
    names = [each.name for each in fields(Settings) if each.name not in _NOT_INHERITED]
    inherited = {name: parent[name] for name in names if name in parent} if "arch" in parent else {}
    if "attacks" in inherited:
        inherited["attacks"] = tuple(inherited["attacks"])
    if given.get("method", inherited.get("method")) != inherited.get("method"):
        inherited.pop("dense_dropout", None)  # it was chosen for the other method
    chosen: dict[str, Any] = {"method": detector.scorer.default_method} | inherited | given
    if detector.architecture == RULES:
        if chosen["method"] != "plain":
            raise BytewallError(f"the method {chosen['method']} is for networks; rules need no augmentation")
        if ignored := [name.replace("_", "-") for name in given if name not in _FOR_RULES]:
            log.warning("rules have no use for --%s; --arch chooses a network", ", --".join(ignored))
        flips = given.get("tolerate_flips", parent.get("tolerate_flips", 0))
        return RuleSettings(fpr=chosen.get("fpr"), tolerate_flips=flips, seed=seed)
    if "tolerate_flips" in given:
        raise BytewallError("--tolerate-flips is for rules")
    return Settings(**chosen, seed=seed)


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
    """Train `detector` in place, and write it to `out`. With a `parent`, this is an update of that model.

    Rules that are `updatable` take one more pass, to keep what an update needs of their benign files.
    """
    is_rules, leads = detector.architecture == RULES, is_leading_process()
    if parent:
        updating.require_enough(detector, splits)
    splits, skipped = trainable(splits, any_classes=is_rules and parent is not None)
    settings = replace(settings, arch=detector.architecture)
    checkpoint = _checkpoint_of(out) if out and (leads or not is_rules) else None
    retired: list[Retired] = []
    if is_rules and (updatable or parent):
        from bytewall.training.rules.updating import fit_updatable

        fit, retired = fit_updatable(detector, splits, settings, checkpoint, scheduler)
    else:
        fitting = import_module(f"bytewall.training.{'rules' if is_rules else 'networks'}.fitting")
        fit = fitting.fit(detector, splits, settings, checkpoint, scheduler)
    months = [month_of(each.date) for each in splits.train if each.malicious]
    months.append(detector.training.get("started_from", {}).get("trained_until"))
    newest = max(filter(None, months), default=None)
    detector.training |= {"calibrated_fpr": fit.calibration.fpr, "trained_until": newest}
    if out and checkpoint and leads:
        model_file.save(detector, out)
        checkpoint.unlink(missing_ok=True)
    _name_set_aside(fit)

    # A fine-tuned model may have met some of these very files before.
    tested = [each for each, met in zip(splits.test, detector.met(splits.test), strict=True) if not met]
    whole = detector.score_samples(tested)
    new = whole.only(detector.unseen(tested, among=splits.everything()))
    is_users = has_own_split(splits.everything()) and any(each.split == TEST for each in splits.test)
    scored = whole if is_users else new
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    lost = {problem.path for problem in fit.lost}
    files = {
        "train": sum(sample.path not in lost for sample in splits.train),
        "validation": len({*fit.validation, *set(fit.set_aside).intersection(splits.validation)}),
        "test": len(scored.samples),
    }
    held_out = fit.validation | dict(zip(new.samples, new.scores.tolist(), strict=True))
    unusable = _why_unusable(_distinct_rates(held_out, detector.threshold), fit.calibration.fpr)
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
        unusable=None if parent and is_rules else unusable,  # an update takes nothing from rules unannounced
        train_bytes=detector.training["train_bytes"],
        train_seconds=detector.training["train_seconds"],
        files=files,
        history=fit.history,
        epoch_kept=fit.epoch_kept,
        skipped=[*skipped, *fit.lost, *scored.skipped],
        detector=detector,
        splits=splits,
        update=updating.summarise(parent, detector, splits, scored.samples, retired) if parent else None,
    )


def _name_set_aside(fit: Fit) -> None:
    for sample in fit.set_aside[:_NAMES_SHOWN]:
        other = "benign" if sample.malicious else "malicious"
        log.warning(
            "set aside %s: labelled %s, but it is like the %s files", sample.path, sample.label, other
        )
    if (more := len(fit.set_aside) - _NAMES_SHOWN) > 0:
        log.warning("set aside %d more; --json lists them all", more)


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
