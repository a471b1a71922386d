"""The page of the demo: three detectors on many families, then flipped labels."""

from collections.abc import Callable, Iterator

from bytewall.evaluation.results import Evaluation
from bytewall.proofs.threat import BLOCKS
from bytewall.report import flips, robustness
from bytewall.report.evaluation import evaluation_charts, size_table, summary_table
from bytewall.report.flip_charts import defence_chart
from bytewall.report.page import Cell, Page, Table, listed, percent
from bytewall.report.robustness_charts import Evaluations, family_name
from bytewall.standin.demo import DemoResult

_BUDGET = "0.05"
_INTRODUCTIONS = {
    "rules": "Bytewall's default, a set of rules,",
    "plain": "A plain MalConv network",
    "GreedyBlock": "A MalConv hardened with GreedyBlock",
}


def demo_page(result: DemoResult) -> Page:
    evaluations = result.evaluations
    full = robustness.attack_table, size_table, robustness.certified_table
    return Page(
        title="Three detectors under attack",
        answer=[
            f"The task: among {sum(result.files.values())} PE files from Python packages, "
            f"{result.malicious_families} packages play malware families, and their releases the variants. "
            f"{result.files['test']} files are held out. The attacker may rewrite "
            f"{float(_BUDGET):.0%} of a file in {BLOCKS} blocks, and append anything.",
            *(" ".join(_sentences(name, evaluation)) for name, evaluation in evaluations.items()),
            f"Under flipped training labels, with packages as families, {flips.verdict(result.flips)}",
        ],
        cautions=_cautions(evaluations),
        tables=[_robustness(evaluations), _success(evaluations), flips.accuracy_table(result.flips)],
        charts=[*evaluation_charts(evaluations), defence_chart(result.flips)],
        details=[
            _stacked(evaluations, _flags),
            _stacked(evaluations, _rates),
            *(_stacked(evaluations, table) for table in full),
        ],
        notes=[*robustness.NOTES, flips.AREA_NOTE],
        stand_in=True,
    )


def _sentences(name: str, result: Evaluation) -> Iterator[str]:
    yield (
        f"{_INTRODUCTIONS[name]} detects {percent(result.tpr)} of the malicious files, and flags "
        f"{percent(result.fpr)} of the benign ones."
    )
    if (bracket := result.bracket.get(_BUDGET)) and bracket.measured.total:
        proved = f"at least {percent(bracket.proved)} (proved) and " if result.certified else ""
        yield f"Under attack, {proved}at most {percent(bracket.measured)} (measured) stay detected."


def _cautions(evaluations: Evaluations) -> list[str]:
    flags = list(dict.fromkeys(flag.name for result in evaluations.values() for flag in result.flags))
    return [f"The attacks' self-checks raised {listed(flags)}. The report explains each."] if flags else []


def _success(evaluations: Evaluations) -> Table:
    cells: dict[str, dict[str, list[str]]] = {}
    for name, result in evaluations.items():
        for attack in result.attacks.values():
            if not attack.edits:
                by_detector = cells.setdefault(family_name(attack), {})
                by_detector.setdefault(name, []).append(_short(attack.success_rate))
    rows: list[list[Cell]] = [[title, *map(" ".join, row.values())] for title, row in cells.items()]
    title = "Attack success at budgets of 1, 3 and 5% (lower is better)"
    return Table("success", title, ["attack", *evaluations], rows)


def _robustness(evaluations: Evaluations) -> Table:
    def row(result: Evaluation) -> Iterator[Cell]:
        bracket = result.bracket[_BUDGET]
        rates = result.tpr, result.fpr, bracket.proved, bracket.measured, result.worst_case_tpr
        yield from map(_short, rates)
        yield round(result.train_seconds or 0)

    rows = [[name, *row(result)] for name, result in evaluations.items()]
    header = ["detector", "TPR", "FPR", "proved", "measured", "all attacks", "training, s"]
    title = (
        f"Malicious files detected: unattacked, with {float(_BUDGET):.0%} rewritten, and after all attacks"
    )
    return Table("robustness", title, header, rows)


def _short(rate: float) -> str:
    return f"{rate:.2f}".replace("nan", "n/a")


def _rates(result: Evaluation) -> Table:
    table = summary_table(result)
    return Table(table.name, "Detection and robustness (counts; 95% intervals)", table.header, table.rows)


def _flags(result: Evaluation) -> Table:
    rows = [[flag.name, robustness.flag_text(flag)] for flag in result.flags]
    return Table("flags", "Flags from the self-checks", ["flag", "meaning"], rows)


def _stacked(evaluations: Evaluations, table_of: Callable[[Evaluation], Table]) -> Table:
    tables = {name: table_of(result) for name, result in evaluations.items()}
    first = next(iter(tables.values()))
    rows = [[name, *row] for name, table in tables.items() for row in table.rows]
    return Table(first.name, first.title, ["detector", *first.header], rows)
