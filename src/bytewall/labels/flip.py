"""`flip`: train classifiers on ever more flipped labels, and rank them by what accuracy they keep."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bytewall.corpus.loading import Sources
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.splits import require_both_classes
from bytewall.errors import BytewallError
from bytewall.jobs.ledger import stored_fingerprint
from bytewall.jobs.runner import JobRunner
from bytewall.labels.data.dataset import MIN_FAMILY_SIZE, Dataset
from bytewall.labels.data.features import Matrix
from bytewall.labels.data.samples import SampleSet, read_samples
from bytewall.labels.flipping.curves import summarise
from bytewall.labels.flipping.models import Model, Models, choose_models
from bytewall.labels.flipping.stored import RESULT_FILE, fingerprint_of, save_result
from bytewall.labels.flipping.study import Study
from bytewall.labels.flipping.sweep import Sweep
from bytewall.labels.results import USUAL_FPR, Fit, FlipResult
from bytewall.outputs.claims import claim_folder
from bytewall.outputs.reports import REPORT_NAME
from bytewall.storage import StrPath

PAPER_RATES = tuple(step / 10 for step in range(11))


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
    _check_settings(rates, seeds, seed, epochs, fpr)
    if worst_case and targeted:
        raise BytewallError("--worst-case chooses its own flips; leave out --targeted")
    chosen = choose_models(models, have_files=labels is None)
    takes = {model.takes for model in chosen}
    backbones, device = _prepare_networks(chosen, device)

    found = read_samples(
        data,
        labels,
        read_options,
        images="images" in takes,
        disassemble=takes != {"files"},
        pairs=defend,
        classes_first="files" in takes,
    )
    select = partial(Dataset.select, keep_duplicates=keep_duplicates, min_family_size=min_family_size)
    stored_digest = None if out is None or overwrite else stored_fingerprint(out).get("data")
    dataset = (
        select(_by_class(found)) if "files" in takes else _by_family(found, select, targeted, stored_digest)
    )
    if not keep_duplicates and dataset.digest != stored_digest:  # a resumed study keeps the split that it has
        dataset = dataset.with_near_copies_together()
    target = None if targeted is None else _checked_target(targeted, dataset)
    by_name = {model.name: model for model in chosen}
    study = Study(dataset, by_name, target, fpr, backbones, epochs, fine_tune, device)
    sweep = Sweep(study, list(range(seed, seed + seeds)), sorted(set(map(float, rates))), defend, worst_case)

    def open_runner(device: str) -> JobRunner:
        return JobRunner(
            out,
            fingerprint_of(sweep),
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
        for fit in sweep.run(open_runner):
            fits.append(fit)
            if on_fit:
                on_fit(fit)
        result = summarise(sweep, fits, keep_duplicates)
        if out is not None:
            save_result(result, found.samples, Path(out), claim)
    return result


def _check_settings(rates: Sequence[float], seeds: int, seed: int, epochs: int, fpr: float) -> None:
    if len(rates) == 0 or not all(0 <= rate <= 1 for rate in rates):
        raise BytewallError(f"--rates must be fractions from 0 to 1, as in 0,0.2,0.4, not {list(rates)}")
    if min(seeds, epochs) < 1 or not 0 <= seed <= 2**32 - seeds:
        raise BytewallError("--seeds and --epochs must be at least 1, and every seed from 0 to 2^32 - 1")
    if not 0 < fpr < 1:
        raise BytewallError(f"fpr is a fraction between 0 and 1 (0.01 is 1%), not {fpr}")


def _by_class(found: SampleSet) -> SampleSet:
    if not found.are_programs:
        raise BytewallError("Bytewall's detectors need PE files, not opcode lists")
    require_both_classes(found.samples, "the data for a detector")
    return found.by_class()


def _by_family(
    found: SampleSet,
    select: Callable[[SampleSet], Dataset],
    targeted: tuple[Any, Any] | None,
    stored_digest: str | None,
) -> Dataset:
    """Classes keep the label file's names, such as 0 and 1, if `targeted` or a resumed study uses those."""
    dataset = select(found)
    if (targeted or stored_digest not in (None, dataset.digest)) and (by_flags := found.named_by_flags()):
        other = select(by_flags)
        if other.digest == stored_digest or (targeted and set(map(str, targeted)) <= set(other.families)):
            return other
    return dataset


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
    if not any(model.needs_torch for model in models):
        return {}, "cpu"
    from bytewall.labels.flipping.networks import load_backbone
    from bytewall.networks.devices import choose_device

    chosen = choose_device(device)
    backbones = {model.name: load_backbone(model) for model in models if model.weights}
    return backbones, str(chosen) if ":" in (device or "") else chosen.type  # a bare "cuda" is every GPU
