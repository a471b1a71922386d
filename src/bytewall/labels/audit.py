"""`audit`: the labels most likely to be wrong, and what they should be."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bytewall.corpus.labels.vocabulary import TEST, VALIDATION, identity_of
from bytewall.corpus.loading import Corpus, Sources
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.labels.dataset import MIN_FAMILY_SIZE, Dataset
from bytewall.labels.defences import Auditor
from bytewall.labels.features import Matrix
from bytewall.labels.inference import Beliefs
from bytewall.labels.label_file import claim_label_file, write_label_file
from bytewall.labels.results import AuditResult, Suspect
from bytewall.labels.samples import SampleSet, read_samples
from bytewall.progress import log
from bytewall.storage import StrPath

_LEAST_SKILL = 0.02
_LEAST_LEAD = 0.15  # of a family's own label over its commonest wrong one


def audit(
    data: Sources | Matrix,
    out: StrPath | None = None,
    *,
    labels: Any = None,
    min_family_size: int = MIN_FAMILY_SIZE,
    seed: int = 0,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
) -> AuditResult:
    """Audit labelled files, or a feature matrix with its `labels`. Neither is changed.

    `out` names a corrected label file to write. Held-out samples, and those that could not be audited, keep
    their labels in it.
    """
    if out is not None and labels is not None:
        raise BytewallError("a feature matrix has no paths for a label file; use the result's labels")
    with claim_label_file(out, [data, read_options], overwrite=overwrite) as claim:
        found = read_samples(data, labels, read_options, images=False, pairs=True, classes_first=True)
        if found.corpus:
            claim.protect_corpus(found.corpus)
        result = _audit(found, labels, min_family_size, seed)
        if out is not None and found.corpus:
            _write_corrections(out, found.corpus, result.suspects)
    return result


def _write_corrections(out: StrPath, corpus: Corpus, suspects: list[Suspect]) -> None:
    changes = {(each.path, identity_of(each.label)): each.suggested for each in suspects if not each.held_out}
    write_label_file(out, corpus, changes)
    if count := sum(each.held_out for each in suspects):
        log.warning("%d suspects are in your validation or test set, and keep their labels in %s", count, out)


def _audit(found: SampleSet, labels: Any, min_family_size: int, seed: int) -> AuditResult:
    # Every copy stays: each has a label of its own, which may be the wrong one.
    dataset = Dataset.select(found, keep_duplicates=True, min_family_size=min_family_size)
    families = dataset.families
    with threadpool_limits(1):  # sums, and so borderline verdicts, would vary with the number of cores
        beliefs = Auditor(dataset.features, dataset.rows, seed).infer(dataset.labels, len(families))
    suggested = beliefs.corrected(dataset.labels)

    corrected = np.array([sample.label for sample in found.samples] if labels is None else labels)
    spellings = corrected[dataset.members[np.unique(dataset.labels, return_index=True)[1]]]
    # A score must not be measured against labels that a model chose. This holds for copies too.
    held_out = {sample.digest for sample in found.samples if sample.split in (VALIDATION, TEST)}
    kept = np.array([found.samples[member].digest in held_out for member in dataset.members])
    corrected[dataset.members[~kept]] = spellings[suggested[~kept]]
    suspects = [
        Suspect(
            path=found.samples[dataset.members[number]].path,
            label=families[dataset.labels[number]],
            suggested=families[suggested[number]],
            confidence=float(beliefs.probabilities[number, suggested[number]]),
            held_out=bool(kept[number]),
        )
        for number in np.flatnonzero(suggested != dataset.labels)
    ]
    return AuditResult(
        data=dataset.summary,
        suspects=sorted(suspects, key=lambda suspect: (-suspect.confidence, suspect.path)),
        noise_rate=float(1 - beliefs.probabilities[np.arange(len(suggested)), dataset.labels].mean()),
        noise=beliefs.noise.tolist(),
        flags=_reasons_for_doubt(beliefs, families),
        paths=[sample.path for sample in found.samples],
        labels=corrected,
    )


def _reasons_for_doubt(beliefs: Beliefs, families: list[str]) -> list[str]:
    flags = []
    if beliefs.skill < _LEAST_SKILL:
        flags.append("the features barely predict the labels: most may be wrong, or the families look alike")
    own = np.diag(beliefs.noise)
    leads = own - (beliefs.noise - np.diag(own)).max(axis=1)
    if contested := [family for family, lead in zip(families, leads, strict=True) if lead < _LEAST_LEAD]:
        flags.append(
            f"another label is nearly as common as their own in {', '.join(contested)}, "
            "so suggestions for them may be the wrong way round"
        )
    return flags
