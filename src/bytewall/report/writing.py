"""A result as a folder: one self-contained HTML page, with its figures as PDF and its tables as CSV."""

import base64
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from bytewall.errors import BytewallError
from bytewall.report.page import STAND_IN, Page, cell_text
from bytewall.report.spreadsheet import as_csv
from bytewall.storage import StrPath, claim_output, write_atomically
from bytewall.text import printable

if TYPE_CHECKING:
    from bytewall.report.drawing import Drawing

REPORT_NAME = "report.html"
ROWS_SHOWN = 200  # of a table in the page; its CSV file has them all

# By name, so that a report on labels does not wait for torch.
_PAGES = {
    "Evaluation": "robustness.evaluation_page",
    "Explanation": "explanation.explanation_page",
    "DemoResult": "demo.demo_page",
    "SearchResult": "search.search_page",
    "FlipResult": "flips.flip_page",
    "AuditResult": "audit.audit_page",
}


def page_of(result: object) -> Page:
    if type(result).__name__ not in _PAGES:
        raise BytewallError(
            f"there is no report for a {type(result).__name__}; "
            "pass the result of demo, evaluate, explain, search, flip or audit"
        )
    module, function = _PAGES[type(result).__name__].split(".")
    return getattr(import_module(f"bytewall.report.{module}"), function)(result)


def claim_report(folder: StrPath, *, overwrite: bool) -> Path:
    """Check, before the work starts, that a report may go into `folder`."""
    return claim_output(Path(folder, REPORT_NAME), overwrite=overwrite)


def write_report(result: object, folder: StrPath, overwrite: bool = False) -> Path:
    """Write `report.html`, `figures/` and `tables/` into `folder`, and return the page's path."""
    from bytewall.report.drawing import draw

    page = page_of(result)
    path = claim_report(folder, overwrite=overwrite)
    drawings = [draw(chart, stand_in=page.stand_in) for chart in page.charts]
    files = {Path(folder, "figures", f"{each.chart.name}.pdf"): each.pdf for each in drawings}
    for table in *page.tables, *page.details, *page.csv_only:
        if table.rows:
            files[Path(folder, "tables", f"{table.name}.csv")] = as_csv(table)
    files[path] = _as_html(page, drawings).encode()
    for target in files:
        claim_output(target, overwrite=overwrite)
    for target, content in files.items():
        write_atomically(target, content)
    return path


def _as_html(page: Page, drawings: list["Drawing"]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bytewall.report", "."),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell_text, "base64": lambda content: base64.b64encode(content).decode()}
    template = environment.get_template("page.html")
    return template.render(page=page, drawings=drawings, stand_in=STAND_IN, rows_shown=ROWS_SHOWN)
