"""Resuming a search that an earlier Bytewall began. Its jobs hold only for the choices made then.

Version 1 split files one by one, and trained every network with GreedyBlock. Versions 1 and 2 had one
architecture and the paper's four lists, kept every threshold, and maximised mean robustness by default.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from bytewall.attacks.plan import ALL_ATTACKS
from bytewall.errors import BytewallError
from bytewall.search.grid import PAPER_GRID, Lists, Recipe, recipe_for
from bytewall.search.pools.architectures import Architecture
from bytewall.search.results import Candidate

VERSION = 3
KEEPS_SETTINGS = "It keeps the settings that it began with; --overwrite starts afresh."
_EARLIER_ATTACKS = ("kreuk", "pool-aware", "disp", "ipr", "few-byte")
_EARLIER_BUDGETS = [0.01, 0.03, 0.05]
_VERSION_2_ATTACKS = [
    *(f"{family}-{budget}" for family in _EARLIER_ATTACKS[:3] for budget in _EARLIER_BUDGETS),
    *_EARLIER_ATTACKS[3:],
]


@dataclass(frozen=True)
class StoredSearch:
    """The search in a folder, by its fingerprint. That is empty for a new search."""

    fingerprint: Mapping[str, Any]

    @property
    def version(self) -> int:
        if not self.fingerprint:
            return VERSION
        return self.fingerprint.get("version", 2 if "attacks" in self.fingerprint else 1)

    @property
    def is_current(self) -> bool:
        return self.version not in (1, 2)

    @property
    def attacks(self) -> list[str] | None:
        """The families of attack that it began with. Later ones would not compare with its finished jobs."""
        if not self.is_current:
            return list(_EARLIER_ATTACKS)
        return self.fingerprint.get("attacks")

    @property
    def model_names(self) -> list[str]:
        """Of the models that it trains."""
        grid = self.fingerprint.get("grid", {})
        if self.is_current or not grid:
            return list(grid)
        return [_name(*values) for values in product(*(grid[name] for name in PAPER_GRID))]

    def fingerprint_of(
        self, attack_options: Mapping[str, Any], fpr: float | None, modules: Mapping[str, str]
    ) -> dict[str, Any]:
        """These options as its version records them. One that it never had makes the fingerprint differ."""
        families = list(dict.fromkeys(attack.family for attack in attack_options["attacks"]))
        if self.is_current:
            return {**attack_options, "attacks": families, "fpr": fpr, "modules": modules, "version": VERSION}
        recorded = {name: attack_options[name] for name in ("seed", "targets", "iterations")}
        if set(families) != set(_EARLIER_ATTACKS):
            recorded["attacks"] = families
        elif self.version == 2:
            recorded["attacks"] = _VERSION_2_ATTACKS
        if attack_options["budgets"] != _EARLIER_BUDGETS:
            recorded["budgets"] = attack_options["budgets"]
        return recorded | {name: value for name, value in (("fpr", fpr), ("modules", modules)) if value}

    def notes_on_attacks(self) -> list[str]:
        if self.attacks is None or not (
            missing := [each for each in ALL_ATTACKS if each not in self.attacks]
        ):
            return []
        return [
            f"This search began without {', '.join(missing)}; `evaluate` runs every attack. {KEEPS_SETTINGS}"
        ]

    def refuse(self, what: str) -> BytewallError:
        return BytewallError(
            f"the folder holds a search of an earlier Bytewall, which had no {what}; choose another folder, "
            "where --models can rank this one's models, or pass --overwrite to start afresh"
        )

    def grid(
        self, parts: Sequence[Lists], architectures: Sequence[Architecture], defaults: Mapping[str, Any]
    ) -> tuple[dict[Candidate, Recipe], dict[str, Any]]:
        """The models of an earlier version's grid, and its part of the fingerprint."""
        lists, architecture = parts[0], architectures[0]
        if len(parts) > 1 or len(architectures) > 1 or lists.keys() != PAPER_GRID.keys():
            raise self.refuse("such grid")
        method = "greedyblock" if self.version == 1 else architecture.scorer.default_method
        if method == "plain":
            lists = lists | {"budget": lists["budget"][:1]}
        models = {}
        for values in product(*lists.values()):
            chosen = dict(zip(lists, values, strict=True))
            recipe = recipe_for(architecture, {**defaults, **chosen, "method": method})
            models[Candidate.of(_name(*values), architecture.name, chosen)] = recipe
        return models, {"grid": lists, "arch": architecture.name}


def _name(*values: float) -> str:
    return "budget{}-dense{}-input{}-epochs{}".format(*values)
