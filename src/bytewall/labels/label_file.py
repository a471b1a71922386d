"""The corrected label file, which every command reads back."""

import csv
import io
import os
from collections.abc import Sequence
from datetime import UTC, datetime

from bytewall.corpus.loading import Sources
from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.storage import StrPath, claim_output, write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@")


def claim_label_file(path: StrPath, sources: Sources, *, overwrite: bool) -> None:
    if not os.fspath(path).lower().endswith(".csv"):
        raise BytewallError(f"{path}: the corrected label file is CSV, so its name must end in .csv")
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise BytewallError(f"{path}: is being audited, and is never changed; choose another name")
    claim_output(path, overwrite=overwrite)


def write_label_file(path: StrPath, samples: Sequence[Sample], labels: Sequence[str]) -> None:
    """Absolute paths and `labels`; dates and splits too, if the samples came with them."""
    columns = {"path": [sample.path for sample in samples], "label": list(labels)}
    if any(dates := [_date_of(sample) for sample in samples]):
        columns["date"] = dates
    if any(splits := [sample.split or "" for sample in samples]):
        columns["split"] = splits
    rows = sorted(zip(*columns.values(), strict=True))
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *([_as_text(cell) for cell in row] for row in rows)])
    try:
        write_atomically(path, text.getvalue().encode())
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 40) : error.end]
        raise BytewallError(
            f"{path}: a sample's name is not UTF-8, so it cannot be listed: {near!r}"
        ) from error


def _date_of(sample: Sample) -> str:
    return "" if sample.date is None else datetime.fromtimestamp(sample.date, UTC).isoformat()


def _as_text(cell: str) -> str:
    """After a space, a spreadsheet sees text and not a formula. Bytewall reads cells without their spaces."""
    return f" {cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
