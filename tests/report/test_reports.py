import base64
import csv
import os
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from bytewall import BytewallError, write_report
from bytewall.cli.pages import print_page
from bytewall.report.latex import as_latex
from bytewall.report.page import Table, percent
from bytewall.report.writing import ROWS_SHOWN, page_of
from bytewall.results import Rate
from tests.report import results

# A formula, markup, a template, mathtext that does not parse, a terminal escape and an undecodable byte.
HOSTILE = os.fsdecode('=$\\x{$<b>家"><script>1</script>{{7*7}};@A1\x1b[2J\n'.encode() + b"\xff")
SHOWN = '=$\\x{$<b>家"><script>1</script>{{7*7}};@A1\\x1b[2J\\n\\udcff'


class Document(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def figure_texts(self):
        pictures = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")) for link in self.links]
        return ["".join(ElementTree.fromstring(picture).itertext()) for picture in pictures]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def drawn(result, name):
    figure = Figure()
    next(chart for chart in page_of(result).charts if chart.name == name).draw(figure)
    return figure


@pytest.mark.parametrize(
    "kind", ["evaluation", "comparison", "explanation", "targeted_flips", "audit", "search"]
)
def test_users_text_stays_text(tmp_path, capsys, kind):
    result = getattr(results, kind)(HOSTILE)
    document = Document(write_report(result, tmp_path))
    assert SHOWN in document.text and not document.tags & {"script", "b", "link"}
    assert document.links and all(link.startswith("data:") for link in document.links)
    assert any(SHOWN[:12] in text for text in document.figure_texts()) == (
        kind not in ("evaluation", "search")
    )
    assert all(path.read_bytes().startswith(b"%PDF") for path in tmp_path.glob("figures/*"))

    cells = [cell for path in tmp_path.glob("tables/*.csv") for row in rows_of(path) for cell in row]
    assert f"'{SHOWN}" in cells
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells if isinstance(cell, str))
    print_page(page_of(result))
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and SHOWN in printed


def test_an_evaluation_opens_with_its_answer(tmp_path):
    text = Document(write_report(results.evaluation(), tmp_path)).text
    phrases = [
        "detects 80% of the malicious test files (8 of 10, 95% interval 49% to 94%) and flags 25%",
        "Proved: 30% of all malicious test files",
        "In the worst case, 12% of the attacked files stay detected (1 of 8",
        "These attacks apply to none of the attacked files: IPR (relaxed).",
        "robustness is 75% (6 of 8",
        "The strongest attack, pool-aware at 5%, succeeds on 75%",
        "It stalled: relaxed ipr (8 files). [zero-gradients]",
        "Figures",
    ]
    places = [text.index(phrase) for phrase in phrases]
    assert places == sorted(places) and "stand-in" not in text.partition("BYTEWALL")[2]
    header, *rows = rows_of(tmp_path / "tables" / "attacks.csv")
    assert header[1:4] == ["files evaded", "files evaded count", "files evaded total"]
    assert rows[1][:6] == [
        "Kreuk at 5%",
        0.25,
        2,
        8,
        pytest.approx(0.0715, abs=1e-4),
        pytest.approx(0.5907, abs=1e-4),
    ]
    assert rows[3][:7] == ["IPR (relaxed)", "", "", "", "", "", 8]


def test_the_charts_draw_the_results_numbers():
    (axes,) = drawn(results.evaluation(), "roc").axes
    curve, threshold = (line.get_xydata().tolist() for line in axes.lines)
    assert axes.get_xscale() == "log" and threshold == [[0.25, 0.8]]
    assert [0.125, 0.7] in curve and [0.25, 0.9] in curve and [0.5, 1.0] in curve
    proved = dict(drawn(results.evaluation(), "certified-curve").axes[0].lines[0].get_xydata())
    assert [proved[radius] for radius in (0, 0.01, 0.015, 0.05, 0.1)] == [0.5, 0.4, 0.3, 0.3, 0.1]
    fit = drawn(results.search(), "predicted-against-measured").axes[0]
    assert fit.lines[-1].get_xydata().tolist() == [[0.6, 0.5]]


