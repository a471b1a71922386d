"""From samples to the most robust model of a pool."""

import hashlib
import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bytewall.corpus.loading import Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.detectors import model_file
from bytewall.detectors.networks.devices import choose_device
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.evaluation.threats._attacks.catalogue import BUDGETS, AttackChoice, attacks_named
from bytewall.evaluation.threats.attack import Attack
from bytewall.evaluation.threats.checks import PAPER_TARGETS
from bytewall.evaluation.threats.plan import ALL_ATTACKS, Budgets, parse_budgets
from bytewall.evaluation.threats.suite import ITERATIONS
from bytewall.jobs.ledger import stored_fingerprint
from bytewall.jobs.runner import JobRunner
from bytewall.outputs.claims import claim_folder
from bytewall.outputs.reports import report_files
from bytewall.progress import log
from bytewall.results import to_plain
from bytewall.search.arguments import (
    check_combination,
    check_counts,
    check_folders,
    check_min_tpr,
    choice,
)
from bytewall.search.grid import GridSource, read_grid
from bytewall.search.pools.architectures import Arch, Architectures
from bytewall.search.pools.job_pools import FilePool
from bytewall.search.pools.plans import FolderPlan, GridPlan, splits_digest
from bytewall.search.pools.work import SharedInputs
from bytewall.search.ranking.assessment import assess, cautions, standings
from bytewall.search.ranking.outcomes import (
    CERTIFIED,
    OBJECTIVES,
    OF_ALL_FILES,
    WORST_CASE_TPR,
    predictors_for,
)
from bytewall.search.ranking.scenarios import MIN_TPR, SCENARIOS, Search, has_proofs
from bytewall.search.ranking.success_rates import read_success_rates
from bytewall.search.results import SearchResult
from bytewall.search.stored import folder as files
from bytewall.search.stored.earlier import Begun
from bytewall.search.stored.predictor_file import load_predictors, save_predictors
from bytewall.storage import StrPath
from bytewall.training.settings import Settings

