"""`bytewall inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bytewall.cli.app import command
from bytewall.cli.options import Json, Seed
from bytewall.cli.output import print_json, print_line, print_table
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions
from bytewall.text import counted

if TYPE_CHECKING:
    from bytewall.corpus.inspection import Inspection
    from bytewall.review.inspection import ModelInspection

_KINDS = {
    "missing": "missing",
    "unlabelled": "unlabelled",
    "conflict": "conflicting labels",
    "not-pe": "not PE",
    "unreadable": "unreadable",
}


@command("inspect")
@with_read_options
def inspect_command(
    data: Annotated[
        list[Path],
        Argument(
            metavar="DATA...|MODEL",
            help="Class folders, archives or label files; or a model.",
            show_default=False,
        ),
    ],
    *,
    families: Annotated[
        bool, Option("--families", help="Read labels as families; admit opcode lists.")
    ] = False,
    seed: Seed = 0,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Check a corpus (classes, splits, duplicates, bad files, shortcuts), or list a model's rules."""
    from bytewall.review.inspection import ModelInspection, inspect

    result = inspect(data, families=families, seed=seed, read_options=read_options)
    if json:
        print_json(result)
    elif isinstance(result, ModelInspection):
        _print_model(result)
    else:
        _print_corpus(result)


def _print_model(result: "ModelInspection") -> None:
    from bytewall.report.page import cell_text
    from bytewall.report.rule_list import rules_table

    kind = result.architecture
    if result.rules is not None:
        table = rules_table("rules", "Rules (--json has all their strings)", result.rules)
        print_table(table.header, (list(map(cell_text, row)) for row in table.rows), table.title)
        kind = counted(len(result.rules), "rule")
    promise = "not measured" if result.calibrated_fpr is None else f"{result.calibrated_fpr:.2%}"
    until = f", with malicious ones up to {result.trained_until}" if result.trained_until else ""
    print_line(f"{result.model} ({kind})")
    print_line(f"  threshold  {result.threshold:.3f}; its FPR is {promise}")
    print_line(f"  has seen   {counted(result.files_seen, 'file')}{until}")
    print_line(f"  SHA-256    {result.model_sha256}")


def _print_corpus(result: "Inspection") -> None:
    _print_classes(result)
    _print_left_out(result)
    if result.near_copy_groups:
        largest = result.near_copy_groups[0]
        print_line(
            f"Near-copies: {result.near_copies:,}, of {len(result.near_copy_groups):,} other files. "
            f"The largest group has {len(largest):,}, such as {largest[0]}"
        )
    _print_shortcuts(result)
    if result.resolvable_fpr:
        print_line(
            f"Lowest false-positive rate that this data resolves: {result.resolvable_fpr_of_rules:.3%} for "
            f"rules, {result.resolvable_fpr:.3%} for a network"
        )
    for warning in result.warnings:
        print_line(f"Warning: {warning}")


def _print_classes(result: "Inspection") -> None:
    from rich.filesize import decimal

    rows = []
    for label, each in result.classes.items():
        sizes = each.smallest_bytes, each.median_bytes, each.largest_bytes, each.total_bytes
        rows.append([label, each.samples, each.train, each.validation, each.test, *map(decimal, sizes)])
    header = ["class", "samples", "train", "validation", "test", "smallest", "median", "largest", "total"]
    print_table(header, rows, f"{result.samples} distinct samples, split by {result.split_by}")


def _print_left_out(result: "Inspection") -> None:
    rows: list[list[object]] = []
    if result.copies:
        kept, copies = next(iter(result.copies.items()))
        rows.append(["duplicates", result.duplicates, f"{copies[0]}: a copy of {kept}"])
    for kind, name in _KINDS.items():
        if example := next((problem for problem in result.skipped if problem.kind == kind), None):
            rows.append([name, result.skipped_counts[kind], example])
    if result.rows_without_file:
        rows.append(["hashes with no file", result.rows_without_file, ""])
    if rows:
        print_table(["cause", "files", "example"], rows, "Left out (--json lists every file)")
    else:
        print_line("Nothing is left out.")


def _print_shortcuts(result: "Inspection") -> None:
    rows = [
        [each.field, f"{each.balanced_accuracy:.3f}", "masked in Bytewall's detectors" if each.masked else ""]
        for each in result.shortcuts
    ]
    if rows:
        print_table(["field", "balanced accuracy", ""], rows, "Header fields that alone predict the label")
