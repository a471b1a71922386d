"""`bytewall demo`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import Device, Json, Overwrite, Seed
from bytewall.cli.output import print_json, print_line
from bytewall.cli.pages import print_page
from bytewall.progress import log


@command("demo")
def demo_command(
    *,
    out: Annotated[
        Path, Option(metavar="DIR", help="For the models and the report. A second run goes into DIR/run-2.")
    ] = Path("bytewall-demo"),
    seed: Seed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Train and attack three detectors on harmless files. Start here."""
    log.info("The demo takes a few minutes. It uses harmless files from Python packages, and no malware.")
    from bytewall.report.demo import demo_page
    from bytewall.report.writing import write_report
    from bytewall.standin.demo import demo

    result = demo(out, seed=seed, device=device, overwrite=overwrite)
    if json:
        print_json(result)
        write_report(result, result.folder, overwrite)
        return
    print_line()
    print_page(demo_page(result))
    print_line()
    print_line(f"Report: {write_report(result, result.folder, overwrite)}")
    print_line("The models lie beside it. Any command takes this label file as DATA:")
    print_line(f"  {shlex.quote(str(result.data))}")
    print_line()
    print_line("On your own samples, in samples/benign/ and samples/malicious/:")
    print_line("  bytewall train samples --out model.safetensors")
    print_line("  bytewall evaluate model.safetensors samples --out report")
