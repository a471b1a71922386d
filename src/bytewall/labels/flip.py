"""`flip`: train classifiers on ever more flipped labels, and rank them by what accuracy they keep."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import sklearn

from bytewall.corpus.loading import Sources
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.splits import require_both_classes
from bytewall.errors import BytewallError
from bytewall.jobs.ledger import stored_fingerprint
from bytewall.jobs.runner import JobRunner
from bytewall.labels.data.dataset import MIN_FAMILY_SIZE, Dataset
from bytewall.labels.data.features import Matrix
from bytewall.labels.data.samples import SampleSet, read_samples
from bytewall.labels.flipping.curves import draw_curves
from bytewall.labels.flipping.defences import DEFENCES
from bytewall.labels.flipping.models import Model, Models, choose_models
from bytewall.labels.flipping.protocol import HARMFUL
from bytewall.labels.flipping.study import Study
from bytewall.labels.flipping.sweep import run_sweep
from bytewall.labels.results import RANDOM, UNDEFENDED, USUAL_FPR, Fit, FlipResult
from bytewall.outputs.claims import Claim, claim_folder
from bytewall.outputs.reports import REPORT_NAME, report_files
from bytewall.results import to_plain
from bytewall.storage import StrPath, write_atomically

PAPER_RATES = tuple(step / 10 for step in range(11))
RESULT_FILE = "flip.json"
FORMAT_VERSION = 1


def flip(
    data: Sources | Matrix,
    out: StrPath | None = None,
    *,
    labels: Any = None,
    models: Models | None = None,
    rates: Sequence[float] = PAPER_RATES,
    seeds: int = 3,
    seed: int = 0,
    targeted: tuple[Any, Any] | None = None,
    worst_case: bool = False,
    fpr: float = USUAL_FPR,
    defend: bool = False,
    keep_duplicates: bool = False,
    min_family_size: int = MIN_FAMILY_SIZE,
    epochs: int = 10,
    fine_tune: bool = False,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
    on_fit: Callable[[Fit], None] | None = None,
) -> FlipResult:
    """Run the experiment on labelled files, or on a feature matrix with its `labels`.

    `models` holds names and scikit-learn estimators. The seeds are `seed`, `seed + 1`, ..., and each draws
    its own split and flips. `targeted` is (from, to). `worst_case` also tries flips chosen to do harm.
    With two classes, the TPR is given at `fpr`. `epochs` and `fine_tune` are for the image models.
    With a folder `out`, a rerun resumes where the last one stopped.
    """
    rates = _checked_rates(rates)
    if min(seeds, epochs) < 1 or not 0 <= seed <= 2**32 - seeds:
        raise BytewallError("--seeds and --epochs must be at least 1, and every seed from 0 to 2^32 - 1")
    if not 0 < fpr < 1:
        raise BytewallError(f"fpr is a fraction between 0 and 1 (0.01 is 1%), not {fpr}")
    if worst_case and targeted:
        raise BytewallError("--worst-case chooses its own flips; leave out --targeted")
    seed_list = list(range(seed, seed + seeds))
    chosen = choose_models(models, have_files=labels is None)
    takes = {model.takes for model in chosen}
    images, detectors = "images" in takes, "files" in takes
    needs_torch = any(model.needs_torch for model in chosen)
    backbones, device = _prepare_networks(chosen, device) if needs_torch else ({}, "cpu")

    found = read_samples(
        data,
        labels,
        read_options,
        images=images,
        disassemble=takes != {"files"},
        pairs=defend,
        classes_first=detectors,
    )
    if detectors:
        found = _for_detectors(found)
    select = partial(Dataset.select, keep_duplicates=keep_duplicates, min_family_size=min_family_size)
    dataset = select(found)
    # Classes may also go by the label file's 0 and 1: in `targeted`, or in a study that is resumed.
    if not detectors and (by_flags := found.named_by_flags()):
        other = select(by_flags)
        is_resumed = out is not None and not overwrite and stored_fingerprint(out).get("data") == other.digest
        if is_resumed or (targeted and set(map(str, targeted)) <= set(other.families)):
            dataset = other
    families = dataset.families
    target = None if targeted is None else _checked_target(targeted, dataset)
    study = Study(
        dataset, {each.name: each for each in chosen}, target, fpr, backbones, epochs, fine_tune, device
    )
    fingerprint = {
        "data": dataset.digest,
        "models": {model.name: model.identity for model in chosen},
        "rates": rates,
        "seeds": seed_list,
        "targeted": target and [families.index(name) if name in families else name for name in target],
        "worst case": worst_case or None,  # a study that is stored without these has their defaults
        "fpr": None if fpr == USUAL_FPR else fpr,
        "families": _families_digest(dataset) if detectors else None,
        "defend": defend,
        "image training": [epochs, fine_tune] if images else None,
        "version": [FORMAT_VERSION, sklearn.__version__],
    }

    def open_runner(device: str) -> JobRunner:
        return JobRunner(
            out,
            fingerprint,
            workers=workers,
            scheduler=scheduler,
            device=device,
            outputs=[RESULT_FILE, REPORT_NAME],
            overwrite=overwrite and device == "cpu",  # a GPU's jobs come second, and continue the run
        )

    # The runner refuses a folder that holds another study.
    with claim_folder(out, [RESULT_FILE], overwrite=True, inputs=[data, read_options]) as claim:
        if found.corpus:
            claim.protect_corpus(found.corpus)
        fits = []
        defences, strategies = (
            list(DEFENCES) if defend else [],
            [RANDOM, *HARMFUL] if worst_case else [RANDOM],
        )
        for fit in run_sweep(study, open_runner, seed_list, rates, defences, strategies):
            fits.append(fit)
            if on_fit:
                on_fit(fit)
        curves = draw_curves(fits, {model.name: model.group for model in chosen})
        result = FlipResult(
            data=dataset.summary,
            rates=rates,
            seeds=seed_list,
            targeted=target,
            keep_duplicates=keep_duplicates,
            collapse_rate=0.5 if target else 1 - 1 / len(families),
            ranking=[curve.model for curve in curves if curve.defence == UNDEFENDED],
            curves=curves,
            fits=fits,
            fpr=fpr,
            worst_case=worst_case,
        )
        if out is not None:
            _save(_without_folders(result, found), Path(out), claim)
    return result


def _save(result: FlipResult, folder: Path, claim: Claim) -> None:
    """A report on another result goes with that result."""
    document = json.dumps({"format_version": FORMAT_VERSION} | to_plain(result)).encode()
    if not ((folder / RESULT_FILE).exists() and (folder / RESULT_FILE).read_bytes() == document):
        with claim.replacing(stale=report_files(folder)) as stage:
            write_atomically(stage / RESULT_FILE, document)


def _without_folders(result: FlipResult, found: SampleSet) -> FlipResult:
    """A stored result is passed on, so its paths start at the folder that the samples have in common."""
    if not (skipped := result.data.skipped):
        return result
    paths = [*skipped, *(sample.path for sample in found.samples)]
    root = os.path.commonprefix(paths).rpartition(os.sep)[0] + os.sep  # noqa: RUF071 (drives may differ)
    relative = {path.removeprefix(root): reason.replace(f" {root}", " ") for path, reason in skipped.items()}
    return replace(result, data=replace(result.data, skipped=relative))


def _for_detectors(found: SampleSet) -> SampleSet:
    if not found.are_programs:
        raise BytewallError("Bytewall's detectors need PE files, not opcode lists")
    require_both_classes(found.samples, "the data for a detector")
    return found.by_class()


def _families_digest(dataset: Dataset) -> str:
    """Rules use the names beside the labels, and a detector the user's validation split."""
    return hashlib.sha256(ascii([(each.family, each.split) for each in dataset.samples]).encode()).hexdigest()


