"""A result as a folder: one self-contained HTML page, its figures as PDF, its tables as CSV and LaTeX."""

import base64
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from bytewall.errors import BytewallError
from bytewall.outputs.claims import Claim
from bytewall.outputs.reports import claim_report, report_files
from bytewall.report.latex import as_latex
from bytewall.report.page import STAND_IN, Page, cell_text
from bytewall.report.paths import with_relative_paths
from bytewall.report.spreadsheet import as_csv
from bytewall.storage import StrPath, write_atomically
from bytewall.text import printable

if TYPE_CHECKING:
    from bytewall.report.drawing import Drawing

ROWS_SHOWN = 200  # of a table in the page; its CSV file has them all

# By name, so that a report on labels does not wait for torch.
_PAGES = {
    "Evaluation": "evaluation.evaluation_page",
    "Comparison": "comparison.comparison_page",
    "RuleChanges": "rule_list.rule_changes_page",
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
            "pass the result of demo, evaluate, compare, explain, search, flip or audit"
        )
    module, function = _PAGES[type(result).__name__].split(".")
    return getattr(import_module(f"bytewall.report.{module}"), function)(result)


def write_report(result: object, folder: StrPath, overwrite: bool = False) -> Path:
    """Write `report.html`, `figures/` and `tables/` into `folder`, and return the page's path."""
    with claim_report(folder, overwrite=overwrite) as claim:
        return write_claimed(result, claim)


def write_claimed(result: object, claim: Claim) -> Path:
    from bytewall.report.drawing import draw

    path = claim.targets[0]
    page = with_relative_paths(page_of(result), result, claim.inputs, path.parent)
    drawings = [draw(chart, stand_in=page.stand_in) for chart in page.charts]
    files = {f"figures/{each.chart.name}.pdf": each.pdf for each in drawings}
    for table in *page.tables, *page.details, *page.csv_only:
        if table.rows:
            files[f"tables/{table.name}.csv"] = as_csv(table)
    files |= {
        f"tables/{table.name}.tex": as_latex(table)
        for table in page.tables
        if 0 < len(table.rows) <= ROWS_SHOWN
    }
    files[path.name] = _as_html(page, drawings, list(files)).encode()
    with claim.replacing(stale=report_files(path.parent)) as stage:
        for name, content in files.items():
            write_atomically(stage / name, content)
    return path


def _as_html(page: Page, drawings: list["Drawing"], files: list[str]) -> str:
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
    return template.render(
        page=page, drawings=drawings, files=files, stand_in=STAND_IN, rows_shown=ROWS_SHOWN
    )
