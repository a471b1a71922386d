"""The rules, and a file's score: the highest of any rule's matched grams, divided by its scale."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bytewall.detectors.model_file import checked_record, under
from bytewall.detectors.protocol import RULES, Arrays, Attribution
from bytewall.detectors.readings import Reading
from bytewall.errors import BytewallError
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.grams import GramTable, compiled, keys_of
from bytewall.rules.matching import Matcher, Matches, counts_needed, match_readings
from bytewall.rules.traits.model import Traits

if TYPE_CHECKING:
    from bytewall.networks.engine.net import Net
    from bytewall.proofs.evidence import Evidence

# Where a threshold stays if the benign files are too few to set it: half to three quarters of a core rule.
NATURAL_THRESHOLDS = 1.0, 1.5
VOTED = "voted"
_BACKGROUND, _TRAITS = "background.", "traits."
KINDS = ("core", "text", "shared", "build", VOTED)
_PAIR_TYPES = {"grams": np.uint64, "owners": np.int32}
_RULE_TYPES = {
    "scales": np.float32,
    "kinds": np.int32,
    "families": np.int32,
    "supports": np.int32,
    "flips": np.int32,
}


@dataclass(frozen=True, eq=False)
class Rule:
    grams: np.ndarray
    scale: float  # the count that scores 1
    kind: str
    family: str | None = None
    support: int = 0  # the malicious training files that it matches
    flips: int = 0  # of training labels, which it is proved to survive


@dataclass(frozen=True)
class Background:
    """For updating rules: sorted hashes of the grams that are common in benign files, and how common."""

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))


class RuleSet:
    """Each (gram, rule) pair is one entry of `grams` and `owners`, in the order of the grams' keys.

    A gram's *place* is the index of its first entry, and a rule's *number* indexes the other arrays.
    """

    architecture: ClassVar[str] = RULES
    default_method: ClassVar[str] = "plain"
    certifies: ClassVar[bool] = True
    differentiable: ClassVar[bool] = False
    exports: ClassVar[tuple[str, ...]] = ("onnx", "yara")
    max_bytes: int | None = None
    explanation_limit = 128 << 20

    def __init__(self, arrays: Arrays | None = None, family_names: Sequence[str] = ()) -> None:
        arrays = arrays or {name: np.zeros(0, kind) for name, kind in (_PAIR_TYPES | _RULE_TYPES).items()}
        self._arrays, self._family_names = arrays, list(family_names)
        self.grams, self.owners, self.scales = arrays["grams"], arrays["owners"], arrays["scales"]
        self.kinds, self.flips, self.table = arrays["kinds"], arrays["flips"], GramTable(self.grams)
        self.background = Background()
        self.traits: Traits | None = None

    @classmethod
    def untrained(cls, seed: int) -> Self:
        return cls()

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> Self:
        names = sorted({rule.family for rule in rules if rule.family})
        numbers = {name: number for number, name in enumerate(names)}
        grams = np.concatenate([np.zeros(0, np.uint64), *(rule.grams for rule in rules)])
        order = np.argsort(keys_of(grams), kind="stable")
        values = {
            "grams": grams[order],
            "owners": np.repeat(np.arange(len(rules)), [len(rule.grams) for rule in rules])[order],
            "scales": [rule.scale for rule in rules],
            "kinds": [KINDS.index(rule.kind) for rule in rules],
            "families": [numbers.get(rule.family or "", -1) for rule in rules],
            "supports": [rule.support for rule in rules],
            "flips": [rule.flips for rule in rules],
        }
        types = _PAIR_TYPES | _RULE_TYPES
        return cls({name: np.asarray(values[name], kind) for name, kind in types.items()}, names)

    def with_supports(self, supports: np.ndarray) -> Self:
        """An inherited rule keeps the support that it had, if that is more."""
        supports = np.maximum(self._arrays["supports"], supports)
        return type(self)(self._arrays | {"supports": supports.astype(np.int32)}, self._family_names)

    def with_background(self, background: Background) -> Self:
        self.background = background
        return self

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, number: int) -> Rule:
        kind, support = KINDS[self.kinds[number]], int(self._arrays["supports"][number])
        grams = self.grams[self._entries(number)]
        return Rule(
            grams, float(self.scales[number]), kind, self.family(number), support, int(self.flips[number])
        )

    def __iter__(self) -> Iterator[Rule]:
        return (self[number] for number in range(len(self)))

    def family(self, number: int) -> str | None:
        family = self._arrays["families"][number]
        return self._family_names[family] if family >= 0 else None

    def name(self, number: int) -> str:
        """Also an identifier in YARA."""
        family = re.sub("[^A-Za-z0-9]+", "_", self.family(number) or "").strip("_")[:64]
        return "_".join(filter(None, [KINDS[self.kinds[number]], family, str(number)]))

    def members(self, number: int) -> np.ndarray:
        """A rule's grams, as the places at which the table finds them."""
        return np.searchsorted(self.table.keys, self.table.keys[self._entries(number)])

    def _entries(self, number: int) -> np.ndarray:
        order, starts = self._by_rule
        return order[starts[number] : starts[number + 1]]

    @cached_property
    def _by_rule(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(self.owners, minlength=len(self))
        return np.argsort(self.owners, kind="stable"), np.append(0, np.cumsum(sizes))

    def rule_scores(self, places: np.ndarray, *, plain: bool = False) -> np.ndarray:
        """Of a file in which the table found these places. Exports divide in single precision too."""
        keys = self.table.keys
        if not plain:
            return compiled().count_by_rule(places, keys, self.owners, len(self)) / self.scales
        firsts = np.unique(places)
        spans = zip(firsts.tolist(), np.searchsorted(keys, keys[firsts], "right").tolist(), strict=True)
        counts = np.bincount(self.owners[[at for span in spans for at in range(*span)]], minlength=len(self))
        return counts.astype(np.float32) / self.scales

    def needed(self, number: int, threshold: float) -> int | None:
        """The fewest of a rule's grams that reach `threshold`, if any number does."""
        (count,) = counts_needed(self.scales[[number]], threshold)
        return int(count) if count <= len(self._entries(number)) else None

    def can_reach(self, threshold: float) -> np.ndarray:
        """Which rules have enough grams for it."""
        return counts_needed(self.scales, threshold) <= np.bincount(self.owners, minlength=len(self))

    def read(
        self, readings: Iterable[Reading], *, certify_at: float | None = None, one_off: bool = False
    ) -> Iterator[Reading]:
        return match_readings(self, readings, certify_at, one_off)

    def attribute(self, content: bytes, steps: int | None) -> Attribution:
        from bytewall.rules.evidence import attribution_of

        attribution = attribution_of(Matcher(self, one_off=True).find([content]))
        return replace(attribution, resemblance=self.traits.weigh(content) if self.traits else None)

    def evidence_in(self, content: np.ndarray, threshold: float) -> "Evidence":
        from bytewall.rules.evidence import evidence_of

        places, offsets = self.table.find(content)
        return evidence_of(Matches(self, places, offsets, len(content), self.rule_scores(places)), threshold)

    def editable(self) -> "Net":
        raise BytewallError("rules are not a network, and have no gradient")

    def export(self, form: str, threshold: float) -> bytes:
        if form == "onnx":
            from bytewall.rules.onnx_graph import build_graph

            return build_graph(self, threshold)
        from bytewall.rules.yara import as_yara

        return as_yara(self, threshold).encode()

    def place(self, device: str | None) -> Self:
        """Rules run on the CPU, where a core matches faster than a disk reads."""
        if device not in (None, "cpu"):
            from bytewall.networks.devices import choose_device

            choose_device(device)  # to refuse one that is not there
        return self

    def settings(self) -> dict[str, Any]:
        return {"gram_bytes": GRAM_BYTES, "families": self._family_names}

    def arrays(self) -> Arrays:
        return self._arrays

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: Arrays, module: Any) -> Self:
        """The kernels index without checking, so everything that they rely on is checked here."""
        names = settings["families"]
        if settings["gram_bytes"] != GRAM_BYTES or not (
            isinstance(names, list) and all(isinstance(name, str) for name in names)
        ):
            raise ValueError("its settings are malformed")
        arrays = {"flips": np.zeros(arrays["scales"].shape, np.int32)} | arrays  # which earlier models lack
        for types, size in (_PAIR_TYPES, arrays["grams"].size), (_RULE_TYPES, arrays["scales"].size):
            if any(
                arrays[name].dtype != kind or arrays[name].shape != (size,) for name, kind in types.items()
            ):
                raise ValueError("its rules are malformed")
        rules = cls(arrays, names)
        if not rules._is_sound():
            raise ValueError("its rules are out of order or out of range")
        return rules

    def records(self) -> Arrays:
        records = {_BACKGROUND + name: array for name, array in vars(self.background).items()}
        traits = self.traits.arrays() if self.traits else {}
        return records | {_TRAITS + name: array for name, array in traits.items()}

    def restore_records(self, records: Arrays) -> None:
        self.background = checked_record(Background(**under(_BACKGROUND, records)), "benign grams")
        self.traits = Traits.restore(traits) if (traits := under(_TRAITS, records)) else None

    def _is_sound(self) -> bool:
        keys, owners, arrays = self.table.keys, self.owners, self._arrays
        bounds = {
            "owners": (0, len(self)),
            "kinds": (0, len(KINDS)),
            "families": (-1, len(self._family_names)),
        }
        bounds |= {"scales": (1, 1 << 24), "flips": (0, 1 << 31)}
        ascending = (keys[1:] > keys[:-1]) | ((keys[1:] == keys[:-1]) & (owners[1:] > owners[:-1]))
        inside = (
            ((low <= arrays[name]) & (arrays[name] < high)).all() for name, (low, high) in bounds.items()
        )
        return bool(ascending.all()) and all(inside)
