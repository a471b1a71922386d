"""`bytewall import` and `bytewall export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bytewall.cli.app import command
from bytewall.cli.options import Device, Json, ModelOut, ModelPath, Overwrite
from bytewall.cli.output import print_json, print_line
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions


@command("import")
@with_read_options
def import_command(
    checkpoint: Annotated[
        Path, Argument(metavar="CHECKPOINT", help="A PyTorch file of MalConv weights.", show_default=False)
    ],
    *,
    out: ModelOut,
    threshold: Annotated[float | None, Option(help="As a logit.  [default: 0, a probability of 0.5]")] = None,
    calibrate_on: Annotated[
        list[Path] | None, Option(metavar="DATA", help="Set the threshold from the benign files here.")
    ] = None,
    max_bytes: Annotated[
        int | None, Option(metavar="N", min=1, help="Where files are cut off.  [default: as in its project]")
    ] = None,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Convert a MalConv from secml-malware, maltorch, MalConv2 or RS-Del."""
    from bytewall.networks.importing import import_checkpoint

    result = import_checkpoint(
        checkpoint,
        out,
        threshold=threshold,
        calibrate_on=calibrate_on,
        max_bytes=max_bytes,
        device=device,
        overwrite=overwrite,
        read_options=read_options,
    )
    if json:
        print_json(result)
        return
    reach = f"the first {result.cut_off:,} bytes of a file" if result.cut_off else "whole files"
    basis = "not calibrated (see --calibrate-on)"
    if result.calibrated_fpr:
        basis = f"for an FPR of {result.calibrated_fpr:.2%} on {result.calibration_files:,} benign files"
    print_line(f"Wrote {result.model} ({result.layout}: {result.channels} filters of {result.width} bytes)")
    print_line(f"  reads      {reach}")
    print_line(f"  threshold  {result.threshold:.3f}, {basis}")


@command("export")
def export_command(
    model: ModelPath,
    *,
    out: Annotated[Path, Option(metavar="FILE", help="FILE.yar or FILE.onnx: the suffix decides.")],
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write a model as YARA rules or as ONNX, with its threshold inside."""
    from bytewall.detectors.exporting import export

    result = export(model, out, overwrite=overwrite)
    if json:
        print_json(result)
        return
    if result.format == "yara":
        print_line(f"Wrote {result.path}: a file is malicious if any of its rules matches")
        return
    print_line(f"Wrote {result.path} ({result.architecture}, opset {result.opset})")
    print_line(f"  input    {', '.join(result.inputs)}: a file's bytes, as uint8 of any length")
    print_line(f"  outputs  {', '.join(result.outputs)}")