def _checked_rates(rates: Sequence[float]) -> list[float]:
    if len(rates) == 0 or not all(0 <= rate <= 1 for rate in rates):
        raise BytewallError(f"--rates must be fractions from 0 to 1, as in 0,0.2,0.4, not {list(rates)}")
    return sorted(set(map(float, rates)))


def _checked_target(targeted: tuple[Any, Any], dataset: Dataset) -> tuple[str, str]:
    """Where labels are classes, flips may also be aimed at one family of a class."""
    names, families = [str(family) for family in targeted], dataset.families
    if (
        len(names) != 2
        or names[1] not in families
        or not (dataset.named(names[0]) & ~dataset.named(names[1])).any()
    ):
        raise BytewallError(f"--targeted needs two different families of {', '.join(families)}; not {names}")
    return names[0], names[1]


def _prepare_networks(models: list[Model], device: str | None) -> tuple[dict[str, Any], str]:
    """Missing weights or devices are reported now, not after the other models have run."""
    from bytewall.detectors.networks.devices import choose_device
    from bytewall.labels.flipping.networks import load_backbone

    chosen = choose_device(device)
    backbones = {model.name: load_backbone(model) for model in models if model.weights}
    return backbones, str(chosen) if ":" in (device or "") else chosen.type  # a bare "cuda" is every GPU
