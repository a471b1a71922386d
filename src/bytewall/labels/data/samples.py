"""Labelled samples and their features, from files or from the user's own matrix."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, class_named, flag_named
from bytewall.corpus.loading import Corpus, Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.errors import BytewallError
from bytewall.labels.data.features import GivenFeatures, Matrix, OpcodeFeatures, OpcodeSummary
from bytewall.labels.data.opcodes import read_opcodes
from bytewall.progress import log, track

_PROBLEMS_SHOWN = 5
_NO_LABEL = {"None", "nan", "<NA>", "NaT"}


@dataclass(frozen=True, eq=False)
class SampleSet:
    """Every labelled sample. Copies share a row of `features`, and rows are ordered by their content."""

    samples: list[Sample]
    rows: np.ndarray  # for each sample; -1 if it has no features
    features: OpcodeFeatures | GivenFeatures | None  # None for PE files, unless mnemonics were asked for
    digests: list[bytes]  # for each row
    skipped: dict[str, str] = field(default_factory=dict)
    corpus: Corpus | None = None  # None for a matrix

    @property
    def are_programs(self) -> bool:
        return _are_programs(self.samples)

    def by_class(self) -> "SampleSet":
        """The same samples, labelled benign or malicious. A label that names a family becomes `family`."""
        samples = [
            replace(
                each,
                label=MALICIOUS if each.malicious else BENIGN,
                family=each.family if class_named(each.label) else each.label,
            )
            for each in self.samples
        ]
        return replace(self, samples=samples)

    def named_by_flags(self) -> "SampleSet | None":
        """The same samples, labelled as their label file spells the classes (0 and 1, say), if it does."""
        listed = self.corpus.listed if self.corpus else []
        flags = {(each.sample.path, each.sample.label): each.row.meaning.flag for each in listed}
        if all(flag_named(flag) is None for flag in flags.values()):
            return None
        samples = [
            replace(each, label=flags.get((each.path, each.label)) or each.label) for each in self.samples
        ]
        return replace(self, samples=samples)


def read_samples(
    data: Sources | Matrix,
    labels: Any,
    options: ReadOptions | None,
    *,
    images: bool = False,
    disassemble: bool = True,
    pairs: bool = False,
    classes_first: bool = False,
) -> SampleSet:
    """Opcode lists are always read, and PE files only to `disassemble`, or to compare them with lists.

    `images` are for the image models. `pairs` of mnemonics are for the audit, unless all are PE files.
    """
    parts = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(part, str | os.PathLike) for part in parts) != (labels is None):
        raise BytewallError("give either paths, or a feature matrix together with labels=")
    if labels is not None:
        return _from_matrix(data, labels)
    corpus = load_corpus(
        data,
        families=True,
        classes_first=classes_first,
        accept_opcodes=True,
        keep_duplicates=True,
        options=options,
    )
    are_programs = _are_programs(corpus.samples)
    if disassemble or not are_programs:
        return _from_mnemonics(corpus, images, pairs and not are_programs)
    digests, rows = _number([bytes.fromhex(sample.digest) for sample in corpus.samples])
    skipped = {problem.path: problem.reason for problem in corpus.skipped}
    return SampleSet(corpus.samples, rows, None, digests, skipped, corpus)


def _are_programs(samples: list[Sample]) -> bool:
    return all(sample.sketch for sample in samples)  # which opcode lists and a matrix's rows lack


def _from_mnemonics(corpus: Corpus, images: bool, pairs: bool, one_spelling: bool = False) -> SampleSet:
    kinds: set[bool] = set()
    summaries: dict[bytes, OpcodeSummary] = {}
    digest_of: dict[str, bytes] = {}
    failures: dict[str, str] = {}
    for sample in track({each.digest: each for each in corpus.samples}.values(), "Reading mnemonics"):
        try:
            opcodes = read_opcodes(content := sample.read())
        except BytewallError as error:
            failures[sample.digest] = Problem.from_error(sample.path, error).reason
            continue
        kinds.add(content.startswith(b"MZ"))
        if one_spelling:
            opcodes = opcodes.as_disassembled()
        elif len(kinds) > 1:
            # Otherwise `jz` against `je` would tell lists from PE files, and not one family from another.
            return _from_mnemonics(corpus, images, pairs, one_spelling=True)
        digest_of[sample.digest] = digest = opcodes.digest()
        summaries[digest] = OpcodeSummary.of(opcodes, images=images, pairs=pairs)
    unusable = [
        Problem(each.path, failures[each.digest]) for each in corpus.samples if each.digest in failures
    ]
    if not summaries:
        raise BytewallError(f"no sample has mnemonics; for one, {unusable[0]}")
    warn_of(unusable)
    digests, rows = _number([digest_of.get(sample.digest) for sample in corpus.samples])
    features = OpcodeFeatures([summaries[digest] for digest in digests])
    skipped = {problem.path: problem.reason for problem in corpus.skipped + unusable}
    return SampleSet(corpus.samples, rows, features, digests, skipped, corpus)


def warn_of(problems: list[Problem]) -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("skipped %s", problem)
    if len(problems) > _PROBLEMS_SHOWN:
        log.warning("skipped %d more like these", len(problems) - _PROBLEMS_SHOWN)


def _from_matrix(data: Matrix, labels: Any) -> SampleSet:
    from sklearn.utils import check_array

    try:
        matrix = check_array(data, accept_sparse="csr", dtype=(np.float64, np.float32), input_name="features")
    except (ValueError, TypeError) as error:
        raise BytewallError(f"the feature matrix is unusable: {str(error).splitlines()[0]}") from error
    labels = np.asarray(labels, object)
    if labels.shape != matrix.shape[:1]:
        raise BytewallError(
            f"expected {matrix.shape[0]} labels, one a row, but their shape is {labels.shape}"
        )
    if missing := [
        row for row, each in enumerate(labels) if not isinstance(each, str) and str(each) in _NO_LABEL
    ]:
        raise BytewallError(f"row {missing[0]} has no label")
    if sparse.issparse(matrix):
        matrix = sparse.csr_matrix(matrix).sorted_indices()
        matrix.eliminate_zeros()
        spans = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
        contents = (matrix.indices[span].tobytes() + matrix.data[span].tobytes() for span in spans)
    else:
        contents = (row.tobytes() for row in matrix)
    digests, rows = _number([hashlib.sha256(content).digest() for content in contents])
    samples = [Sample(str(number), 0, "", str(label)) for number, label in enumerate(labels)]
    return SampleSet(samples, rows, GivenFeatures(matrix[np.unique(rows, return_index=True)[1]]), digests)


def _number(digests: Sequence[bytes | None]) -> tuple[list[bytes], np.ndarray]:
    """The distinct digests in order, and each one's place among them."""
    distinct = sorted(set(filter(None, digests)))
    row_of: dict[bytes | None, int] = {digest: row for row, digest in enumerate(distinct)}
    return distinct, np.array([row_of.get(digest, -1) for digest in digests])
