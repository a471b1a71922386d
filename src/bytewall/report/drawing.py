"""A chart as SVG for the page and as PDF for papers."""

import io
import warnings
from dataclasses import dataclass

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from bytewall.report.axes import HALF_WIDTH
from bytewall.report.page import Chart

_COLOURS = "0072b2 e69f00 009e73 d55e00 7b3294 56b4e9 444444 cc79a7 999933 999999"
_STYLE = {
    "text.parse_math": False,  # a family may be called `$x$`
    "font.size": 9.5,
    "axes.prop_cycle": cycler(color=[f"#{colour}" for colour in _COLOURS.split()]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10.5,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",  # browsers have glyphs for every script
}


@dataclass(frozen=True)
class Drawing:
    chart: Chart
    svg: bytes
    pdf: bytes
    wide: bool


def draw(chart: Chart, *, stand_in: bool) -> Drawing:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(layout="constrained")
        chart.draw(figure)
        if stand_in:
            figure.supxlabel("Stand-in task on harmless files", x=0.99, ha="right", size=7.5, color="#777777")
        svg, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg")
        figure.set_layout_engine("none")  # the layout takes as long as the drawing
        figure.savefig(pdf, format="pdf")
    return Drawing(chart, svg.getvalue(), pdf.getvalue(), figure.get_figwidth() > HALF_WIDTH)
