"""`bytewall explain`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bytewall.cli.app import command
from bytewall.cli.options import Device, Json, ModelPath, Overwrite, ReportFolder, given
from bytewall.cli.output import print_json, print_line
from bytewall.cli.pages import print_page, reporting
from bytewall.cli.reading import with_file_options
from bytewall.corpus.options import ReadOptions

if TYPE_CHECKING:
    from bytewall.explain.verdict import Explanation

_MAP_COLUMNS = 64
_SHADES = " .:+*#"


@command("explain")
@with_file_options
def explain_command(
    model: ModelPath,
    file: Annotated[str, Argument(metavar="FILE", help="One PE file, or - for stdin.", show_default=False)],
    *,
    top: Annotated[
        int | None, Option(metavar="N", min=1, help="Blocks and words to list.  [default: 10]")
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="For networks: steps of integrated gradients.  [default: 64; 16 for AvastNet]",
        ),
    ] = None,
    out: ReportFolder = None,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Show which strings, words, sections and offsets drove a file's verdict."""
    from bytewall.explain.verdict import explain
    from bytewall.report.explanation import explanation_page

    with reporting(out, overwrite, model, file) as save_report:
        result = explain(model, file, device=device, read_options=read_options, **given(top=top, steps=steps))
        if json:
            print_json(result)
        else:
            _print_map(result)
            print_page(explanation_page(result))
        save_report(result)


def _print_map(result: "Explanation") -> None:
    import numpy as np

    columns = np.array_split(result.map, min(_MAP_COLUMNS, len(result.map)))
    shares = np.array([column.sum() for column in columns])
    scale = (len(_SHADES) - 1) / (np.abs(shares).max() or 1)
    print_line(f"Along the file, from 0x0 to {result.bytes_read:#x} (weak to strong:{_SHADES})")
    for name, sign in ("malicious", 1), ("benign", -1):
        levels = np.rint(scale * (sign * shares).clip(min=0)).astype(int)
        print_line(f"{name:>9} |{''.join(_SHADES[level] for level in levels)}|")
    print_line()
