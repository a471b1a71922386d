"""Pools of real models, whose training, proxies and attacks run as recorded jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bytewall.jobs.runner import JobFunction, JobRunner
from bytewall.progress import log
from bytewall.results import Rate
from bytewall.search.grid import Recipe
from bytewall.search.pools import work
from bytewall.search.ranking.outcomes import Measurement
from bytewall.search.ranking.pool import Pool, Values
from bytewall.search.results import Candidate
from bytewall.search.stored.folder import checkpoint_path, model_path
from bytewall.text import first_few


class FilePool(Pool):
    """Models that are already on disk."""

    def __init__(
        self, models: Mapping[Candidate, work.SavedModel], runner: JobRunner, shared: work.SharedInputs
    ) -> None:
        super().__init__(models)
        self.models, self._runner, self._shared = dict(models), runner, shared
        self.certified_budgets = [f"{budget:g}" for budget in shared.attack_options["budgets"]]
        self._to_calibrate: dict[Candidate, tuple[float | None, bool]] = {}

    def hold_to(self, fpr: float | None, candidates: Sequence[Candidate], *, may_lower: bool) -> None:
        """Have these models' thresholds checked against `fpr` before anything is measured."""
        self._to_calibrate = dict.fromkeys(candidates, (fpr, may_lower))

    def notes_on_thresholds(self, fpr: float | None) -> list[str]:
        if not (names := [each.name for each, model in self.models.items() if model.calibration]):
            return []
        how = (
            f"set for an FPR of {fpr:g}"
            if fpr
            else "raised, as they flagged too many benign validation files"
        )
        return [
            f"So that the models compare fairly, these had their thresholds {how}: {first_few(names, 5)}."
        ]

    def _inspect(self, candidates: Sequence[Candidate]) -> list[Values]:
        due = {
            each: (self.models[each], *self._to_calibrate[each])
            for each in candidates
            if each in self._to_calibrate
        }
        for each, record in self._run(work.calibrate, due, "thresholds").items():
            self.models[each] = replace(self.models[each], calibration=record["calibration"])
        records = self._run(work.inspect, self._arguments(candidates), "proxies")
        for each, record in records.items():
            self.fprs[each], self.certified[each] = Rate(*record["fpr"]), _rates(record.get("certified", {}))
        return [record["proxies"] for record in records.values()]

    def _attack(self, candidates: Sequence[Candidate]) -> list[Measurement]:
        records = self._run(work.attack, self._arguments(candidates), "attacks")
        if stale := [each for each, record in records.items() if _is_miscounted(record)]:
            log.warning(
                "%d models are attacked again: their stored worst case leaves out files without usable code",
                len(stale),
            )
            records |= self._run(work.attack, self._arguments(stale), "attacks", suffix=" again")
        return [Measurement.of(_rates(record["counts"])) for record in records.values()]

    def _arguments(self, candidates: Sequence[Candidate]) -> dict[Candidate, tuple[Any, ...]]:
        return {each: (self.models[each],) for each in candidates}

    def _run(
        self, job: JobFunction, arguments: Mapping[Candidate, tuple[Any, ...]], title: str, suffix: str = ""
    ) -> dict[Candidate, work.Record]:
        if arguments:
            log.info("%s: %d of %d models", title, len(arguments), len(self.candidates))
        keyed = {f"{job.__name__} {each.name}{suffix}": given for each, given in arguments.items()}
        return dict(zip(arguments, self._runner.run(job, keyed, self._shared, title).values(), strict=True))


class GridPool(FilePool):
    """A grid's models, trained when they are first asked for."""

    def __init__(
        self, recipes: Mapping[Candidate, Recipe], runner: JobRunner, shared: work.SharedInputs
    ) -> None:
        models = {
            each: work.SavedModel(model_path(shared.folder, each.name), recipe.architecture)
            for each, recipe in recipes.items()
        }
        super().__init__(models, runner, shared)
        self._recipes = recipes

    def _inspect(self, candidates: Sequence[Candidate]) -> list[Values]:
        for epochs in sorted({each.epochs or 0 for each in candidates}):
            due = {
                each: (
                    self._recipes[each],
                    self.models[each].path,
                    checkpoint_path(self._shared.folder, each.name),
                )
                for each in candidates
                if (each.epochs or 0) == epochs
            }
            records = self._run(work.train, due, f"epoch {epochs}" if epochs else "training")
            self.train_seconds |= {each: record["train_seconds"] for each, record in records.items()}
        return super()._inspect(candidates)


def _is_miscounted(record: work.Record) -> bool:
    """Version 1, whose records lack `targets`, left a file out of the worst case if any attack skipped it."""
    totals = [total for _, total in record["counts"].values()]
    return "targets" not in record and record["counts"]["worst_case_robustness"][1] < max(totals)


def _rates(counts: Mapping[str, Sequence[int]]) -> dict[str, Rate]:
    return {name: Rate(*pair) for name, pair in counts.items()}
