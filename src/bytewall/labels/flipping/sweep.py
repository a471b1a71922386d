"""The order in which a study's jobs run: a first answer soon, and no idle workers at the end."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bytewall.jobs.runner import JobRunner
from bytewall.labels.flipping.defences import DEFENCES
from bytewall.labels.flipping.protocol import HARMFUL
from bytewall.labels.flipping.study import FitJob, Labelling, Study
from bytewall.labels.results import RANDOM, UNDEFENDED, Fit
from bytewall.progress import log

_QUICK = 2  # the highest cost of a model that belongs to the first answer

_Repairs = dict[Labelling, list[int] | None]  # None where the flipped labels are used as they are


@dataclass(frozen=True)
class Sweep:
    """Every model of a study, on every version of the training labels."""

    study: Study
    seeds: list[int]
    rates: list[float]
    defend: bool
    worst_case: bool

    def run(self, open_runner: Callable[[str], JobRunner]) -> Iterator[Fit]:
        """Every fit, as soon as those before it are known. `open_runner` takes the device that jobs need."""
        raw: _Repairs = dict.fromkeys(self._labellings([UNDEFENDED]))
        defended = self._labellings(list(DEFENCES) if self.defend else [])
        with open_runner("cpu") as runner:
            yield from self._fits(runner, "cpu", raw)
            jobs = {each.key: each for each in defended}
            labels = runner.run(Study.repair, jobs, self.study, "Repairing labels")
            repaired: _Repairs = {each: labels[each.key] for each in defended}
            yield from self._fits(runner, "cpu", repaired)
        if (device := self.study.device) != "cpu":
            with open_runner(device) as runner:
                yield from self._fits(runner, device, raw | repaired)

    def _labellings(self, defences: Sequence[str]) -> list[Labelling]:
        strategies = [RANDOM, *HARMFUL] if self.worst_case else [RANDOM]
        combinations = itertools.product(self.seeds, defences, strategies, self.rates)
        return [
            Labelling(seed, rate, defence, strategy)
            for seed, defence, strategy, rate in combinations
            if rate or strategy == RANDOM
        ]

    def _fits(self, runner: JobRunner, device: str, repairs: _Repairs) -> Iterator[Fit]:
        """Those of the models that run on `device`. Each one's first curve is logged once it is whole."""
        names = [name for name, model in self.study.models.items() if self.study.device_of(model) == device]
        jobs = sorted((FitJob(name, *each) for name in names for each in repairs.items()), key=self._urgency)
        arrivals = runner.stream(Study.fit, {job.key: job for job in jobs}, self.study, "Fitting")
        scores: dict[str, dict] = {}
        points = []
        for job in jobs:
            while job.key not in scores:
                scores.update([next(arrivals)])
            fit = Fit(model=job.model, **job.labelling._asdict(), **scores[job.key])
            if self._is_first_curve(job.labelling):
                points.append(f"{fit.accuracy:.3f} at {100 * fit.rate:g}%")
                if fit.rate == self.rates[-1]:
                    log.info("%s, seed %d: accuracy %s", fit.model, fit.seed, ", ".join(points))
                    points.clear()
            yield fit

    def _is_first_curve(self, labelling: Labelling) -> bool:
        return labelling == Labelling(self.seeds[0], labelling.rate, UNDEFENDED, RANDOM)

    def _urgency(self, job: FitJob) -> tuple[bool, int, int]:
        """The quick models' first curves come first. The rest go seed by seed, slowest model first."""
        cost = self.study.models[job.model].cost
        is_first_answer = cost <= _QUICK and self._is_first_curve(job.labelling)
        return not is_first_answer, job.labelling.seed, cost if is_first_answer else -cost
