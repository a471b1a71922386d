"""`bytewall scan`."""

from collections import Counter
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from bytewall.cli.app import command, report_failure
from bytewall.cli.exits import ERROR_EXIT, FOUND_EXIT
from bytewall.cli.options import Device, Json, ModelPath
from bytewall.cli.output import print_flat_json, print_line
from bytewall.cli.reading import with_scan_options
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.progress import log

if TYPE_CHECKING:
    from bytewall.scanning.verdicts import Verdict


@command("scan")
@with_scan_options
def scan_command(
    model: ModelPath,
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH...", help="Files, folders, archives, or - for stdin.", show_default=False),
    ] = None,
    *,
    file_list: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Also scan the paths in this file (or -), one to a line, as they arrive."
        ),
    ] = None,
    certify: Annotated[
        bool, Option("--certify", help="Give each detection's certified radius (rules and certified models).")
    ] = False,
    allow: Annotated[
        Path | None, Option(metavar="FILE", help="Raise no alert for the SHA-256 or rule name on each line.")
    ] = None,
    block_suspicious: Annotated[
        bool, Option("--block-suspicious", help="Exit with 1 for suspicious files too.")
    ] = False,
    device: Device = None,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Score files. Exits with 1 if any is malicious, else 2 on any error, else 0."""
    if not (paths or file_list):
        raise BytewallError("name the files or folders to scan, or give - or --file-list")
    from bytewall.scanning.arrivals import listed_paths
    from bytewall.scanning.scanner import Scanner

    named = chain(paths or [], listed_paths(file_list)) if file_list else paths or []
    scanner = Scanner(
        model,
        certify=certify,
        allow=allow,
        block_suspicious=block_suspicious,
        device=device,
        read_options=read_options,
        warm_up=False,
    )
    counts: Counter[str] = Counter()
    blocked = False
    try:
        for verdict in scanner.scan(named):
            counts[verdict.verdict] += 1
            blocked |= scanner.blocks(verdict)
            if json:
                print_flat_json(verdict)
            else:
                print_line(f"{verdict.path}: {verdict.verdict} ({_grounds(verdict, certify)})")
    except Exception as error:
        if not blocked:
            raise
        report_failure(error)
    if not counts:
        raise BytewallError("found no file to scan")
    suspicious = f"suspicious: {counts['suspicious']}, " if counts["suspicious"] else ""
    log.info(
        "malicious: %d, %sbenign: %d, errors: %d",
        counts["malicious"],
        suspicious,
        counts["benign"],
        counts["error"],
    )
    raise Exit(FOUND_EXIT if blocked else ERROR_EXIT if counts["error"] else 0)


def _grounds(verdict: "Verdict", certify: bool) -> str:
    if verdict.verdict == "error":
        return str(verdict.error)
    if verdict.allowed:
        return "on the allow-list"
    grounds = f"score {verdict.score:.3f}, threshold {verdict.threshold:.3f}"
    if verdict.rule:
        family = f" of family {verdict.family}" if verdict.family else ""
        grounds = f"rule {verdict.rule}{family}; {grounds}"
    if verdict.verdict == "suspicious":
        grounds = f"trait score {verdict.trait_score:.3f}; {grounds}"
    if verdict.certified_radius is not None:
        grounds += (
            f"; certified radius {verdict.certified_radius:.1%} or {verdict.certified_edits} small edits"
        )
    elif certify and verdict.verdict == "malicious":
        grounds += "; no certificate"
    if verdict.certified_flips is not None:
        grounds += f"; survives {verdict.certified_flips} flipped training labels"
    if verdict.bytes_read < (verdict.size or 0):
        grounds += f"; the model read only the first {verdict.bytes_read:,} of {verdict.size:,} bytes"
    return grounds