EPOCH_STEPS = 200
_NAMES_SHOWN = 5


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
    begun = Begun({} if overwrite else stored_fingerprint(out))
    scenario = choice("scenario", scenario, SCENARIOS)
    objective = _objective(objective, begun, has_success_rates=success_rates is not None)
    if min_tpr is None:
        min_tpr = 0.0 if objective in OF_ALL_FILES else MIN_TPR
    check_min_tpr(min_tpr)
    check_counts(targets=targets, iterations=iterations, epoch_steps=epoch_steps)
    check_combination(scenario, grid, models, success_rates, predictor)
    check_folders(out, models)
    defaults: dict[str, Any] = {"min_epoch_steps": epoch_steps, "seed": seed, "fpr": fpr}
    Settings(**defaults)  # refuses bad values before anything is loaded
    architectures = Architectures()
    given = architectures.given(arch)
    parts, budgets = read_grid(grid, architectures), parse_budgets(budgets)
    attack_options: dict[str, Any] = {
        "attacks": _attacks(attacks, budgets, begun, objective),
        "budgets": budgets,
        "targets": targets,
        "iterations": iterations,
        "seed": seed,
    }
    stored = {} if predictor is None else load_predictors(predictor, budgets)
    # Another tool's rates and some predictors do not give the worst case, and then the mean ranks alone.
    needed = predictors_for(objective)[-1:]
    if predictor is not None and any(outcome not in stored for outcome in needed):
        raise BytewallError(f"{predictor}: does not predict {objective}")
    # A scheduler's workers choose their own device, and a bare "cuda" is every local GPU.
    own_device = choose_device(None if scheduler else device)
    job_device = device if scheduler or ":" in (device or "") else own_device.type

    corpus = load_corpus(data, options=read_options)
    plan = (
        GridPlan(parts, given, defaults, corpus.samples, begun)
        if models is None
        else FolderPlan(models, architectures, corpus.samples, seed, fpr, begun)
    )
    if objective == CERTIFIED and not any(has_proofs(each.arch) for each in plan.candidates):
        raise BytewallError("no model of this pool gives proofs; those of --arch rules,certified do")
    supplied = {}
    if success_rates is not None:
        encoding = (read_options or ReadOptions()).encoding
        supplied = read_success_rates(success_rates, plan.candidates, encoding)
        if any(math.isnan(next(iter(supplied.values()))[outcome]) for outcome in needed):
            raise BytewallError(f"{success_rates}: its attacks do not give {objective}; use mean_robustness")

    fingerprint = plan.fingerprint | {"data": splits_digest(plan.splits)}
    fingerprint |= begun.fingerprint_of(attack_options, fpr, architectures.digests)
    run_digest = None if begun.version == 1 else _digest(fingerprint)
    selection = {"scenario": scenario, "objective": objective, "min_tpr": min_tpr, "predictor": stored}
    selection = to_plain(selection | {"success_rates": {each.name: own for each, own in supplied.items()}})
    inputs = [data, grid, models, success_rates, predictor, read_options]
    with ExitStack() as held:
        # The runner refuses a folder that holds another search, or a stranger's files.
        claim = held.enter_context(claim_folder(out, files.RESULTS, overwrite=True, inputs=inputs))
        claim.protect_corpus(corpus)
        overwritten = Begun(stored_fingerprint(out)).model_names if overwrite else []
        runner = JobRunner(
            out,
            fingerprint,
            workers=workers,
            scheduler=scheduler,
            device=job_device or "cpu",
            outputs=[*files.OUTPUTS, *(os.fspath(files.model_path(Path(), n)) for n in plan.trained_names)],
            overwrite=overwrite,
        )
        held.enter_context(runner)
        if overwrite:
            files.remove_work(out, [*overwritten, *plan.trained_names], with_models=models is None)
        is_repeat = not overwrite and files.holds_result(out, run_digest, selection)
        notes = [*plan.notes, *(begun.notes_on_attacks() if attacks is None else [])]
        for note in notes:
            log.warning("%s", note)

        pool = plan.open(runner, SharedInputs(replace(plan.splits, test=[]), attack_options, job_device, out))
        run = Search(pool, objective, np.random.default_rng(seed), min_tpr, dict(stored))
        if supplied:
            pool.inspect(supplied)
            run.fit(supplied)
        SCENARIOS[scenario](run)
        assessments = assess(run, stored, supplied=bool(supplied))
        table = standings(run, assessments)

        log.info("testing the winner, %s", table[0].candidate.name)
        winner = pool.models[table[0].candidate].open(str(own_device))
        winner.remember(plan.splits.train, plan.splits.validation)  # it was chosen on the latter
        new = winner.unseen(plan.splits.test, among=corpus.samples)
        left_out = len(plan.splits.test) - len(new)
        test = evaluate_samples(winner, new, left_out_as_seen=left_out, **attack_options)
        trained = pool.epochs_for(pool.proxies) if models is None else 0
        result = SearchResult(
            scenario=scenario,
            objective=objective,
            architecture=winner.architecture,
            min_tpr=min_tpr,
            budgets=budgets,
            model=out / files.BEST,
            best=table[0],
            test=test,
            pool_size=len(pool.candidates),
            epochs_trained=trained,
            epochs_saved=pool.epochs_for(pool.candidates) - trained if models is None else 0,
            models_attacked=len(pool.measured),
            attacks_saved=len(pool.candidates) - len(pool.measured),
            targets=targets,
            iterations=iterations,
            predictors=[each.summary for each in assessments.values()],
            rounds=run.rounds,
            standings=table,
            notes=[*notes, *_notes_on_thresholds(pool, fpr), *cautions(run, assessments)],
            skipped=[*corpus.skipped, *plan.skipped],
            seconds=time.perf_counter() - started,
            stand_in=test.stand_in,
        )
        with claim.replacing(stale=[] if is_repeat else report_files(out)) as stage:
            model_file.save(winner, stage / files.BEST)
            predictors = {outcome: each.predictor for outcome, each in assessments.items()}
            save_predictors(predictors, budgets, stage / files.PREDICTOR)
            files.save_result(stage, result, run_digest, selection, claim.inputs)
        files.remove_work(out, plan.trained_names, with_models=False)
    return result


def _objective(objective: str | None, begun: Begun, *, has_success_rates: bool) -> str:
    if objective is None:
        return WORST_CASE_TPR if begun.is_current and not has_success_rates else "mean_robustness"
    objective = choice("objective", objective, OBJECTIVES)
    if objective in OF_ALL_FILES and not begun.is_current:
        raise begun.refuse(f"objective {objective}")
    return objective


def _attacks(
    given: AttackChoice | None, budgets: Sequence[float], begun: Begun, objective: str
) -> list[Attack]:
    if given is None:
        given = ALL_ATTACKS if begun.attacks is None else begun.attacks
    attacks = attacks_named(given, budgets)
    if objective != CERTIFIED and not any(attack.aims_at_malicious for attack in attacks):
        raise BytewallError(f"{objective} is measured by attacks; only the objective certified needs none")
    return attacks


def _digest(fingerprint: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(to_plain(fingerprint)).encode()).hexdigest()


def _notes_on_thresholds(pool: FilePool, fpr: float | None) -> list[str]:
    if not (names := [each.name for each, model in pool.models.items() if model.calibration]):
        return []
    shown = ", ".join(names[:_NAMES_SHOWN]) + (" and others" if len(names) > _NAMES_SHOWN else "")
    why = f"set for an FPR of {fpr:g}" if fpr else "raised, as they flagged too many benign validation files"
    return [f"So that the models compare fairly, these had their thresholds {why}: {shown}."]
