"""The order in which a study's jobs run: a first answer soon, and no idle workers at the end."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from bytewall.jobs.runner import JobRunner
from bytewall.labels.flipping.study import FitJob, Labelling, Study
from bytewall.labels.results import RANDOM, UNDEFENDED, Fit
from bytewall.progress import log

_QUICK = 2  # the highest cost of a model that belongs to the first answer


def run_sweep(
    study: Study,
    open_runner: Callable[[str], JobRunner],
    seeds: Sequence[int],
    rates: Sequence[float],
    defences: Sequence[str],
    strategies: Sequence[str],
) -> Iterator[Fit]:
    """Every fit, as soon as those before it are known. `open_runner` takes the device that jobs need."""
    models = study.models

    def urgency(job: FitJob) -> tuple:
        cost, (seed, _, defence, strategy) = models[job.model].cost, job.labelling
        is_first_answer = cost <= _QUICK and (seed, defence, strategy) == (seeds[0], UNDEFENDED, RANDOM)
        return not is_first_answer, seed, cost if is_first_answer else -cost

    def fits(runner: JobRunner, device: str, labels: dict[Labelling, list[int] | None]) -> Iterator[Fit]:
        names = [
            name for name, each in models.items() if (study.device if each.needs_torch else "cpu") == device
        ]
        jobs = [FitJob(name, *labelling) for name in names for labelling in labels.items()]
        return _in_order(runner, study, sorted(jobs, key=urgency))

    def labellings(defences: Sequence[str]) -> list[Labelling]:
        return [
            Labelling(seed, rate, defence, strategy)
            for seed, defence, strategy, rate in itertools.product(seeds, defences, strategies, rates)
            if rate or strategy == RANDOM
        ]

    raw, defended = dict.fromkeys(labellings([UNDEFENDED])), labellings(defences)
    with open_runner("cpu") as runner:
        yield from _announced(fits(runner, "cpu", raw), seeds[0], len(rates))
        repairs = runner.run(Study.repair, {each.key: each for each in defended}, study, "Repairing labels")
        repaired = {each: repairs[each.key] for each in defended}
        yield from fits(runner, "cpu", repaired)
    if study.device != "cpu":
        with open_runner(study.device) as runner:
            yield from _announced(fits(runner, study.device, raw | repaired), seeds[0], len(rates))


def _in_order(runner: JobRunner, study: Study, jobs: list[FitJob]) -> Iterator[Fit]:
    arrivals = runner.stream(Study.fit, {job.key: job for job in jobs}, study, "Fitting")
    scores: dict[str, dict] = {}
    for job in jobs:
        while job.key not in scores:
            scores.update(itertools.islice(arrivals, 1))
        yield Fit(model=job.model, **job.labelling._asdict(), **scores[job.key])


def _announced(fits: Iterator[Fit], seed: int, rate_count: int) -> Iterator[Fit]:
    """Log each model's first curve once it is whole."""
    points: list[str] = []
    for fit in fits:
        if (fit.seed, fit.defence, fit.strategy) == (seed, UNDEFENDED, RANDOM):
            points.append(f"{fit.accuracy:.3f} at {100 * fit.rate:g}%")
            if len(points) == rate_count:
                log.info("%s, seed %d: accuracy %s", fit.model, seed, ", ".join(points))
                points.clear()
        yield fit
