"""`bytewall train`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import Data, Device, Fpr, Json, ModelOut, Overwrite, Seed, given
from bytewall.cli.output import print_json, print_line, print_names
from bytewall.cli.reading import with_read_options
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.networks.training.settings import METHODS
from bytewall.networks.training.settings import NetworkSettings as Defaults
from bytewall.progress import log
from bytewall.text import counted

if TYPE_CHECKING:
    from bytewall.training.fit import FamilyRecord
    from bytewall.training.train import Training
    from bytewall.training.updating import Update

_AUTOMATIC = "  [default: chosen for the data and the model]"


@command("train")
@with_read_options
def train_command(
    data: Data,
    *,
    out: ModelOut,
    arch: Annotated[
        str | None,
        Option(metavar="NAME", help="rules, certified, malconv or avastnet.  [default: rules]"),
    ] = None,
    family: Annotated[
        str | None,
        Option(metavar="NAME", help="The family of every malicious file. DATA without labels is all of it."),
    ] = None,
    goodware: Annotated[
        list[str] | None,
        Option(
            metavar="FILE|none",
            help="A set from `bytewall goodware`, which rules avoid beside the bundled one; may be repeated. "
            "none leaves the bundled set out.",
        ),
    ] = None,
    fpr: Fpr = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"For networks: {', '.join(METHODS)}. Without --arch, it means malconv.  "
            "[default: plain for certified, else greedyblock]",
        ),
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help=f"A network's passes over the data.{_AUTOMATIC}")
    ] = None,
    budget: Annotated[
        float | None, Option(help=f"Share of a file that augmentation changes.  [default: {Defaults.budget}]")
    ] = None,
    dense_dropout: Annotated[float | None, Option(help=f"Dropout in the dense layers.{_AUTOMATIC}")] = None,
    input_dropout: Annotated[
        float | None, Option(help=f"Share of the bytes dropped.  [default: {Defaults.input_dropout}]")
    ] = None,
    augmented_files: Annotated[
        int | None, Option(metavar="N", help=f"Files of a batch that GreedyBlock rewrites.{_AUTOMATIC}")
    ] = None,
    bound_budget: Annotated[
        float | None,
        Option(
            help=f"Rewritten share that a certified model trains for.  [default: {Defaults.bound_budget}]"
        ),
    ] = None,
    attacks: Annotated[
        str | None,
        Option(metavar="A,B", help=f"For --method adversarial.  [default: {','.join(Defaults.attacks)}]"),
    ] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help=f"Files in a step.{_AUTOMATIC}")] = None,
    learning_rate: Annotated[float | None, Option(help=f"Adam's step size.{_AUTOMATIC}")] = None,
    tolerate_flips: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Add rules that up to N flipped training labels cannot remove; `scan --certify` says how "
            "many each detection survives.",
        ),
    ] = None,
    start_from: Annotated[
        Path | None, Option(metavar="MODEL", help="Update or fine-tune this model, with its settings.")
    ] = None,
    false_positives: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="Clean files that an update must stop flagging; may be repeated.  "
            "[default: every benign file of DATA that the model flags]",
        ),
    ] = None,
    hold_out: Annotated[
        float | None,
        Option(metavar="SHARE", help="Share of the new files that an update is tested on.  [default: 0.1]"),
    ] = None,
    scores: Annotated[
        Path | None, Option(metavar="FILE", help="Also write every file's score and split, as CSV.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Learn rules on this Dask scheduler's workers.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
    json: Json = False,
    read_options: ReadOptions,
) -> None:
    """Train a detector and set its threshold. Run it again to resume."""
    from bytewall.report.scores import claim_scores, write_claimed_scores
    from bytewall.training.train import is_leading_process, train

    speaks = is_leading_process()  # under torchrun, every process runs this command
    if not speaks:
        log.setLevel(logging.ERROR)
    options = given(
        arch=arch,
        family=family,
        goodware=goodware,
        fpr=fpr,
        scheduler=scheduler,
        method=method,
        epochs=epochs,
        budget=budget,
        dense_dropout=dense_dropout,
        input_dropout=input_dropout,
        augmented_files=augmented_files,
        bound_budget=bound_budget,
        attacks=attacks,
        batch_size=batch_size,
        learning_rate=learning_rate,
        tolerate_flips=tolerate_flips,
        start_from=start_from,
        false_positives=false_positives,
        hold_out=hold_out,
    )
    inputs = [data, start_from, false_positives, goodware, read_options]
    with claim_scores(scores if speaks else None, overwrite=overwrite, inputs=inputs) as claim:
        result = train(
            data, out, seed=seed, device=device, overwrite=overwrite, read_options=read_options, **options
        )
        if speaks:
            (print_json if json else _print_training)(result)
        if claim.targets:
            log.info("scores: %s", write_claimed_scores(result, claim))
    if result.unusable:
        raise BytewallError(f"{result.model} is unusable: {result.unusable}")


def _print_training(result: "Training") -> None:
    from rich.filesize import decimal

    settings, files = result.settings, result.files
    method = f", {settings.method}" if result.history else ""
    epochs = f", epochs: {len(result.history)} (kept: {result.epoch_kept})" if result.history else ""
    print_line(f"{'Unusable:' if result.unusable else 'Wrote'} {result.model} ({settings.arch}{method})")
    print_line(
        f"  trained    on {counted(files['train'], 'file')}{epochs}, "
        f"{decimal(result.train_bytes)} read in {result.train_seconds:,.0f} s"
    )
    basis = f"by {result.calibration_files:,} benign files" + ("" if result.threshold_set_by else " so far")
    promise = "" if result.calibrated_fpr is None else f", for an FPR of {result.calibrated_fpr:.2%} {basis}"
    print_line(f"  threshold  {result.threshold:.3f}{promise}")
    update = result.update
    for name, rate, before in (
        ("TPR", result.tpr, update and update.before.tpr),
        ("FPR", result.fpr, update and update.before.fpr),
    ):
        if rate.total:
            earlier = f"; {before:.3f} before the update" if update else ""
            print_line(f"  test {name}   {rate.describe()}{earlier}")
    if result.tpr.total and result.fpr.total:
        print_line(f"  test AUC   {result.auc:.3f}")
    if result.near_copies:
        print_line(f"  {result.near_copies:,} test files are near-copies of files that it has seen")
    if result.new_files.tpr.total + result.new_files.fpr.total < files["test"]:
        print_line(f"  new TPR    {result.new_files.tpr.describe()}")
        print_line(f"  new FPR    {result.new_files.fpr.describe()}")
    for name, listed in ("set aside", result.set_aside), ("skipped", result.skipped):
        if listed:
            print_line(f"  {name:10} {len(listed):,} of the files (--json lists them)")
    families = list(map(_describe_family, result.families))
    print_names("families", "those that known software explains least come first", families)
    for note in result.not_measured:
        print_line(f"Not measured: {note}.")
    if update:
        _print_update(update)
    elif not (result.unusable or result.not_measured):
        print_line("`bytewall evaluate` shows what it misses, and how well it resists evasion.")


def _describe_family(record: "FamilyRecord") -> str:
    toolchain = (
        "" if record.like_benign_files else "; no benign file has its toolchain, so its rules are stricter"
    )
    if record.unknown_toolchain:
        toolchain = "; its toolchain is unknown, so only near-copies match (see --goodware)"
    return (
        f"{record.family or 'unnamed'}: {counted(record.files, 'file')}, {counted(record.rules, 'rule')}, "
        f"{record.explained:.0%} of its text is known software{toolchain}"
    )


def _print_update(update: "Update") -> None:
    held_out = sum(map(len, update.held_out.values()))
    print_line(f"  learnt     {update.new_files - held_out:,} of the {update.new_files:,} new files")
    for part, paths in update.held_out.items():
        print_names("held out", f"as {part} files", paths)
    cleared = sorted(set(update.false_positives).difference(update.still_flagged))
    print_names("cleared", "false positives", cleared)
    print_names("flagged", "false positives that are still flagged", update.still_flagged)
    print_names("missed", "new training files that it does not detect", update.still_missed)
    retired = [f"{each.rule}, which matched {each.support:,} training files" for each in update.retired_rules]
    print_names("retired", "rules that the false positives left too short", retired)
    print_line("`bytewall compare` sets it beside the earlier model.")
