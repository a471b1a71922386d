"""From samples to a calibrated network: its best epoch."""

from pathlib import Path

from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.networks.attribution import benign_summary
from bytewall.networks.custom import CustomNet
from bytewall.networks.training.loop import Trainer
from bytewall.networks.training.processes import Processes
from bytewall.networks.training.settings import NetworkSettings
from bytewall.rules.judging.doubts import distrusted_among
from bytewall.training.fit import Fit
from bytewall.training.held_out import calibration_files


def start_training(
    detector: Detector,
    splits: Splits,
    settings: NetworkSettings,
    checkpoint: Path | None,
    processes: Processes | None = None,
) -> Trainer:
    """The checkpoint goes by the splits as they are given; the rest, by the files that can be trusted."""
    validation = calibration_files(detector, splits)
    if len({sample.malicious for sample in validation}) < len({each.malicious for each in splits.validation}):
        raise BytewallError(
            "the model to start from has trained on every validation file of a class, or on near-copies, "
            "so no threshold can be set and checked; add new files of both classes"
            + (
                f", or delete {checkpoint} to split the data afresh"
                if checkpoint and checkpoint.exists()
                else ""
            )
        )
    distrusted = _distrusted(detector, splits)
    used = Splits(_trusted(splits.train, distrusted), _trusted(validation, distrusted), splits.test)
    trainer = Trainer(detector, splits, settings, checkpoint, processes, used)
    detector.remember(splits.train, validation)
    return trainer


def _distrusted(detector: Detector, splits: Splits) -> frozenset[Sample]:
    samples = (*splits.train, *splits.validation)
    return distrusted_among(samples, tuple(detector.was_reported(samples)))


def _trusted(samples: list[Sample], distrusted: frozenset[Sample]) -> list[Sample]:
    """A class with no trusted file keeps them all."""
    classes = {sample.malicious for sample in samples if sample not in distrusted}
    return [sample for sample in samples if sample not in distrusted or sample.malicious not in classes]


def fit(detector: Detector, splits: Splits, settings: NetworkSettings, checkpoint: Path | None) -> Fit:
    net = detector.scorer.editable()
    if isinstance(net, CustomNet) and settings.dense_dropout:
        raise BytewallError("dense_dropout cannot reach inside your module; give it `nn.Dropout` layers")
    if settings.method == "adversarial" and not settings.attacks:
        raise BytewallError("adversarial training needs at least one attack")
    trainer = start_training(detector, splits, settings, checkpoint, Processes.join(net.device))
    unused = _distrusted(detector, splits).difference(trainer.splits.everything())
    set_aside = [sample for sample in (*splits.train, *splits.validation) if sample in unused]
    splits = trainer.splits
    for _ in trainer.epochs():
        pass
    progress = trainer.progress
    if trainer.checkpoints.best_weights:
        net.with_weights(trainer.checkpoints.best_weights)
    validation = trainer.validate(splits.validation)
    if not validation.malicious.any():
        raise BytewallError("no malicious validation file could be read, so the model cannot be checked")
    kept = progress.best_epoch or len(progress.history)
    detector.training["epoch_kept"] = kept
    doubted = set(validation.set_aside)
    benign = [sample for sample in splits.validation if not (sample.malicious or sample in doubted)]
    net.benign_summary = benign_summary(net, benign)
    return Fit(
        settings=trainer.settings,
        calibration=validation.calibration,
        validation=dict(zip(validation.samples, validation.scores.tolist(), strict=True)),
        set_aside=[*set_aside, *validation.set_aside],
        lost=[*trainer.lost.values(), *validation.lost],
        history=progress.history,
        epoch_kept=kept,
    )
