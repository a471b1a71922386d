"""The choices that a search began with. It must keep them, since its finished jobs hold only for those."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from bytewall.attacks.plan import ALL_ATTACKS
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits
from bytewall.results import to_plain
from bytewall.search.grid import Lists, Recipe, recipes
from bytewall.search.pools.architectures import Architecture
from bytewall.search.results import Candidate

VERSION = 3


@dataclass(frozen=True)
class StoredSearch:
    """The search in a folder, by its fingerprint, which is empty for a new search.

    `earlier.py` has a subclass for each earlier version. `notes` say where it differs from a new search.
    """

    fingerprint: Mapping[str, Any]
    notes: list[str] = field(default_factory=list)

    keeps_thresholds: ClassVar[bool] = False  # of the models in a folder
    tells_architectures_apart: ClassVar[bool] = True
    has_objectives_of_all_files: ClassVar[bool] = True

    @property
    def attacks(self) -> list[str] | None:
        """The families of attack that it began with. Later ones would not compare with its finished jobs."""
        return self.fingerprint.get("attacks")

    @property
    def model_names(self) -> list[str]:
        """Of the models that it trains."""
        return list(self.fingerprint.get("grid", {}))

    def grid(
        self, parts: Sequence[Lists], architectures: Sequence[Architecture], defaults: Mapping[str, Any]
    ) -> tuple[dict[Candidate, Recipe], dict[str, Any]]:
        """The models of a grid, and its part of the fingerprint."""
        models = recipes(parts, architectures, defaults)
        names = sorted({recipe.architecture.name for recipe in models.values()})
        return models, {"grid": {each.name: each.settings for each in models}, "arch": names}

    def grid_splits(self, usual: Splits, samples: Sequence[Sample], seed: int) -> Splits:
        return usual

    def folder_splits(self, usual: Splits, unseen_by_hash: Sequence[Sample], seed: int) -> Splits:
        return usual

    def fingerprint_of(
        self, attack_options: Mapping[str, Any], fpr: float | None, modules: Mapping[str, str]
    ) -> dict[str, Any]:
        """These options as it records them."""
        families = attack_families(attack_options)
        return {**attack_options, "attacks": families, "fpr": fpr, "modules": modules, "version": VERSION}

    def run_id(self, fingerprint: Mapping[str, Any]) -> str | None:
        """By which a stored result says which search it is from."""
        return hashlib.sha256(json.dumps(to_plain(fingerprint)).encode()).hexdigest()

    def note_missing_attacks(self) -> None:
        if self.attacks is not None and (
            missing := [each for each in ALL_ATTACKS if each not in self.attacks]
        ):
            self.note(f"This search began without {', '.join(missing)}; `evaluate` runs every attack.")

    def note(self, difference: str) -> None:
        self.notes.append(
            f"{difference} It keeps the settings that it began with; --overwrite starts afresh."
        )


def attack_families(attack_options: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(attack.family for attack in attack_options["attacks"]))
