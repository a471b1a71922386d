"""The rules, and a file's score: the highest of any rule's matched strings, divided by its scale."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bytewall.detectors.model_file import under
from bytewall.detectors.protocol import RULES, Arrays, Attribution
from bytewall.detectors.readings import Reading
from bytewall.errors import BytewallError
from bytewall.indices import ranges
from bytewall.rules.background import Background
from bytewall.rules.matching import Matcher, Matches, counts_needed, match_readings
from bytewall.rules.rule import KINDS, TAG_BYTES, Rule, rule_name
from bytewall.rules.strings import LONGEST, SHORTEST, Strings
from bytewall.rules.table import StringTable, compiled
from bytewall.rules.traits.model import Traits

if TYPE_CHECKING:
    from bytewall.networks.engine.net import Net
    from bytewall.proofs.evidence import Evidence

NATURAL_THRESHOLDS = 1.0, 1.5  # the range of the default threshold
_BACKGROUND, _TRAITS = "background.", "traits."
_STRING_TYPES = {"content": np.uint8, "lengths": np.uint8}
_PAIR_TYPES = {"members": np.int32, "owners": np.int32}
_RULE_TYPES = {
    "scales": np.float32,
    "kinds": np.int32,
    "families": np.int32,
    "tags": np.uint64,  # eight ASCII characters, filled up with zeros
    "dates": np.float64,
    "supports": np.int32,
    "flips": np.int32,
}
_TYPES = _STRING_TYPES | _PAIR_TYPES | _RULE_TYPES


class RuleSet:
    """Each distinct string is held once. `members` and `owners` pair the numbers of strings and of rules."""

    architecture: ClassVar[str] = RULES
    default_method: ClassVar[str] = "plain"
    certifies: ClassVar[bool] = True
    differentiable: ClassVar[bool] = False
    exports: ClassVar[tuple[str, ...]] = ("onnx", "yara")
    max_bytes: int | None = None
    explanation_limit = 128 << 20

    def __init__(self, arrays: Arrays | None = None, family_names: Sequence[str] = ()) -> None:
        arrays = arrays or {name: np.zeros(0, kind) for name, kind in _TYPES.items()}
        self._arrays, self._family_names = arrays, list(family_names)
        self.members, self.owners = arrays["members"], arrays["owners"]
        self.scales, self.flips = arrays["scales"], arrays["flips"]
        self.strings = Strings(arrays["content"], arrays["lengths"])
        self.table, self.background = StringTable(self.strings), Background()
        self.traits: Traits | None = None

    @classmethod
    def untrained(cls, seed: int) -> Self:
        return cls()

    @classmethod
    def of(cls, rules: Sequence[Rule]) -> Self:
        names = sorted({rule.family for rule in rules if rule.family})
        families = {name: number for number, name in enumerate(names)}
        numbers: dict[bytes, int] = {}
        listed = chain.from_iterable(rule.strings for rule in rules)
        members = np.array([numbers.setdefault(string, len(numbers)) for string in listed], np.int32)
        strings, order = Strings.of(list(numbers)), np.argsort(members, kind="stable")
        values = {
            "content": strings.content,
            "lengths": strings.lengths,
            "members": members[order],
            "owners": np.repeat(np.arange(len(rules)), [len(rule.strings) for rule in rules])[order],
            "scales": [rule.scale for rule in rules],
            "kinds": [KINDS.index(rule.kind) for rule in rules],
            "families": [families.get(rule.family or "", -1) for rule in rules],
            "tags": np.array([rule.tag for rule in rules], f"S{TAG_BYTES}").view(np.uint64),
            "dates": [-math.inf if rule.first_seen is None else rule.first_seen for rule in rules],
            "supports": [rule.support for rule in rules],
            "flips": [rule.flips for rule in rules],
        }
        return cls({name: np.asarray(values[name], kind) for name, kind in _TYPES.items()}, names)

    def with_rules(self, rules: Sequence[Rule]) -> Self:
        """The same traits and background, with other rules."""
        changed = self.of(rules)
        changed.background, changed.traits = self.background, self.traits
        return changed

    def without(self, names: Iterable[str]) -> Self:
        """The other rules keep their names. A name that no rule has is ignored."""
        dropped = set(names)
        return self.with_rules([rule for rule in self if rule.name not in dropped]) if dropped else self

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, number: int) -> Rule:
        date = float(self._arrays["dates"][number])
        return Rule(
            strings=tuple(sorted(self.strings.take(self.members_of(number)))),
            scale=float(self.scales[number]),
            kind=KINDS[self._arrays["kinds"][number]],
            family=self.family(number),
            tag=self._tag(number),
            first_seen=date if math.isfinite(date) else None,
            support=int(self._arrays["supports"][number]),
            flips=int(self.flips[number]),
        )

    def __iter__(self) -> Iterator[Rule]:
        return (self[number] for number in range(len(self)))

    def family(self, number: int) -> str | None:
        family = self._arrays["families"][number]
        return self._family_names[family] if family >= 0 else None

    def name(self, number: int) -> str:
        return rule_name(KINDS[self._arrays["kinds"][number]], self.family(number), self._tag(number))

    def _tag(self, number: int) -> str:
        return self._arrays["tags"][number].tobytes().rstrip(b"\0").decode()

    def members_of(self, number: int) -> np.ndarray:
        """The numbers of a rule's strings."""
        members, starts = self._by_rule
        return members[starts[number] : starts[number + 1]]

    def owners_of(self, strings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rules of each of these strings in turn, and how many each string has."""
        counts = self._firsts[strings + 1] - self._firsts[strings]
        return self.owners[ranges(self._firsts[strings], counts)], counts

    @cached_property
    def _by_rule(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(self.owners, minlength=len(self))
        return self.members[np.argsort(self.owners, kind="stable")], np.append(0, np.cumsum(sizes))

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Where each string's pairs start."""
        return np.append(0, np.cumsum(np.bincount(self.members, minlength=len(self.strings))))

    def rule_scores(self, found: np.ndarray, *, plain: bool = False) -> np.ndarray:
        """Of a file in which the table found these strings. Exports divide in single precision too."""
        if not plain:
            return compiled().count_by_rule(found, self._firsts, self.owners, len(self)) / self.scales
        counts = np.bincount(self.owners_of(np.unique(found))[0], minlength=len(self))
        return counts.astype(np.float32) / self.scales

    def needed(self, number: int, threshold: float) -> int | None:
        """The fewest of a rule's strings that reach `threshold`, if any number does."""
        (count,) = counts_needed(self.scales[[number]], threshold)
        return int(count) if count <= len(self.members_of(number)) else None

    def can_reach(self, threshold: float) -> np.ndarray:
        """Which rules have enough strings for it."""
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

        found, offsets = self.table.find(content)
        return evidence_of(Matches(self, found, offsets, len(content), self.rule_scores(found)), threshold)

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
        return {"families": self._family_names}

    def arrays(self) -> Arrays:
        return self._arrays

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: Arrays, module: Any) -> Self:
        """The kernels index without checking, so everything that they rely on is checked here."""
        names = settings["families"]
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError("its settings are malformed")
        sizes = {"content": int(arrays["lengths"].sum()), "lengths": arrays["lengths"].size}
        sizes |= dict.fromkeys(_PAIR_TYPES, arrays["owners"].size)
        sizes |= dict.fromkeys(_RULE_TYPES, arrays["scales"].size)
        if any(
            (arrays[name].dtype, arrays[name].shape) != (kind, (sizes[name],))
            for name, kind in _TYPES.items()
        ):
            raise ValueError("its rules are malformed")
        rules = cls(arrays, names)
        if not rules._is_sound():
            raise ValueError("its rules are out of order or out of range")
        return rules

    def records(self) -> Arrays:
        records = {_BACKGROUND + name: array for name, array in self.background.arrays().items()}
        traits = self.traits.arrays() if self.traits else {}
        return records | {_TRAITS + name: array for name, array in traits.items()}

    def restore_records(self, records: Arrays) -> None:
        self.background = Background.restore(under(_BACKGROUND, records))
        self.traits = Traits.restore(traits) if (traits := under(_TRAITS, records)) else None

    def _is_sound(self) -> bool:
        arrays, pairs = self._arrays, self.members.astype(np.int64) << 32 | self.owners
        bounds = {
            "lengths": (SHORTEST, LONGEST + 1),
            "members": (0, len(self.strings)),
            "owners": (0, len(self)),
            "kinds": (0, len(KINDS)),
            "families": (-1, len(self._family_names)),
            "scales": (1 / 256, 1 << 24),
            "flips": (0, 1 << 31),
        }
        inside = (
            ((low <= arrays[name]) & (arrays[name] < high)).all() for name, (low, high) in bounds.items()
        )
        tags = b"0" + arrays["tags"].tobytes().replace(b"\0", b"")
        return bool((pairs[1:] > pairs[:-1]).all()) and all(inside) and tags.isalnum()
