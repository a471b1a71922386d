"""The detector and the settings that a training starts with: new ones, or those of an earlier model."""

import copy
from dataclasses import fields, replace
from typing import Any

from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import RULES, scorer_class
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.storage import StrPath
from bytewall.training.settings import RuleSettings, Settings

# A fine-tuned model keeps its parent's settings, but for these, which belong to one run.
_NOT_INHERITED = ("arch", "epochs", "batch_size", "min_epoch_steps", "seed", "augmented_files")
_FOR_RULES = ("fpr", "method", "tolerate_flips")


def new_detector(arch: str, seed: int, device: str | None = None) -> Detector:
    return Detector(scorer_class(arch).untrained(seed).place(device))


def starting_point(
    arch: Any, start_from: StrPath | Detector | None, seed: int, device: str | None
) -> tuple[Detector | None, Detector]:
    """The parent, if there is one, and the detector to train."""
    module = None if isinstance(arch, str) else arch
    if start_from is None:
        if module is not None:
            from bytewall.networks.custom import CustomNet

            return None, Detector(CustomNet(module).place(device))
        return None, new_detector(arch.lower(), seed, device)
    earlier = model_file.load(start_from, device=device, module=module)
    if isinstance(arch, str) and arch.lower() != earlier.architecture:
        raise BytewallError(f"the model to start from is a {earlier.architecture}, not a {arch}")
    history = {"started_from": earlier.training}
    return earlier, replace(earlier, scorer=copy.deepcopy(earlier.scorer), training=history)


def settings_for(detector: Detector, given: dict[str, Any], seed: int) -> Settings:
    parent = detector.training.get("started_from", {})
    names = [each.name for each in fields(Settings) if each.name not in _NOT_INHERITED]
    inherited = {name: parent[name] for name in names if name in parent} if "arch" in parent else {}
    inherited["fpr"] = parent.get("fpr")  # an imported model has one too, once it is calibrated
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
    return Settings(augmented_files=chosen.pop("augmented_files", None), **chosen, seed=seed)
