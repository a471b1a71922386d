"""Several models on the files that none of them has seen, each beside the first."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Any

import numpy as np

from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.loading import Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.model_file import load, model_hash
from bytewall.errors import BytewallError
from bytewall.evaluation.detection import file_scores, measure_detection
from bytewall.evaluation.naming import model_name, short_names
from bytewall.evaluation.paired import Change, auc_change, rate_change
from bytewall.evaluation.results import Detecting, FileScore
from bytewall.storage import StrPath

Model = StrPath | Detector


@dataclass(frozen=True, kw_only=True)
class Compared(Detecting):
    """The changes are from the first model."""

    model: str
    tpr_change: Change
    fpr_change: Change
    auc_change: Change
    file_scores: list[FileScore] = field(repr=False)


@dataclass(frozen=True)
class Comparison:
    """`worse` and the lists of paths set the last model beside the first."""

    files: int
    models: list[Compared]
    worse: bool
    worse_because: list[str]
    newly_missed: list[str]
    newly_flagged: list[str]  # benign files
    newly_detected: list[str]
    newly_cleared: list[str]  # benign files
    left_out_as_seen: int
    data: list[str]
    skipped: list[Problem]
    stand_in: bool = False


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    data: Sources,
    *,
    strict: bool = False,
    allow_fpr: float = 0,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Comparison:
    """The last model is `worse` if its TPR is lower than the first's, or its FPR higher, by more than chance.

    With `strict`, one file that it newly misses or flags makes it so. An FPR of up to `allow_fpr` is never
    held against it. A mapping names the models.
    """
    if isinstance(models, str | os.PathLike | Detector) or len(models) < 2:
        raise BytewallError("name at least two models to compare; `evaluate` measures one")
    if not 0 <= allow_fpr < 1:
        raise BytewallError(f"allow_fpr is a fraction below 1 (0.001 is 0.1%), not {allow_fpr}")
    named = dict(models) if isinstance(models, Mapping) else dict(zip(_names(models), models, strict=True))
    detectors = [load(model, device=device) for model in named.values()]
    corpus = load_corpus(data, options=read_options)
    scores, left_out = _scores_on_new_files(detectors, corpus.samples)
    readable = scores[0].samples
    flags = [each.scores >= detector.threshold for each, detector in zip(scores, detectors, strict=True)]
    malicious = scores[0].malicious

    def beside_first(name: str, detector: Detector, scored: Scored, flagged: np.ndarray) -> Compared:
        identity: dict[str, Any] = {"model": name, "model_sha256": model_hash(named[name])}
        return Compared(
            **vars(measure_detection(detector, scored)) | identity,
            tpr_change=rate_change(flags[0][malicious], flagged[malicious]),
            fpr_change=rate_change(flags[0][~malicious], flagged[~malicious]),
            auc_change=auc_change(scores[0].scores, scored.scores, malicious),
            file_scores=list(file_scores(scored, dict.fromkeys(readable, TEST), detector.threshold)),
        )

    def paths(chosen: np.ndarray) -> list[str]:
        return sorted(each.path for each in compress(scores[0].samples, chosen))

    compared = list(map(beside_first, named, detectors, scores, flags))
    gained, lost = flags[-1] & ~flags[0], flags[0] & ~flags[-1]
    missed, flagged = paths(lost & malicious), paths(gained & ~malicious)
    reasons = list(_why_worse(compared[-1], len(missed), len(flagged), strict, allow_fpr))
    return Comparison(
        files=len(readable),
        models=compared,
        worse=bool(reasons),
        worse_because=reasons,
        newly_missed=missed,
        newly_flagged=flagged,
        newly_detected=paths(gained & malicious),
        newly_cleared=paths(lost & ~malicious),
        left_out_as_seen=left_out,
        data=short_names(data),
        skipped=list(dict.fromkeys(chain(corpus.skipped, *(each.skipped for each in scores)))),
        stand_in=any(detector.training.get("stand_in") for detector in detectors),
    )


def _scores_on_new_files(detectors: list[Detector], samples: list[Sample]) -> tuple[list[Scored], int]:
    """Each model's scores on the same files, and how many files some model has seen."""
    new = samples
    for detector in detectors:
        new = detector.unseen(new, among=samples)
    scores = [detector.score_samples(new) for detector in detectors]
    if not (readable := set.intersection(*(set(each.samples) for each in scores))):
        raise BytewallError(
            "no file here is new to all the models: each was trained or calibrated on, itself or as a "
            "near-copy"
        )
    return [each.only(readable) for each in scores], len(samples) - len(new)


def _names(models: Sequence[Model]) -> list[str]:
    names = list(map(model_name, models))
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({place})" for place, name in enumerate(names, 1)]


def _why_worse(last: Compared, missed: int, flagged: int, strict: bool, allow_fpr: float) -> Iterator[str]:
    if last.tpr_change.high < 0:
        yield "it detects fewer malicious files"
    elif strict and missed:
        yield "it misses files that the first detects"
    if last.fpr <= allow_fpr:
        return
    if last.fpr_change.low > 0:
        yield "it flags more benign files"
    elif strict and flagged:
        yield "it flags benign files that the first does not"
