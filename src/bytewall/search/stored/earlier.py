"""Searches that an earlier Bytewall began. `open_search` reads the version, and no other code knows it."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits
from bytewall.errors import BytewallError
from bytewall.jobs.ledger import stored_fingerprint
from bytewall.search.grid import PAPER_GRID, Lists, Recipe, recipe_for, setting_names
from bytewall.search.pools.architectures import Architecture
from bytewall.search.pools.choosing import in_halves
from bytewall.search.results import Candidate
from bytewall.search.stored.begun import StoredSearch, attack_families
from bytewall.training.version_1 import split_file_by_file

_EARLIER_ATTACKS = ("kreuk", "pool-aware", "disp", "ipr", "few-byte")
_EARLIER_BUDGETS = [0.01, 0.03, 0.05]
_VERSION_2_ATTACKS = [
    *(f"{family}-{budget}" for family in _EARLIER_ATTACKS[:3] for budget in _EARLIER_BUDGETS),
    *_EARLIER_ATTACKS[3:],
]


def open_search(folder: Path) -> StoredSearch:
    fingerprint = stored_fingerprint(folder)
    if not fingerprint or "version" in fingerprint:
        return StoredSearch(fingerprint)
    return _Version2(fingerprint) if "attacks" in fingerprint else _Version1(fingerprint)


def refusal(lacking: str) -> BytewallError:
    return BytewallError(
        f"the folder holds a search of an earlier Bytewall, which had no {lacking}; choose another folder, "
        "where --models can rank this one's models, or pass --overwrite to start afresh"
    )


class _Version2(StoredSearch):
    """It had one architecture and the paper's four lists, and maximised mean robustness by default."""

    keeps_thresholds = True
    tells_architectures_apart = False
    has_objectives_of_all_files = False
    _usual_attacks_recorded: Mapping[str, Any] = {"attacks": _VERSION_2_ATTACKS}

    @property
    def attacks(self) -> list[str]:
        return list(_EARLIER_ATTACKS)

    @property
    def model_names(self) -> list[str]:
        grid = self.fingerprint.get("grid")
        return [_name(*values) for values in product(*(grid[name] for name in PAPER_GRID))] if grid else []

    def grid(
        self, parts: Sequence[Lists], architectures: Sequence[Architecture], defaults: Mapping[str, Any]
    ) -> tuple[dict[Candidate, Recipe], dict[str, Any]]:
        lists, architecture = parts[0], architectures[0]
        if len(parts) > 1 or len(architectures) > 1 or lists.keys() != PAPER_GRID.keys():
            raise refusal("such grid")
        if not PAPER_GRID.keys() <= setting_names(architecture):
            raise refusal(architecture.name)
        if (method := self._method(architecture)) == "plain":
            lists = lists | {"budget": lists["budget"][:1]}
        models = {}
        for values in product(*lists.values()):
            chosen = dict(zip(lists, values, strict=True))
            recipe = recipe_for(architecture, {**defaults, **chosen, "method": method})
            models[Candidate.of(_name(*values), architecture.name, chosen)] = recipe
        return models, {"grid": lists, "arch": architecture.name}

    def fingerprint_of(
        self, attack_options: Mapping[str, Any], fpr: float | None, modules: Mapping[str, str]
    ) -> dict[str, Any]:
        """An option that it never had makes the fingerprint differ."""
        recorded = {name: attack_options[name] for name in ("seed", "targets", "iterations")}
        families = attack_families(attack_options)
        are_usual = set(families) == set(_EARLIER_ATTACKS)
        recorded |= self._usual_attacks_recorded if are_usual else {"attacks": families}
        if attack_options["budgets"] != _EARLIER_BUDGETS:
            recorded["budgets"] = attack_options["budgets"]
        return recorded | {name: value for name, value in (("fpr", fpr), ("modules", modules)) if value}

    def _method(self, architecture: Architecture) -> str:
        return architecture.scorer.default_method


class _Version1(_Version2):
    """It also split files one by one, and trained every network with GreedyBlock."""

    _usual_attacks_recorded: Mapping[str, Any] = {}

    def grid_splits(self, usual: Splits, samples: Sequence[Sample], seed: int) -> Splits:
        if (by_file := split_file_by_file(samples, seed)) != usual:
            self.note(
                "This search's split ignores near-copies. They are left out of its test figures, but may "
                "flatter its standings."
            )
        return by_file

    def folder_splits(self, usual: Splits, unseen_by_hash: Sequence[Sample], seed: int) -> Splits:
        if (halves := in_halves([[each] for each in unseen_by_hash], seed, by_time=False)) != usual:
            self.note(
                "This search chooses its winner on a random half of the files, whatever their split, dates "
                "and near-copies, which may flatter its test figures."
            )
        return halves

    def run_id(self, fingerprint: Mapping[str, Any]) -> None:
        return None

    def _method(self, architecture: Architecture) -> str:
        if architecture.scorer.default_method != "greedyblock":
            self.note("This search trains with greedyblock, which `train` does not.")
        return "greedyblock"


def _name(*values: float) -> str:
    return "budget{}-dense{}-input{}-epochs{}".format(*values)
