"""A report's page in the terminal, and its files on disk."""

import shutil
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bytewall.cli.output import print_line, print_table
from bytewall.progress import log
from bytewall.text import printable

if TYPE_CHECKING:
    from bytewall.report.page import Page

_WIDEST = 100


def _print_paragraph(text: str, lead: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    wrapper = textwrap.TextWrapper(
        width, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(printable(text)), flush=True)


def print_page(page: "Page") -> None:
    """The answer comes last, where the eye lands."""
    from bytewall.report.page import STAND_IN, cell_text

    for table in page.tables:
        if table.rows:
            rows = [list(map(cell_text, row)) for row in table.rows[: table.preview]]
            part = f" ({len(rows)} of {len(table.rows):,}; a report has all)"
            print_table(table.header, rows, table.title + (part if len(rows) < len(table.rows) else ""))
    for caution in page.cautions:
        _print_paragraph(caution, "Caution: ")
    if page.cautions:
        print_line()
    for sentence in page.answer:
        _print_paragraph(sentence)
    if page.stand_in:
        _print_paragraph(STAND_IN)


@contextmanager
def reporting(folder: Path | None, overwrite: bool, *inputs: object) -> Iterator[Callable[[object], None]]:
    """Hold the report's folder, if there is one, and give the function that saves a result there."""
    from bytewall.outputs.reports import claim_report
    from bytewall.report.writing import write_claimed

    def save(result: object) -> None:
        if folder:
            log.info("report: %s", write_claimed(result, claim))

    with claim_report(folder, overwrite=overwrite, inputs=inputs) as claim:
        yield save
