"""From samples to the most robust model of a pool."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bytewall.attacks._attacks.catalogue import BUDGETS, AttackChoice, attacks_named
from bytewall.attacks.attack import Attack
from bytewall.attacks.checks import PAPER_TARGETS
from bytewall.attacks.plan import ALL_ATTACKS, Budgets, parse_budgets
from bytewall.attacks.suite import ITERATIONS
from bytewall.corpus.loading import Corpus, Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.detectors import model_file
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.jobs.runner import JobRunner
from bytewall.networks.training.settings import NetworkSettings
from bytewall.outputs.claims import claim_folder
from bytewall.outputs.reports import report_files
from bytewall.progress import log
from bytewall.search.arguments import check_combination, check_counts, check_folders
from bytewall.search.grid import GridSource, read_grid
from bytewall.search.pools.architectures import Arch, Architectures
from bytewall.search.pools.job_pools import FilePool
from bytewall.search.pools.plans import FolderPlan, GridPlan, Plan, splits_digest
from bytewall.search.pools.work import SharedInputs
from bytewall.search.ranking.outcomes import CERTIFIED
from bytewall.search.ranking.scenarios import has_gradients
from bytewall.search.results import Candidate, SearchResult
from bytewall.search.selection import Ranking, Selection
from bytewall.search.stored import folder as files
from bytewall.search.stored.begun import StoredSearch
from bytewall.search.stored.earlier import open_search
from bytewall.search.stored.predictor_file import save_predictors
from bytewall.storage import StrPath

EPOCH_STEPS = 200


def search(
    data: Sources,
    out: StrPath,
    *,
    scenario: str = "admissible",
    objective: str | None = None,
    grid: GridSource = None,
    arch: Arch | Sequence[Arch] = "malconv",
    epoch_steps: int = EPOCH_STEPS,
    models: StrPath | None = None,
    success_rates: StrPath | None = None,
    predictor: StrPath | None = None,
    min_tpr: float | None = None,
    fpr: float | None = None,
    attacks: AttackChoice | None = None,
    budgets: Budgets = BUDGETS,
    targets: int = PAPER_TARGETS,
    iterations: int = ITERATIONS,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
) -> SearchResult:
    """Find the most robust model of a `grid`, or of the folder `models`, and save it in `out`.

    `arch` is one or more names and modules. The `objective` is by default the worst case over all malicious
    files, at the same `fpr` for every model. An earlier search's `predictor`, or a table of `success_rates`
    from other tools, replaces the attacks that would fit one. After a kill, the same call goes on.
    """
    started, out = time.perf_counter(), Path(out).absolute()
    in_folder = open_search(out)
    stored, budgets = StoredSearch({}) if overwrite else in_folder, parse_budgets(budgets)
    selection = Selection.of(scenario, objective, min_tpr, predictor, success_rates, budgets, stored)
    check_counts(targets=targets, iterations=iterations, epoch_steps=epoch_steps)
    check_combination(selection.scenario, grid, models, success_rates, predictor)
    check_folders(out, models)
    defaults: dict[str, Any] = {"min_epoch_steps": epoch_steps, "seed": seed, "fpr": fpr}
    NetworkSettings(**defaults)  # refuses bad values before anything is loaded
    architectures = Architectures()
    named, parts = architectures.given(arch), read_grid(grid, architectures)
    suite = _attacks(attacks, budgets, stored, selection.objective)
    options = {
        "attacks": suite,
        "budgets": budgets,
        "targets": targets,
        "iterations": iterations,
        "seed": seed,
    }

    corpus = load_corpus(data, options=read_options)
    if models is None:
        plan: Plan = GridPlan(parts, named, defaults, corpus.samples, stored)
    else:
        plan = FolderPlan(models, architectures, corpus.samples, seed, fpr, stored)
    selection = selection.for_pool(plan.candidates, success_rates, read_options)
    own_device, job_device = _devices(device, scheduler, plan.candidates)
    fingerprint = plan.fingerprint | {"data": splits_digest(plan.splits)}
    fingerprint |= stored.fingerprint_of(options, fpr, architectures.digests)
    run = stored.run_id(fingerprint)

    inputs = [data, grid, models, success_rates, predictor, read_options]
    # The runner refuses a folder that holds another search, or files that are not a search's.
    with claim_folder(out, files.RESULTS, overwrite=True, inputs=inputs) as claim:
        claim.protect_corpus(corpus)
        with JobRunner(
            out,
            fingerprint,
            workers=workers,
            most_workers=len(plan.candidates),
            scheduler=scheduler,
            device=job_device or "cpu",
            outputs=[*files.OUTPUTS, *(os.fspath(files.model_path(Path(), n)) for n in plan.trained_names)],
            overwrite=overwrite,
        ) as runner:
            if overwrite:
                files.remove_work(
                    out, [*in_folder.model_names, *plan.trained_names], with_models=models is None
                )
            is_repeat = not overwrite and files.holds_result(out, run, selection.as_stored())
            if attacks is None:
                stored.note_missing_attacks()
            for note in plan.notes:
                log.warning("%s", note)

            pool = plan.open(runner, SharedInputs(replace(plan.splits, test=[]), options, job_device, out))
            ranking = selection.rank(pool, seed)
            winner, result = _test_winner(ranking, pool, plan, corpus, options, own_device, out)
            result = replace(result, seconds=time.perf_counter() - started)
            with claim.replacing(stale=[] if is_repeat else report_files(out)) as stage:
                model_file.save(winner, stage / files.BEST)
                save_predictors(ranking.predictors, budgets, stage / files.PREDICTOR)
                files.save_result(stage, result, run, selection.as_stored(), claim.inputs)
            files.remove_work(out, plan.trained_names, with_models=False)
    return result


def _attacks(
    given: AttackChoice | None, budgets: Sequence[float], stored: StoredSearch, objective: str
) -> list[Attack]:
    if given is None:
        given = ALL_ATTACKS if stored.attacks is None else stored.attacks
    attacks = attacks_named(given, budgets)
    if objective != CERTIFIED and not any(attack.aims_at_malicious for attack in attacks):
        raise BytewallError(f"{objective} is measured by attacks; only the objective certified needs none")
    return attacks


def _devices(
    device: str | None, scheduler: str | None, candidates: Iterable[Candidate]
) -> tuple[str, str | None]:
    """For this process, and for the jobs. A scheduler's workers choose their own, and "cuda" is every GPU."""
    if device in (None, "cpu") and not any(has_gradients(each.arch) for each in candidates):
        return "cpu", "cpu"  # without loading torch
    from bytewall.networks.devices import choose_device

    own = choose_device(None if scheduler else device)
    return str(own), device if scheduler or ":" in (device or "") else own.type


