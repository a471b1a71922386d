"""How `train` fits and updates a network."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, ClassVar

from bytewall.corpus.splits import require_both_classes_to_fit
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.networks.training.settings import NetworkSettings
from bytewall.training.fit import Fit
from bytewall.training.settings import Settings
from bytewall.training.trainer import Run

_NAMES = [each.name for each in fields(NetworkSettings)]
# A fine-tuned model keeps its parent's settings, but for these, which belong to one run.
_NOT_INHERITED = ("arch", "epochs", "batch_size", "min_epoch_steps", "seed", "augmented_files")


class NetworkTrainer:
    settings_class: ClassVar[type[Settings]] = NetworkSettings
    needs_validation: ClassVar[bool] = True
    forgets: ClassVar[bool] = True
    natural_thresholds: ClassVar[tuple[float, float] | None] = None

    def settings(self, detector: Detector, given: dict[str, Any]) -> NetworkSettings:
        if foreign := [name.replace("_", "-") for name in given if name not in _NAMES]:
            raise BytewallError(f"--{foreign[0]} is for rules")
        inherited = _inherited(detector.training.get("started_from", {}))
        if given.get("method", inherited.get("method")) != inherited.get("method"):
            inherited.pop("dense_dropout", None)  # it was chosen for the other method
        if "attacks" in given:
            given = given | {"attacks": _attack_families(given["attacks"])}
        usual: dict[str, Any] = {"method": detector.scorer.default_method, "augmented_files": None}
        return NetworkSettings(**usual | inherited | given)

    def require_enough(self, run: Run) -> None:
        if run.parent and len({each.malicious for each in set(run.splits.train) - set(run.reported)}) < 2:
            raise BytewallError(
                "a network forgets a class that it no longer sees: give the earlier data beside the new files"
            )
        require_both_classes_to_fit(run.splits)

    def fit(self, run: Run, settings: NetworkSettings) -> Fit:
        from bytewall.networks.training import fitting

        if run.scheduler:
            raise BytewallError(
                "--scheduler is for rules; a network trains on several machines under torchrun"
            )
        return fitting.fit(run.detector, run.splits, settings, run.checkpoint)

    def check_threshold(self, detector: Detector, threshold: float) -> None:
        """A network's scores have no upper limit to warn of."""


def _inherited(parent: dict[str, Any]) -> dict[str, Any]:
    """An imported model has no settings, but for an `fpr` once it is calibrated."""
    names = [name for name in _NAMES if name not in _NOT_INHERITED] if "arch" in parent else ["fpr"]
    inherited = {name: parent[name] for name in names if name in parent}
    if "attacks" in inherited:
        inherited["attacks"] = tuple(inherited["attacks"])
    return inherited


def _attack_families(attacks: str | Iterable[str]) -> tuple[str, ...]:
    from bytewall.attacks._attacks.for_training import training_attacks

    return tuple(attack.family for attack in training_attacks(attacks))
