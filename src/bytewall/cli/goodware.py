"""`bytewall goodware`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bytewall.cli.app import command
from bytewall.cli.options import Json, Overwrite
from bytewall.cli.output import print_json, print_line
from bytewall.cli.reading import with_file_options
from bytewall.corpus.options import ReadOptions

if TYPE_CHECKING:
    from bytewall.rules.goodware.building import GoodwareSet


@command("goodware")
@with_file_options
def goodware_command(
    sources: Annotated[
        list[Path],
        Argument(
            metavar="SOURCE...", help="Files, folders or archives of clean software.", show_default=False
        ),
    ],
    *,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the set.", show_default=False)],
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Hash your own clean software, so that no rule is made of its strings."""
    from bytewall.rules.goodware.building import goodware

    result = goodware(sources, out, overwrite=overwrite, read_options=read_options)
    (print_json if json else _print_set)(result)


def _print_set(result: "GoodwareSet") -> None:
    from rich.filesize import decimal

    print_line(f"Wrote {result.path}")
    size = decimal(result.bytes_read)
    print_line(f"  hashed     {result.strings:,} strings of {result.files:,} programs ({size})")
    if result.forgotten:
        print_line("  full       it keeps the commonest strings; make several sets to keep them all")
    if result.not_pe:
        print_line(f"  passed     over {result.not_pe:,} files that are not PE files")
    if result.skipped:
        print_line(f"  skipped    {len(result.skipped):,} files that could not be read (--json lists them)")
    print_line("`bytewall train --goodware FILE` uses it beside the bundled set.")
