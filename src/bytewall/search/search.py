"""From samples to the most robust model of a pool."""

import hashlib
import json
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from bytewall.corpus.loading import Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.detectors import model_file
from bytewall.detectors.networks.devices import choose_device
from bytewall.detectors.protocol import ARCHITECTURES, RULES
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.evaluation.threats._attacks.catalogue import attacks_named
from bytewall.evaluation.threats.checks import PAPER_TARGETS
from bytewall.evaluation.threats.robustness import ALL_ATTACKS
from bytewall.evaluation.threats.suite import ITERATIONS
from bytewall.jobs.ledger import stored_fingerprint
from bytewall.jobs.runner import JobRunner
from bytewall.outputs.claims import claim_folder
from bytewall.outputs.reports import report_files
from bytewall.progress import log
from bytewall.results import to_plain
from bytewall.search import folder as files
from bytewall.search.arguments import check_combination, check_counts, check_folders, check_min_tpr, choice
from bytewall.search.assessment import assess, cautions, standings
from bytewall.search.grid import read_grid
from bytewall.search.outcomes import DEFAULT_OBJECTIVE, OBJECTIVES
from bytewall.search.plans import FolderPlan, GridPlan, splits_digest
from bytewall.search.predictor_file import load_predictors, save_predictors
from bytewall.search.proxies import PROXY_ITERATIONS
from bytewall.search.results import SearchResult
from bytewall.search.scenarios import MIN_TPR, SCENARIOS, Search, fit_on
from bytewall.search.supplied import read_success_rates
from bytewall.search.work import Bench
from bytewall.storage import StrPath
from bytewall.training.settings import Settings

EPOCH_STEPS = 200
# What the jobs of a folder ran, if its fingerprint does not list them.
_UNLISTED_ATTACKS = [
    *(f"{family}-{budget}" for family in ("kreuk", "pool-aware", "disp") for budget in (0.01, 0.03, 0.05)),
    *("ipr", "few-byte"),
]