def _test_winner(
    ranking: Ranking,
    pool: FilePool,
    plan: Plan,
    corpus: Corpus,
    options: Mapping[str, Any],
    device: str,
    out: Path,
) -> tuple[Detector, SearchResult]:
    """Only here are the test files read."""
    best = ranking.standings[0]
    log.info("testing the winner, %s", best.candidate.name)
    winner = pool.models[best.candidate].open(device)
    winner.remember(plan.splits.train, plan.splits.validation)  # it was chosen on the latter
    new = winner.unseen(plan.splits.test, among=corpus.samples)
    test = evaluate_samples(winner, new, left_out_as_seen=len(plan.splits.test) - len(new), **options)
    trained, planned = map(pool.epochs_for, (pool.proxies, pool.candidates)) if plan.trained_names else (0, 0)
    return winner, SearchResult(
        scenario=ranking.selection.scenario,
        objective=ranking.selection.objective,
        architecture=winner.architecture,
        min_tpr=ranking.selection.min_tpr,
        budgets=options["budgets"],
        model=out / files.BEST,
        best=best,
        test=test,
        pool_size=len(pool.candidates),
        epochs_trained=trained,
        epochs_saved=planned - trained,
        models_attacked=len(pool.measured),
        attacks_saved=len(pool.candidates) - len(pool.measured),
        targets=options["targets"],
        iterations=options["iterations"],
        predictors=ranking.summaries,
        rounds=ranking.rounds,
        standings=ranking.standings,
        notes=[*plan.notes, *pool.notes_on_thresholds(plan.fpr), *ranking.cautions],
        skipped=[*corpus.skipped, *plan.skipped],
        seconds=0.0,
        stand_in=test.stand_in,
    )
