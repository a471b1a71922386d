"""From samples to a calibrated network: its best epoch."""

from pathlib import Path

from bytewall.corpus.splits import Splits
from bytewall.detectors.detector import Detector
from bytewall.detectors.networks.attribution import benign_summary
from bytewall.detectors.networks.custom import CustomNet
from bytewall.errors import BytewallError
from bytewall.training.fit import Fit
from bytewall.training.networks.loop import Trainer
from bytewall.training.networks.team import Team
from bytewall.training.settings import Settings


def fit(
    detector: Detector, splits: Splits, settings: Settings, checkpoint: Path | None, scheduler: str | None
) -> Fit:
    net = detector.scorer.editable()
    if scheduler:
        raise BytewallError("--scheduler is for rules; a network trains on several machines under torchrun")
    if isinstance(net, CustomNet) and settings.dense_dropout:
        raise BytewallError("dense_dropout cannot reach inside your module; give it `nn.Dropout` layers")
    if settings.method == "adversarial" and not settings.attacks:
        raise BytewallError("adversarial training needs at least one attack")
    trainer = Trainer(detector, splits, settings, checkpoint, Team.join(net.device))
    for _ in trainer.epochs():
        pass
    position = trainer.position
    if trainer.checkpoints.best_weights:
        net.with_weights(trainer.checkpoints.best_weights)
    validation = trainer.validate(splits.validation)
    if not validation.malicious.any():
        raise BytewallError("no malicious validation file could be read, so the model cannot be checked")
    kept = position.best_epoch or len(position.history)
    detector.training["epoch_kept"] = kept
    doubted = set(validation.set_aside)
    benign = [sample for sample in splits.validation if not (sample.malicious or sample in doubted)]
    detector.benign_summary = benign_summary(net, benign)
    return Fit(
        settings=trainer.settings,
        calibration=validation.calibration,
        validation_scores=validation.scores[validation.malicious],
        set_aside=validation.set_aside,
        lost=[*trainer.lost.values(), *validation.lost],
        history=position.history,
        epoch_kept=kept,
    )
