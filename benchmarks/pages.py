"""Each benchmark writes its own tables into the manual, between two comments that name them."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = "README.md", "docs/results.md", "docs/speed.md", "docs/labels.md"


def _place(name):
    return re.compile(f"(<!-- {re.escape(name)} -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def published(name):
    """The rows that the manual has now."""
    table = _place(name).search("".join((ROOT / page).read_text("utf-8") for page in PAGES))[2]
    (_, *columns), _, *rows = (line[2:-2].split(" | ") for line in table.strip().splitlines())
    return {title: dict(zip(columns, cells, strict=True)) for title, *cells in rows}


def publish(name, rows):
    """Print a table, given as {row's title: {column: text}}. With PUBLISH=1, put it in its pages too."""
    columns = list(
        dict.fromkeys(column for row in rows.values() for column, text in row.items() if text != "")
    )
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[title, *(str(row.get(column, "")) for column in columns)] for title, row in rows.items()]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(f"\n{name}\n{table}", flush=True)
    if os.environ.get("PUBLISH"):
        place = _place(name)
        for page in (ROOT / each for each in PAGES):
            page.write_text(
                place.sub(lambda found: f"{found[1]}\n{table}\n{found[3]}", page.read_text("utf-8")), "utf-8"
            )