def test_flips_have_the_papers_five_figures_with_spread_and_the_collapse_line():
    result = results.flips(groups={"svm": "classic", "gbm": "boosting", "mlp": "deep"})
    page = page_of(result)
    assert [chart.name[:8] for chart in page.charts] == [f"figure-{number}" for number in range(1, 6)]
    assert page.answer[0].startswith("svm holds up best") and "of that up to 40%" in page.answer[0]
    for axes in drawn(result, "figure-5-all").axes:
        *curves, collapse = axes.lines
        assert len(curves) == len(axes.collections) == 3
        assert curves[0].get_ydata() == pytest.approx([0.91, 0.91, 0.11])
        assert axes.collections[0].get_paths()[0].get_extents().intervaly == pytest.approx([0.1, 0.92])
        assert (collapse.get_label(), collapse.get_xdata()[0]) == ("(K-1)/K = 50%", 0.5)


def test_every_stand_in_figure_says_so(tmp_path):
    document = Document(write_report(replace(results.evaluation(), stand_in=True), tmp_path))
    assert "the task is a stand-in" in document.text
    assert ["Stand-in task" in text for text in document.figure_texts()] == [True] * 3


def test_a_long_table_is_cut_in_the_page_and_whole_in_its_file(tmp_path):
    text = Document(write_report(results.audit(suspects=ROWS_SHOWN + 50), tmp_path)).text
    assert f"The first {ROWS_SHOWN} of {ROWS_SHOWN + 50} rows" in text and f"a{ROWS_SHOWN}" not in text
    assert len(rows_of(tmp_path / "tables" / "suspects.csv")) == ROWS_SHOWN + 51


def test_nothing_is_written_if_any_file_is_in_the_way(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "map.csv").write_text("mine")
    with pytest.raises(BytewallError, match=r"map\.csv: already exists"):
        write_report(results.explanation(), tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]
    with pytest.raises(BytewallError, match="no report for a list"):
        write_report([], tmp_path)


def test_a_rare_event_is_not_rounded_away():
    assert list(map(percent, [0, 0.0004, 0.004, 0.5, 0.9996, 1])) == [
        "0%",
        "0.04%",
        "0.4%",
        "50%",
        "99.96%",
        "100%",
    ]


@pytest.mark.parametrize("kind", ["evaluation", "comparison", "explanation", "flips", "audit", "search"])
def test_no_legend_covers_a_curve(kind):
    for chart in page_of(getattr(results, kind)()).charts:
        chart.draw(figure := Figure(layout="constrained"))
        figure.draw_without_rendering()
        for legend in [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]:
            assert not any(legend.get_window_extent().overlaps(axes.bbox) for axes in figure.axes), chart.name


@pytest.mark.parametrize(("found", "cautioned"), [(7, True), (8, False)])
def test_a_low_tpr_is_a_reason_for_caution(found, cautioned):
    cautions = page_of(replace(results.evaluation(), tpr=Rate(found, 10))).cautions
    assert cautions[0].startswith("It misses 30% of the malicious test files") == cautioned


def test_the_decay_chart_parts_the_months_at_the_end_of_training():
    above = drawn(results.comparison(), "by-month").axes[0]
    earlier, later, end = (line.get_xydata().tolist() for line in above.lines[:3])
    assert (earlier, later) == ([[-0.4, 1], [0.4, 1]], [[0.6, 0.5], [2.4, 0.5]]) and end[0][0] == 0.5
    assert [[round(month), rate] for month, rate in above.collections[0].get_offsets().tolist()] == [
        [0, 1],
        [1, 0.75],
        [2, 0.25],
    ]


def test_latex_holds_users_text_as_text():
    rows = [["[a]_b & 5% \\input{x} ~^$# 家", Rate(1, 4)], ["*", -0.5]]
    lines = as_latex(Table("name", "a_b", ["family", "TPR"], rows)).decode("ascii").splitlines()
    assert lines[2] == r"\caption{a\_b}" and lines[7:9] == [
        r"{[}a]\_b \& 5\% \textbackslash{}input\{x\} \textasciitilde{}\textasciicircum{}\$\# "
        r"\textbackslash{}u5bb6 & 0.250 (1/4; 0.046--0.699) \\",
        r"{*} & $-$0.500 \\",
    ]