def search(
    data: Sources,
    out: StrPath,
    *,
    scenario: str = "admissible",
    objective: str = DEFAULT_OBJECTIVE,
    grid: StrPath | Mapping[str, Any] | None = None,
    arch: str = "malconv",
    epoch_steps: int = EPOCH_STEPS,
    models: StrPath | None = None,
    success_rates: StrPath | None = None,
    predictor: StrPath | None = None,
    min_tpr: float = MIN_TPR,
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

    An epoch has at least `epoch_steps` steps. An earlier search's `predictor`, or a table of `success_rates`
    from other tools, replaces the attacks that would fit one. After a kill, the same call goes on.
    """
    started, out = time.perf_counter(), Path(out).absolute()
    scenario = choice("scenario", scenario, SCENARIOS)
    objective = choice("objective", objective, OBJECTIVES)
    if isinstance(arch, nn.Module):
        raise BytewallError(
            "a search cannot train your own module, as its workers build each model by name; "
            "use `train(arch=...)` for each setting, and compare them with `proxies` or `evaluate`"
        )
    arch = choice("architecture", arch, [name for name in ARCHITECTURES if name != RULES])
    check_min_tpr(min_tpr)
    check_counts(targets=targets, iterations=iterations, epoch_steps=epoch_steps)
    check_combination(scenario, grid, models, success_rates, predictor)
    check_folders(out, models)
    settings, axes = Settings(arch=arch, min_epoch_steps=epoch_steps, seed=seed), read_grid(grid)
    stored = {} if predictor is None else load_predictors(predictor)
    if predictor is not None and objective not in stored:
        raise BytewallError(f"{predictor}: does not predict {objective}")
    # A scheduler's workers choose their own device, and a bare "cuda" is every local GPU.
    own_device = choose_device(None if scheduler else device)
    job_device = device if scheduler or ":" in (device or "") else own_device.type

    corpus = load_corpus(data, options=read_options)
    begun = {} if overwrite else stored_fingerprint(out)
    outdated = bool(begun) and "attacks" not in begun
    plan = (
        GridPlan(axes, settings, corpus.samples, outdated)
        if models is None
        else FolderPlan(models, corpus.samples, seed, outdated)
    )
    supplied = {}
    if success_rates is not None:
        encoding = (read_options or ReadOptions()).encoding
        supplied = read_success_rates(success_rates, plan.candidates, encoding)
        if math.isnan(next(iter(supplied.values()))[objective]):
            raise BytewallError(f"{success_rates}: its attacks do not give {objective}; use mean_robustness")

    bench = Bench(replace(plan.splits, test=[]), targets, iterations, PROXY_ITERATIONS, seed, job_device, out)
    fingerprint = plan.fingerprint | {"data": splits_digest(plan.splits), "seed": seed}
    fingerprint |= {"targets": targets, "iterations": iterations}
    attacks = [attack.name for attack in attacks_named(ALL_ATTACKS)]
    if not (outdated and attacks == _UNLISTED_ATTACKS):
        fingerprint["attacks"] = attacks
    run_digest = None if outdated else hashlib.sha256(json.dumps(to_plain(fingerprint)).encode()).hexdigest()
    selection = {"scenario": scenario, "objective": objective, "min_tpr": min_tpr, "predictor": stored}
    selection = to_plain(selection | {"success_rates": {each.name: own for each, own in supplied.items()}})
    inputs = [data, grid, models, success_rates, predictor, read_options]
    with ExitStack() as held:
        # The runner refuses a folder that holds another search, or a stranger's files.
        claim = held.enter_context(claim_folder(out, files.RESULTS, overwrite=True, inputs=inputs))
        claim.protect_corpus(corpus)
        runner = JobRunner(
            out,
            fingerprint,
            workers=workers,
            scheduler=scheduler,
            device=job_device or "cpu",
            outputs=[*files.OUTPUTS, *plan.outputs],
            overwrite=overwrite,
        )
        held.enter_context(runner)
        if overwrite:
            files.remove_earlier_work(out, with_models=models is None)
        is_repeat = not overwrite and files.holds_result(out, run_digest, selection)
        for note in plan.notes:
            log.warning("%s", note)
        pool = plan.open(runner, bench)
        run = Search(pool, objective, np.random.default_rng(seed), min_tpr, stored.get(objective))
        if supplied:
            pool.inspect(supplied)
            run.taught, run.predictor = dict(supplied), fit_on(pool, supplied, objective)
        SCENARIOS[scenario](run)
        assessments = assess(run, stored, supplied=bool(supplied))
        table = standings(run, assessments)

        log.info("testing the winner, %s", table[0].candidate.name)
        winner = model_file.load(pool.paths[table[0].candidate], device=str(own_device))
        winner.remember(plan.splits.train, plan.splits.validation)  # it was chosen on the latter
        new = winner.unseen(plan.splits.test, among=corpus.samples)
        test = evaluate_samples(
            winner,
            new,
            targets=targets,
            iterations=iterations,
            seed=seed,
            left_out_as_seen=len(plan.splits.test) - len(new),
        )
        trained = pool.epochs_for(pool.proxies) if models is None else 0
        result = SearchResult(
            scenario=scenario,
            objective=objective,
            architecture=winner.architecture,
            min_tpr=min_tpr,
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
            notes=[*plan.notes, *cautions(run, assessments)],
            skipped=[*corpus.skipped, *plan.skipped],
            seconds=time.perf_counter() - started,
            stand_in=test.stand_in,
        )
        with claim.replacing(stale=[] if is_repeat else report_files(out)) as stage:
            model_file.save(winner, stage / files.BEST)
            save_predictors(
                {name: each.predictor for name, each in assessments.items()}, stage / files.PREDICTOR
            )
            files.save_result(stage, result, run_digest, selection, claim.inputs)
        files.remove_checkpoints(out)
    return result
