"""The detector and the settings that a training starts with: new ones, or those of an earlier model."""

import copy
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import ARCHITECTURES, DEFAULT_ARCHITECTURE, scorer_class
from bytewall.errors import BytewallError
from bytewall.storage import StrPath
from bytewall.training.settings import Settings
from bytewall.training.trainer import trainer_of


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


def given_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that are not None. Unknown names and bad values are refused here, before anything is loaded."""
    given = {name: value for name, value in settings.items() if value is not None}
    if "method" in given:
        given["method"] = given["method"].lower()
    unknown = set(settings)
    for kind in dict.fromkeys(trainer_of(name).settings_class for name in ARCHITECTURES):
        names = {each.name for each in fields(kind)}
        kind(**{name: value for name, value in given.items() if name in names})
        unknown -= names
    if unknown:
        raise TypeError(f"train() got an unexpected keyword argument {min(unknown)!r}")
    return given


def default_architecture(method: str | None, checkpoint: Path | None) -> str:
    """An unfinished run goes on as it began."""
    if checkpoint and (begun := model_file.stored_architecture(checkpoint)):
        return begun
    return DEFAULT_ARCHITECTURE if method in (None, "plain") else "malconv"


def settings_for(detector: Detector, **given: Any) -> Settings:
    """The settings that `train` would use, given these keywords."""
    return trainer_of(detector.architecture).settings(detector, given | {"arch": detector.architecture})
