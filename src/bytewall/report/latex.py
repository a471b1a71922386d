"""A table as LaTeX that needs no package, and in which users' text stays text."""

from bytewall.report.page import Cell, Table, cell_text
from bytewall.results import Rate
from bytewall.text import printable

_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {char: rf"\text{word}{{}}" for char, word in _WORDS.items()}
    | {char: rf"\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[*"}  # which would be options of the line break before them
)


def as_latex(table: Table) -> bytes:
    rows = (" & ".join(map(_cell, row)) + r" \\" for row in (table.header, *table.rows))
    lines = [
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\hline",
        next(rows),
        r"\hline",
        *rows,
        r"\hline",
    ]
    caption = rf"\caption{{{_cell(table.title)}}}"
    return "\n".join(
        [r"\begin{table}", r"\centering", caption, *lines, r"\end{tabular}", r"\end{table}", ""]
    ).encode()


def _cell(cell: Cell) -> str:
    """pdfLaTeX stops at a character that it has no glyph for, so all but ASCII is shown as an escape."""
    text = printable(cell_text(cell)).encode("ascii", "backslashreplace").decode().translate(_ESCAPES)
    if isinstance(cell, float):
        return text.replace("-", "--" if isinstance(cell, Rate) else "$-$")
    return text
