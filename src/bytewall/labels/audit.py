"""`audit`: the labels most likely to be wrong, and what they should be."""

from typing import Any

import numpy as np
from scipy import sparse

from bytewall.corpus.labels.vocabulary import TEST, VALIDATION, identity_of
from bytewall.corpus.loading import Corpus, Sources
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.labels.auditing.auditors import auditor_for
from bytewall.labels.auditing.corrected_file import claim_label_file, write_label_file
from bytewall.labels.data.dataset import MIN_FAMILY_SIZE, Dataset
from bytewall.labels.data.features import Matrix
from bytewall.labels.data.samples import SampleSet, read_samples
from bytewall.labels.results import AuditResult, Neighbour, Suspect
from bytewall.progress import log
from bytewall.rules.judging.judge import Judgement
from bytewall.storage import StrPath
from bytewall.text import first_few

MIN_CONFIDENCE = 0.7
_LEAST_SKILL = 0.02  # the share of the labels that content must explain
_LEAST_LEAD = 0.15  # of a family's own label over its commonest wrong one
_LEAST_CONTESTED = 10  # samples; in a smaller family, one or two flips look like a contest
_FAMILIES_NAMED, _NEIGHBOURS_SHOWN = 10, 5


def audit(
    data: Sources | Matrix,
    out: StrPath | None = None,
    *,
    labels: Any = None,
    min_confidence: float = MIN_CONFIDENCE,
    min_family_size: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
) -> AuditResult:
    """Audit labelled files, or a feature matrix with its `labels`. Neither is changed.

    `out` names a corrected label file to write. A label is corrected only if the suggestion has
    `min_confidence`, and never that of a held-out sample. By default, no family of PE files is too small.
    """
    if not 0 <= min_confidence <= 1:
        raise BytewallError(f"--min-confidence is a fraction from 0 to 1, not {min_confidence}")
    if out is not None and labels is not None:
        raise BytewallError("a feature matrix has no paths for a label file; use the result's labels")
    with claim_label_file(out, [data, read_options], overwrite=overwrite) as claim:
        found = read_samples(data, labels, read_options, disassemble=False, pairs=True, classes_first=True)
        if found.corpus:
            claim.protect_corpus(found.corpus)
        if min_family_size is None:
            min_family_size = 1 if found.are_programs else MIN_FAMILY_SIZE
        # Every copy stays: each has a label of its own, which may be the wrong one.
        dataset = Dataset.select(found, keep_duplicates=True, min_family_size=min_family_size)
        result = _audit(found, dataset, labels, min_confidence, seed)
        if out is not None and found.corpus:
            _write_corrections(out, found.corpus, result.suspects)
    return result


def _write_corrections(out: StrPath, corpus: Corpus, suspects: list[Suspect]) -> None:
    changes = {(each.path, identity_of(each.label)): each.suggested for each in suspects if each.corrected}
    write_label_file(out, corpus, changes)
    if count := sum(each.held_out for each in suspects):
        log.warning("%d suspects are in your validation or test set, and keep their labels in %s", count, out)


def _audit(found: SampleSet, dataset: Dataset, labels: Any, min_confidence: float, seed: int) -> AuditResult:
    judged = auditor_for(dataset, np.arange(len(dataset.samples)), seed)(dataset.labels)
    # A score must not be measured against labels that a model chose. This holds for copies too.
    held_out = {sample.digest for sample in found.samples if sample.split in (VALIDATION, TEST)}
    suspects = _suspects(dataset, judged, held_out, min_confidence)

    # The user's labels keep their type, so a correction is a copy of a label that some sample has.
    corrected = np.array([sample.label for sample in found.samples] if labels is None else labels)
    as_given = dict(
        zip((sample.label for sample in dataset.samples), corrected[dataset.members], strict=True)
    )
    for number, suspect in suspects.items():
        if suspect.corrected:
            corrected[dataset.members[number]] = as_given[suspect.suggested]
    noise = _noise(judged, len(dataset.families))
    return AuditResult(
        data=dataset.summary,
        suspects=sorted(suspects.values(), key=lambda suspect: (-suspect.confidence, suspect.path)),
        noise_rate=float(judged.wrong.mean()),
        noise=_as_lists(noise),
        flags=_reasons_for_doubt(judged.skill, noise, dataset.summary.families),
        paths=[sample.path for sample in found.samples],
        labels=corrected,
    )


def _suspects(
    dataset: Dataset, judged: Judgement, held_out: set[str], min_confidence: float
) -> dict[int, Suspect]:
    """Keyed by index in the dataset. `held_out` holds the digests of validation and test samples."""
    samples, families = dataset.samples, dataset.families
    suggested, confidences = judged.suggestions()
    suspects = {}
    for number in np.flatnonzero(suggested != dataset.labels).tolist():
        shown = np.s_[number, :_NEIGHBOURS_SHOWN]
        sample, confidence = samples[number], float(confidences[number])
        suspects[number] = Suspect(
            path=sample.path,
            label=sample.label,
            suggested=families[suggested[number]],
            confidence=confidence,
            held_out=sample.digest in held_out,
            corrected=bool(confidence >= min_confidence) and sample.digest not in held_out,
            neighbours=[
                Neighbour(samples[other].path, samples[other].label, min(1.0, float(similarity)))
                for other, similarity in zip(
                    judged.neighbours[shown], judged.similarities[shown], strict=True
                )
                if similarity
            ],
        )
    return suspects


def _noise(judged: Judgement, families: int) -> sparse.csr_array:
    """For each true family, the shares of its samples under each label."""
    samples, slots = np.nonzero(judged.candidates >= 0)
    cells = judged.candidates[samples, slots], judged.candidates[samples, 0]
    tally = sparse.csr_array((judged.beliefs[samples, slots], cells), (families, families))
    tally += 1e-9 * sparse.eye_array(families)
    return sparse.csr_array(tally / tally.sum(axis=1)[:, None])


def _as_lists(matrix: sparse.csr_array) -> list[list[float]]:
    """All zeros share one float object. With `tolist`, thousands of families would take gigabytes."""
    rows, cells = [[0.0] * matrix.shape[1] for _ in range(matrix.shape[0])], matrix.tocoo()
    for row, column, value in zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True):
        rows[row][column] = value
    return rows


def _reasons_for_doubt(skill: float, noise: sparse.csr_array, sizes: dict[str, int]) -> list[str]:
    flags = []
    if skill < _LEAST_SKILL:
        flags.append("the features barely predict the labels: most may be wrong, or the families look alike")
    own = noise.diagonal()
    leads = own - (noise - sparse.diags_array(own)).max(axis=1).toarray().ravel()
    if contested := [
        family
        for (family, size), lead in zip(sizes.items(), leads, strict=True)
        if lead < _LEAST_LEAD and size >= _LEAST_CONTESTED
    ]:
        flags.append(
            f"another label is nearly as common as their own in {first_few(contested, _FAMILIES_NAMED)}, "
            "so suggestions for them may be the wrong way round"
        )
    return flags
