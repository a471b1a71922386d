"""`inspect`, which describes a model or checks a corpus."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bytewall.corpus.inspection import Inspection, inspect_corpus
from bytewall.corpus.loading import Sources, source_names
from bytewall.corpus.options import ReadOptions
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.evaluation.naming import model_name
from bytewall.storage import StrPath

if TYPE_CHECKING:
    from bytewall.review.rule_list import RuleSummary


@dataclass(frozen=True)
class ModelInspection:
    """`files_seen` were trained or calibrated on. A network has None for its `rules`."""

    model: str
    model_sha256: str | None
    architecture: str
    threshold: float
    calibrated_fpr: float | None
    files_seen: int
    trained_until: str | None
    rules: "list[RuleSummary] | None"


def inspect(
    data: Sources | Detector,
    *,
    families: bool = False,
    seed: int = 0,
    read_options: ReadOptions | None = None,
) -> Inspection | ModelInspection:
    """Read and split `data` as `train` would, or with `families` as the label tools would.

    Given a model instead, describe it and list its rules.
    """
    if isinstance(data, Detector):
        return _inspect_model(data)
    names = source_names(data)
    if not (models := list(filter(_is_model, names))):
        return inspect_corpus(data, families=families, seed=seed, read_options=read_options)
    if len(names) > 1:
        raise BytewallError(f"{models[0]}: is a model; inspect it alone, or `compare` it with another")
    return _inspect_model(models[0])


def _is_model(path: str) -> bool:
    """The suffix counts too, so that a damaged model is called that."""
    has_suffix = path.lower().endswith(".safetensors")
    return os.path.isfile(path) and (has_suffix or model_file.stored_architecture(path) is not None)


def _inspect_model(model: StrPath | Detector) -> ModelInspection:
    from bytewall.review.rule_list import rules_of

    detector = model if isinstance(model, Detector) else model_file.load(model, device="cpu")
    return ModelInspection(
        model=model_name(model),
        model_sha256=model_file.model_hash(model),
        architecture=detector.architecture,
        threshold=detector.threshold,
        calibrated_fpr=detector.training.get("calibrated_fpr"),
        files_seen=len(detector.seen),
        trained_until=detector.training.get("trained_until"),
        rules=rules_of(detector),
    )
