"""What a study keeps in its folder: the fingerprint of its jobs, and its result."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bytewall.corpus.sample import Sample
from bytewall.labels.flipping.sweep import Sweep
from bytewall.labels.results import USUAL_FPR, FlipResult
from bytewall.outputs.claims import Claim
from bytewall.outputs.reports import report_files
from bytewall.results import to_plain
from bytewall.storage import write_atomically

RESULT_FILE = "flip.json"
FORMAT_VERSION = 1


def fingerprint_of(sweep: Sweep) -> dict[str, Any]:
    """A newer option is None at its default, so that studies from before it still match."""
    study, dataset = sweep.study, sweep.study.dataset
    takes, number_of = {model.takes for model in study.models.values()}, dataset.families.index
    return {
        "data": dataset.digest,
        "models": {name: model.identity for name, model in study.models.items()},
        "rates": sweep.rates,
        "seeds": sweep.seeds,
        "targeted": study.targeted
        and [number_of(name) if name in dataset.families else name for name in study.targeted],
        "worst case": sweep.worst_case or None,
        "fpr": None if study.fpr == USUAL_FPR else study.fpr,
        "families": _families_digest(dataset.samples) if "files" in takes else None,
        "defend": sweep.defend,
        "image training": [study.epochs, study.fine_tune] if "images" in takes else None,
        "version": [FORMAT_VERSION, version("scikit-learn")],
    }


def _families_digest(samples: Sequence[Sample]) -> str:
    """Rules use the names beside the labels, and a detector the user's validation split."""
    return hashlib.sha256(ascii([(each.family, each.split) for each in samples]).encode()).hexdigest()


def save_result(result: FlipResult, samples: Sequence[Sample], folder: Path, claim: Claim) -> None:
    """If the result has changed, the old report is removed with the old result."""
    plain = {"format_version": FORMAT_VERSION} | to_plain(_without_folders(result, samples))
    path, document = folder / RESULT_FILE, json.dumps(plain).encode()
    if not (path.exists() and path.read_bytes() == document):
        with claim.replacing(stale=report_files(folder)) as stage:
            write_atomically(stage / RESULT_FILE, document)


def _without_folders(result: FlipResult, samples: Sequence[Sample]) -> FlipResult:
    """A stored result is passed on, so its paths start at the folder that the samples have in common."""
    skipped = result.data.skipped
    paths = [*skipped, *(sample.path for sample in samples)]
    root = os.path.commonprefix(paths).rpartition(os.sep)[0] + os.sep  # noqa: RUF071 (drives may differ)
    relative = {path.removeprefix(root): reason.replace(f" {root}", " ") for path, reason in skipped.items()}
    return replace(result, data=replace(result.data, skipped=relative))
