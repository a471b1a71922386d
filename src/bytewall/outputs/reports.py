"""Which files of a folder belong to the report in it. The page lists them, so all others are the user's."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bytewall.outputs.claims import Claim, claim_folder
from bytewall.storage import StrPath, writing_to

REPORT_NAME = "report.html"

_LISTING = re.compile(r'<meta name="bytewall-files" content="([^"]*)">')
_OWN_NAME = re.compile(r"figures/[\w-]+\.pdf|tables/[\w-]+\.(?:csv|tex)")
# Pages of version 0.1 have no listing. These are all the files that it could write.
_BRAND = '<p class="brand">BYTEWALL</p>'
_UNLISTED_FIGURES = """certified-curve confidence defences figure-1-baseline figure-2-classic
    figure-3-boosting figure-4-deep figure-5-all map noise own-models predicted-against-measured
    robustness-trade-offs roc success-by-budget targeted-recall"""
_UNLISTED_TABLES = """accuracy attacks blocks by-size certified families family-recall fits flags map models
    noise predictors robustness rounds sections skipped standings success summary suspects"""


@contextmanager
def claim_report(
    folder: StrPath | None, *, overwrite: bool, inputs: Sequence[object] = ()
) -> Iterator[Claim]:
    with claim_folder(folder, [REPORT_NAME], overwrite=overwrite, inputs=inputs) as claim:
        if folder is not None:
            claim.check([Path(folder, name) for name in report_files(folder)])
        yield claim


def report_files(folder: StrPath) -> list[str]:
    path = Path(folder, REPORT_NAME)
    if not path.is_file():
        return []
    with writing_to(path):
        page = path.read_text("utf-8", "replace")
        if listing := _LISTING.search(page):
            return [REPORT_NAME, *filter(_OWN_NAME.fullmatch, listing[1].split())]
        return [REPORT_NAME, *(_unlisted_files(path.parent) if _BRAND in page else ())]


def _unlisted_files(folder: Path) -> Iterator[str]:
    for pattern, names, opening in (
        ("figures/{}.pdf", _UNLISTED_FIGURES, b"%PDF"),
        ("tables/{}.csv", _UNLISTED_TABLES, b'"'),
    ):
        for name in map(pattern.format, names.split()):
            if (folder / name).is_file() and (folder / name).read_bytes().startswith(opening):
                yield name
