"""The page of an explanation."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bytewall.explain.verdict import Block, Explanation
from bytewall.report.axes import FULL_WIDTH, ROW_HEIGHT
from bytewall.report.page import Cell, Chart, Page, Table, Verbatim
from bytewall.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOTABLE_ERROR = 0.05  # of the score's distance from the baseline
_NAMED_SHARE = 0.025  # of the map's width; a narrower section has no room for its name
_MATCH_HEADER = ["offset", "section", "text", "hex"]
_SHOWN_BYTES = 24
_BASELINES = {"padding": "Padding alone", "benign files": "A typical benign file"}
_WORDS_NOTE = (
    "Each word counts once towards the trait score, by its first eight letters and in either case. "
    "The score is a resemblance, and has no certificate."
)


def explanation_page(result: Explanation) -> Page:
    sections: list[list[Cell]] = [
        [each.name, f"{each.start:#x}", each.stop - each.start, each.attribution] for each in result.sections
    ]
    bins: list[list[Cell]] = [[at * result.bin_bytes, share] for at, share in enumerate(result.map)]
    caption = f"Attribution along the file, summed over {result.bin_bytes:,} bytes at a time."
    return Page(
        title=f"Why this file is scored {result.verdict}",
        answer=[
            _verdict_sentence(result),
            _rule_sentence(result) if result.baseline == "nothing" else _network_sentence(result),
            *_trait_sentences(result),
        ],
        cautions=_cautions(result),
        tables=[
            Table("sections", "By section", ["section", "offset", "bytes", "attribution"], sections),
            _block_table(result),
            _word_table(result),
        ],
        charts=[Chart("map", caption, partial(_draw_map, result))],
        csv_only=[Table("map", "The map's values", ["offset", "attribution"], bins)],
        details=[Table("matches", "Every matched string", _MATCH_HEADER, _match_rows(result.matches))],
        notes=[_method(result), *([_WORDS_NOTE] if result.words else [])],
        stand_in=result.stand_in,
    )


def _verdict_sentence(result: Explanation) -> str:
    by_rules = f"{result.score:.3f} against a threshold of {result.threshold:.3f}"
    if result.verdict == "suspicious":
        return f"{result.path} is scored suspicious. No rule detects it: it scores {by_rules}."
    return f"{result.path} is scored {result.verdict}: {by_rules}."


def _trait_sentences(result: Explanation) -> list[str]:
    if result.trait_score is None or result.trait_threshold is None:
        return []
    score = (
        f"Its trait score, for the words that it shares with several families, is {result.trait_score:.3f}."
    )
    if math.isfinite(result.trait_threshold):
        return [f"{score} From {result.trait_threshold:.3f}, a file that no rule detects is suspicious."]
    return [f"{score} That score did not find new families in training, so it makes no file suspicious."]


def _word_table(result: Explanation) -> Table:
    rows: list[list[Cell]] = [
        [Verbatim(word.text), f"{word.offset:#x}", word.attribution] for word in result.words
    ]
    title = "The words that raise and lower the trait score most"
    return Table("words", title, ["word", "offset", "attribution"], rows)


def _rule_sentence(result: Explanation) -> str:
    if not result.rule:
        return "It holds no string of any rule."
    family = f", of family {result.family}," if result.family else ","
    needed = (
        f"{result.grams_needed} would be enough" if result.grams_needed else "not even all would be enough"
    )
    return (
        f"Its best rule, {result.rule}{family} has {result.grams} strings. The file holds "
        f"{result.grams_held}; {needed}."
    )


def _network_sentence(result: Explanation) -> str:
    sign = 1 if result.verdict == "malicious" else -1
    leader = max(result.sections, key=lambda section: sign * section.attribution)
    return (
        f"{_BASELINES[result.baseline]} scores {result.baseline_score:.3f}. The attributions share out the "
        f"difference (error {result.completeness_error:.3f}); positive ones point to malicious. The part "
        f"that pushes hardest towards {result.verdict} is {leader.name} ({leader.attribution:+.3f})."
    )


def _block_table(result: Explanation) -> Table:
    if result.baseline == "nothing":
        rows = _match_rows(result.blocks, _SHOWN_BYTES)
        return Table("blocks", "The matched strings that count most", _MATCH_HEADER, rows)
    return Table(
        "blocks",
        f"The blocks that push hardest towards {result.verdict}",
        ["offset", "section", "attribution", "text"],
        [[f"{each.start:#x}", each.section, each.attribution, Verbatim(each.text)] for each in result.blocks],
    )


def _match_rows(blocks: list[Block], most_bytes: int | None = None) -> list[list[Cell]]:
    return [
        [
            f"{each.start:#x}",
            each.section,
            Verbatim(each.text[:most_bytes]),
            " ".join(each.hex.split()[:most_bytes]),
        ]
        for each in blocks
    ]


def _method(result: Explanation) -> str:
    if result.baseline == "nothing":
        return "Each string of the rule adds the same to the score. Those that overlap are shown as one."
    return f"Attributions are integrated gradients in {result.steps} steps from {result.baseline}."


def _cautions(result: Explanation) -> list[str]:
    found = []
    if result.bytes_read < result.size:
        found.append(f"The model reads only the first {result.bytes_read:,} of {result.size:,} bytes.")
    explained = abs(result.score - result.baseline_score)
    if result.steps and result.completeness_error > _NOTABLE_ERROR * explained:
        found.append(f"The attributions miss the score by {result.completeness_error:.3f}; raise --steps.")
    return found


def _draw_map(result: Explanation, figure: "Figure") -> None:
    figure.set_size_inches(FULL_WIDTH, ROW_HEIGHT)
    axes = figure.subplots()
    shares = np.array(result.map)
    edges = np.minimum(np.arange(len(shares) + 1) * result.bin_bytes, result.bytes_read)
    axes.stairs(shares.clip(min=0), edges, fill=True, color="C3", label="towards malicious")
    axes.stairs(shares.clip(max=0), edges, fill=True, color="C0", label="towards benign")
    for section in result.sections[1::2]:
        axes.axvspan(section.start, section.stop, color="#f0f0f0", zorder=0)
    named = [each for each in result.sections if each.stop - each.start > _NAMED_SHARE * result.bytes_read]
    top = axes.secondary_xaxis("top")
    top.set_xticks([(each.start + each.stop) / 2 for each in named], [printable(each.name) for each in named])
    top.tick_params(length=0, labelrotation=30)
    axes.set(xlim=(0, result.bytes_read), xlabel="offset", ylabel="attribution")
    ticks = range(0, result.bytes_read, 1 << (result.bytes_read // 8).bit_length())
    axes.set_xticks(ticks, [f"{offset:#x}" for offset in ticks])
    axes.grid(False)
    figure.legend(loc="outside right center")
