"""Several models, each beside the first: their rates on new files, and every verdict that changed."""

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
from bytewall.detectors.rates import share
from bytewall.errors import BytewallError
from bytewall.evaluation.detection import file_scores, measure_detection, splits_of
from bytewall.evaluation.naming import model_name, short_names
from bytewall.evaluation.paired import Change, auc_change, rate_change
from bytewall.evaluation.results import Detecting, FileScore
from bytewall.review.rule_changes import RuleChanges, rule_changes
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
    seen_scores: list[FileScore] = field(default_factory=list, repr=False)  # of the `changed_seen`


@dataclass(frozen=True)
class Comparison:
    """`worse` and the lists of paths set the last model beside the first.

    Rates are on the `files` that are new to every model. The lists cover all files; `changed_seen` are those
    in them that some model was trained or calibrated on, itself or as a near-copy.
    """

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
    changed_seen: list[str] = field(default_factory=list)
    rules: RuleChanges | None = None  # if the first and the last are made of rules


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    data: Sources | None = None,
    *,
    strict: bool = False,
    allow_fpr: float = 0,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Comparison | RuleChanges:
    """The last model is `worse` if its TPR is lower than the first's, or its FPR higher, by more than chance.

    With `strict`, one file that it newly misses or flags makes it so, whether a model has seen it or not.
    An FPR of up to `allow_fpr` is never held against it. A mapping names the models.
    Without `data`, the result is only how the rules of two models differ.
    """
    if isinstance(models, str | os.PathLike | Detector) or len(models) < 2:
        raise BytewallError("name at least two models to compare; `evaluate` measures one")
    if not 0 <= allow_fpr < 1:
        raise BytewallError(f"allow_fpr is a fraction below 1 (0.001 is 0.1%), not {allow_fpr}")
    named = dict(models) if isinstance(models, Mapping) else dict(zip(_names(models), models, strict=True))
    detectors = [load(model, device=device) for model in named.values()]
    rules = rule_changes(detectors[0], detectors[-1])
    if data is None:
        if strict or allow_fpr:
            raise BytewallError("--strict and --allow-fpr judge verdicts; name the files with --data")
        if rules is None or len(detectors) > 2:
            raise BytewallError(
                "only two models of rules can be compared without files; name some with --data"
            )
        return rules
    corpus = load_corpus(data, options=read_options)
    whole = _scores_on_same_files(detectors, corpus.samples)
    new = whole[0].samples
    for detector in detectors:
        new = detector.unseen(new, among=corpus.samples)
    samples, malicious = whole[0].samples, whole[0].malicious
    new_set = set(new)
    is_new = np.array([each in new_set for each in samples], bool)
    flags = [each.scores >= detector.threshold for each, detector in zip(whole, detectors, strict=True)]
    gained, lost = flags[-1] & ~flags[0], flags[0] & ~flags[-1]
    changed_seen = list(compress(samples, (gained | lost) & ~is_new))

    def beside_first(name: str, detector: Detector, scored: Scored, flagged: np.ndarray) -> Compared:
        identity: dict[str, Any] = {"model": name, "model_sha256": model_hash(named[name])}
        on_new, parts = scored.only(new), splits_of(detector, changed_seen)
        return Compared(
            **vars(measure_detection(detector, on_new)) | identity,
            tpr_change=rate_change(flags[0][is_new & malicious], flagged[is_new & malicious]),
            fpr_change=rate_change(flags[0][is_new & ~malicious], flagged[is_new & ~malicious]),
            auc_change=auc_change(whole[0].scores[is_new], on_new.scores, on_new.malicious),
            file_scores=list(file_scores(on_new, dict.fromkeys(new, TEST), detector.threshold)),
            seen_scores=list(file_scores(scored.only(changed_seen), parts, detector.threshold)),
        )

    def paths(chosen: np.ndarray) -> list[str]:
        return sorted(each.path for each in compress(samples, chosen))

    reasons = [
        f"it {fault}{where}"
        for part, where in ((is_new, ""), (~is_new, ", among those that a model has seen"))
        for fault in _faults(flags[0][part], flags[-1][part], malicious[part], strict, allow_fpr)
    ]
    return Comparison(
        files=len(new),
        models=list(map(beside_first, named, detectors, whole, flags)),
        worse=bool(reasons),
        worse_because=reasons,
        newly_missed=paths(lost & malicious),
        newly_flagged=paths(gained & ~malicious),
        newly_detected=paths(gained & malicious),
        newly_cleared=paths(lost & ~malicious),
        changed_seen=sorted(each.path for each in changed_seen),
        rules=rules,
        left_out_as_seen=len(samples) - len(new),
        data=short_names(data),
        skipped=list(dict.fromkeys(chain(corpus.skipped, *(each.skipped for each in whole)))),
        stand_in=any(detector.training.get("stand_in") for detector in detectors),
    )


def _scores_on_same_files(detectors: list[Detector], samples: list[Sample]) -> list[Scored]:
    scores = [detector.score_samples(samples) for detector in detectors]
    if not (readable := set.intersection(*(set(each.samples) for each in scores))):
        raise BytewallError("none of the files could be read")
    return [each.only(readable) for each in scores]


def _names(models: Sequence[Model]) -> list[str]:
    names = list(map(model_name, models))
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({place})" for place, name in enumerate(names, 1)]


def _faults(
    first: np.ndarray, last: np.ndarray, malicious: np.ndarray, strict: bool, allow_fpr: float
) -> Iterator[str]:
    """How the last model is worse, from which files it flags and which the first does."""
    if rate_change(first[malicious], last[malicious]).high < 0:
        yield "detects fewer malicious files"
    elif strict and (first & ~last & malicious).any():
        yield "misses files that the first detects"
    if share(last[~malicious]) <= allow_fpr:
        return
    if rate_change(first[~malicious], last[~malicious]).low > 0:
        yield "flags more benign files"
    elif strict and (last & ~first & ~malicious).any():
        yield "flags benign files that the first does not"
