"""`bytewall calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from bytewall.cli.app import command
from bytewall.cli.options import Device, Fpr, Json, ModelOut, ModelPath, Overwrite
from bytewall.cli.output import print_json, print_line, print_names
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions
from bytewall.text import counted

if TYPE_CHECKING:
    from bytewall.training.calibrating import Calibrated


@command("calibrate")
@with_read_options
def calibrate_command(
    model: ModelPath,
    data: Annotated[
        list[Path],
        Argument(metavar="DATA...", help="Clean files, or labelled data that has some.", show_default=False),
    ],
    *,
    out: ModelOut,
    fpr: Fpr = None,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Copy a model, with a new threshold from your own clean files."""
    from bytewall.training.calibrating import calibrate

    result = calibrate(
        model, data, out, fpr=fpr, device=device, overwrite=overwrite, read_options=read_options
    )
    (print_json if json else _print_calibrated)(result)


def _print_calibrated(result: "Calibrated") -> None:
    print_line(f"Wrote {result.model}")
    earlier = result.pooled_files - result.calibration_files
    print_line(
        f"  threshold  {result.threshold:.3f} (was {result.earlier_threshold:.3f}), for an FPR of "
        f"{result.calibrated_fpr:.2%} by {counted(result.calibration_files, 'benign file')}"
        + (f" and {earlier:,} earlier ones" if earlier > 0 else "")
    )
    for name, before, after in (
        ("benign", result.before.fpr, result.after.fpr),
        ("malicious", result.before.tpr, result.after.tpr),
    ):
        if after.total:
            print_line(f"  {name:10} {after.count:,} of {after.total:,} flagged (was {before.count:,})")
    if result.left_out_as_trained:
        print_line(
            f"  left out   {result.left_out_as_trained:,} files that it has trained on, or near-copies"
        )
    print_names("highest", "benign files, which you should check are clean", result.threshold_set_by)
    if not result.after.tpr.total:
        print_line("`bytewall evaluate` shows what it detects at this threshold.")
