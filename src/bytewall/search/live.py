"""Pools of real models, whose training, proxies and attacks run as recorded jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bytewall.jobs.runner import JobFunction, JobRunner
from bytewall.progress import log
from bytewall.results import Rate
from bytewall.search import work
from bytewall.search.folder import checkpoint_path, model_path
from bytewall.search.grid import AXES, Grid, run_of
from bytewall.search.outcomes import Measurement
from bytewall.search.pool import Pool, Values
from bytewall.search.results import Candidate
from bytewall.training.settings import Settings


class FilePool(Pool):
    """Models that are already on disk. `records` holds each job's answer, by kind and candidate."""

    def __init__(self, paths: Mapping[Candidate, Path], runner: JobRunner, bench: work.Bench) -> None:
        super().__init__(paths)
        self.paths, self._runner, self._bench = paths, runner, bench
        self.records: dict[tuple[str, Candidate], work.Record] = {}

    def _inspect(self, candidates: Sequence[Candidate]) -> list[Values]:
        records = self._run(work.inspect, {each: self.paths[each] for each in candidates}, "proxies")
        self.fprs.update(zip(candidates, (Rate(*record["fpr"]) for record in records), strict=True))
        return [record["proxies"] for record in records]

    def _attack(self, candidates: Sequence[Candidate]) -> list[Measurement]:
        records = self._run(work.attack, {each: self.paths[each] for each in candidates}, "attacks")
        if stale := [
            each for each, record in zip(candidates, records, strict=True) if _is_miscounted(record)
        ]:
            log.warning(
                "%d models are attacked again: their stored worst case leaves out files without usable code",
                len(stale),
            )
            self._run(work.attack, {each: self.paths[each] for each in stale}, "attacks", suffix=" again")
        return [_measurement(self.records["attack", each]["counts"]) for each in candidates]

    def _run(
        self, job: JobFunction, inputs: Mapping[Candidate, object], title: str, suffix: str = ""
    ) -> list[work.Record]:
        log.info("%s: %d models", title, len(inputs))
        keyed = {f"{job.__name__} {each.name}{suffix}": given for each, given in inputs.items()}
        records = list(self._runner.run(job, keyed, self._bench, title).values())
        self.records.update(zip([(job.__name__, each) for each in inputs], records, strict=True))
        return records


class GridPool(FilePool):
    """A grid's models, trained when they are first asked for."""

    def __init__(self, grid: Grid, settings: Settings, runner: JobRunner, bench: work.Bench) -> None:
        super().__init__({each: model_path(bench.folder, each) for each in grid.candidates()}, runner, bench)
        self._grid, self._settings = grid, settings

    def _inspect(self, candidates: Sequence[Candidate]) -> list[Values]:
        for epochs in self._grid.epochs:
            if due := [each for each in candidates if each.epochs == epochs]:
                records = self._run(work.train, {each: self._lesson(each) for each in due}, f"epoch {epochs}")
                self.train_seconds.update(zip(due, (each["train_seconds"] for each in records), strict=True))
        return super()._inspect(candidates)

    def _lesson(self, candidate: Candidate) -> work.Lesson:
        settings = replace(self._settings, **{axis: getattr(candidate, axis) for axis in AXES})
        return work.Lesson(
            settings, checkpoint_path(self._bench.folder, run_of(candidate)), self.paths[candidate]
        )


def _is_miscounted(record: work.Record) -> bool:
    """Records without `targets` count a survivor in the worst case only if every attack applies to it."""
    totals = [total for _, total in record["counts"].values()]
    return "targets" not in record and record["counts"]["worst_case_robustness"][1] < max(totals)


def _measurement(counts: Mapping[str, Sequence[int]]) -> Measurement:
    rates = {name: Rate(*pair) for name, pair in counts.items()}
    robustness, worst_case = rates.pop("robustness"), rates.pop("worst_case_robustness")
    return Measurement(rates, robustness, worst_case)
