"""From samples to a calibrated model file."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import nn

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.corpus.splits import Splits, require_both_classes, split
from bytewall.detectors import model_file
from bytewall.detectors.calibration import detection_rates, resolved_fpr
from bytewall.detectors.detector import Detector
from bytewall.detectors.networks.custom import CustomNet
from bytewall.detectors.protocol import scorer_class
from bytewall.errors import BytewallError
from bytewall.evaluation.threats._attacks.catalogue import attacks_named
from bytewall.progress import log
from bytewall.results import Rate
from bytewall.storage import StrPath, claim_output
from bytewall.training.networks.checkpoints import EpochRecord
from bytewall.training.networks.loop import Trainer
from bytewall.training.networks.team import Team
from bytewall.training.settings import Settings

LARGEST_TRAINING_FILE = 128 << 20


@dataclass(frozen=True)
class Training:
    """`tpr` and `fpr` are on the test split. `calibrated_fpr` is what the validation split could resolve."""

    model: Path | None
    settings: Settings
    threshold: float
    tpr: Rate
    fpr: Rate
    calibrated_fpr: float
    train_bytes: int
    train_seconds: float
    files: dict[str, int]
    history: list[EpochRecord]
    skipped: list[Problem]
    detector: Detector = field(repr=False)


def train(
    data: StrPath | Sequence[StrPath],
    out: StrPath | None = None,
    *,
    arch: str | nn.Module | None = None,
    method: str | None = None,
    epochs: int | None = None,
    budget: float = Settings.budget,
    dense_dropout: float | None = None,
    input_dropout: float = Settings.input_dropout,
    bound_budget: float = Settings.bound_budget,
    attacks: str | Iterable[str] = Settings.attacks,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    start_from: StrPath | Detector | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
) -> Training:
    """Train a detector, or fine-tune `start_from`. `arch` is an architecture's name or your own module.

    The default `method` is GreedyBlock, except for the certified architecture, which has its bound.
    Progress is saved to `<out>.checkpoint`: after a kill, the same call goes on from there.
    """
    detector = _starting_point(arch, start_from, seed, device)
    settings = Settings(
        method=(method or detector.scorer.editable().default_method).lower(),
        budget=budget,
        dense_dropout=dense_dropout,
        input_dropout=input_dropout,
        bound_budget=bound_budget,
        attacks=tuple(attack.family for attack in attacks_named(attacks, [budget])),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
    )
    if settings.method == "adversarial" and not settings.attacks:
        raise BytewallError("adversarial training needs at least one attack")
    path = None if out is None else claim_output(out, overwrite=overwrite)
    if isinstance(detector.scorer, CustomNet) and dense_dropout:
        raise BytewallError("dense_dropout cannot reach inside your module; give it `nn.Dropout` layers")
    corpus = load_corpus(data, options=read_options)
    result = train_on_splits(detector, split(corpus.samples, seed), settings, path)
    return replace(result, skipped=[*corpus.skipped, *result.skipped])


def new_detector(arch: str, seed: int, device: str | None = None) -> Detector:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return Detector(scorer_class(arch)().place(device))


def _starting_point(
    arch: str | nn.Module | None, start_from: StrPath | Detector | None, seed: int, device: str | None
) -> Detector:
    if start_from is None:
        if isinstance(arch, nn.Module):
            return Detector(CustomNet(arch).place(device))
        return new_detector((arch or Settings.arch).lower(), seed, device)
    earlier = model_file.load(start_from, device=device, module=arch if isinstance(arch, nn.Module) else None)
    if isinstance(arch, str) and arch.lower() != earlier.architecture:
        raise BytewallError(f"the model to start from is a {earlier.architecture}, not a {arch}")
    return Detector(
        copy.deepcopy(earlier.scorer), earlier.threshold, {"started_from": earlier.training}, earlier.seen
    )


def trainable(splits: Splits) -> tuple[Splits, list[Problem]]:
    """The splits without the files that are too large to train on, which are named."""
    reason = f"over {LARGEST_TRAINING_FILE >> 20} MB, the limit for training"
    skipped = [Problem(sample.path, reason) for sample in splits.train if sample.size > LARGEST_TRAINING_FILE]
    for problem in skipped:
        log.warning("skipped %s", problem)
    kept = [sample for sample in splits.train if sample.size <= LARGEST_TRAINING_FILE]
    require_both_classes([*kept, *splits.validation, *splits.test], "the data")
    require_both_classes(kept, "the training split")
    require_both_classes(splits.validation, "the validation split")
    return replace(splits, train=kept), skipped


def train_on_splits(
    detector: Detector, splits: Splits, settings: Settings, out: Path | None = None
) -> Training:
    """Train `detector` in place, and write it to `out`."""
    splits, skipped = trainable(splits)
    team = Team.join(detector.scorer.editable().device)
    checkpoint = out and out.with_name(out.name + ".checkpoint")
    trainer = Trainer(detector, splits, replace(settings, arch=detector.architecture), checkpoint, team)
    for _ in trainer.epochs():
        pass
    if out and checkpoint and team.leads:
        model_file.save(detector, out)
        checkpoint.unlink(missing_ok=True)

    # A fine-tuned model may have met some of these files before.
    scored = detector.score_samples(detector.unseen(splits.test))
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    return Training(
        model=out,
        settings=trainer.settings,
        threshold=detector.threshold,
        tpr=rates.tpr,
        fpr=rates.fpr,
        calibrated_fpr=resolved_fpr(sum(not sample.malicious for sample in splits.validation)),
        train_bytes=trainer.position.bytes,
        train_seconds=trainer.position.seconds,
        files={"train": len(splits.train), "validation": len(splits.validation), "test": len(scored.samples)},
        history=trainer.position.history,
        skipped=[*skipped, *scored.skipped],
        detector=detector,
    )
