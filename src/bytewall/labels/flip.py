"""`flip`: train classifiers on ever more flipped labels, and rank them by what accuracy they keep."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import sklearn

from bytewall.corpus.loading import Sources
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.jobs.runner import JobRunner
from bytewall.labels.curves import draw_curves
from bytewall.labels.dataset import MIN_FAMILY_SIZE, Dataset
from bytewall.labels.defences import DEFENCES
from bytewall.labels.features import Matrix
from bytewall.labels.models import Model, Models, choose_models
from bytewall.labels.results import UNDEFENDED, Fit, FlipResult
from bytewall.labels.samples import read_samples
from bytewall.labels.study import Study
from bytewall.labels.sweep import run_sweep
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
    its own split and flips. `targeted` is (from, to). `epochs` and `fine_tune` are for the image models.
    With a folder `out`, a rerun resumes where the last one stopped.
    """
    rates = _checked_rates(rates)
    if min(seeds, epochs) < 1 or not 0 <= seed <= 2**32 - seeds:
        raise BytewallError("--seeds and --epochs must be at least 1, and every seed from 0 to 2^32 - 1")
    seed_list = list(range(seed, seed + seeds))
    chosen = choose_models(models, have_images=labels is None)
    images = any(model.takes_images for model in chosen)
    backbones, device = _prepare_networks(chosen, device) if images else ({}, "cpu")

    found = read_samples(data, labels, read_options, images=images, pairs=defend)
    select = partial(Dataset.select, keep_duplicates=keep_duplicates, min_family_size=min_family_size)
    dataset = select(found)
    # Classes may also go by the label file's 0 and 1: in `targeted`, or in a study that is resumed.
    if by_flags := found.named_by_flags():
        other = select(by_flags)
        is_resumed = out is not None and not overwrite and _data_of_study(out) == other.digest
        if is_resumed or (targeted and set(map(str, targeted)) <= set(other.families)):
            dataset = other
    families = dataset.families
    target = None if targeted is None else _family_numbers(targeted, families)
    study = Study(dataset, {each.name: each for each in chosen}, target, backbones, epochs, fine_tune, device)
    fingerprint = {
        "data": dataset.digest,
        "models": {model.name: model.identity for model in chosen},
        "rates": rates,
        "seeds": seed_list,
        "targeted": target,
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
        for fit in run_sweep(study, open_runner, seed_list, rates, list(DEFENCES) if defend else []):
            fits.append(fit)
            if on_fit:
                on_fit(fit)
        curves = draw_curves(fits, {model.name: model.group for model in chosen})
        result = FlipResult(
            data=dataset.summary,
            rates=rates,
            seeds=seed_list,
            targeted=target and (families[target[0]], families[target[1]]),
            keep_duplicates=keep_duplicates,
            collapse_rate=0.5 if target else 1 - 1 / len(families),
            ranking=[curve.model for curve in curves if curve.defence == UNDEFENDED],
            curves=curves,
            fits=fits,
        )
        if out is not None:
            _save(result, Path(out), claim)
    return result


def _save(result: FlipResult, folder: Path, claim: Claim) -> None:
    """A report on another result goes with that result."""
    document = json.dumps({"format_version": FORMAT_VERSION} | to_plain(result)).encode()
    if not ((folder / RESULT_FILE).exists() and (folder / RESULT_FILE).read_bytes() == document):
        with claim.replacing(stale=report_files(folder)) as stage:
            write_atomically(stage / RESULT_FILE, document)


def _data_of_study(folder: StrPath) -> str | None:
    try:
        return json.loads(Path(folder, "jobs", "run.json").read_bytes())["fingerprint"]["data"]
    except (OSError, ValueError, LookupError, TypeError):
        return None  # the runner says what is wrong with the folder


def _checked_rates(rates: Sequence[float]) -> list[float]:
    if len(rates) == 0 or not all(0 <= rate <= 1 for rate in rates):
        raise BytewallError(f"--rates must be fractions from 0 to 1, as in 0,0.2,0.4, not {list(rates)}")
    return sorted(set(map(float, rates)))


def _family_numbers(targeted: tuple[Any, Any], families: list[str]) -> tuple[int, int]:
    names = [str(family) for family in targeted]
    if len(names) != 2 or len(set(names) & set(families)) != 2:
        raise BytewallError(f"--targeted needs two different families of {', '.join(families)}; not {names}")
    return families.index(names[0]), families.index(names[1])


def _prepare_networks(models: list[Model], device: str | None) -> tuple[dict[str, Any], str]:
    """Missing weights or devices are reported now, not after the other models have run."""
    from bytewall.detectors.networks.devices import choose_device
    from bytewall.labels.networks import load_backbone

    chosen = choose_device(device)
    backbones = {model.name: load_backbone(model) for model in models if model.weights}
    return backbones, str(chosen) if ":" in (device or "") else chosen.type  # a bare "cuda" is every GPU
