"""All that the rest of Bytewall knows of an architecture. Nothing here needs torch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np

from bytewall.detectors.readings import Reading
from bytewall.errors import BytewallError

if TYPE_CHECKING:
    from bytewall.networks.engine.net import Net
    from bytewall.proofs.evidence import Evidence

Arrays = dict[str, np.ndarray]


class Architecture(NamedTuple):
    """Where its `Scorer` and its `Trainer` are. They go by name, so that only the libraries in use load."""

    scorer: str
    trainer: str = "networks.training.trainer.NetworkTrainer"

    @property
    def is_network(self) -> bool:
        return self.scorer.startswith("networks.")


DEFAULT_ARCHITECTURE = RULES = "rules"
ARCHITECTURES = {
    RULES: Architecture("rules.ruleset.RuleSet", "rules.learning.trainer.RuleTrainer"),
    "malconv": Architecture("networks.malconv.MalConv"),
    "avastnet": Architecture("networks.avastnet.AvastNet"),
    "certified": Architecture("networks.certified.CertifiedNet"),
}
CUSTOM = "custom"  # a user's own module, which has no name to choose it by
_STORED_ARCHITECTURES = ARCHITECTURES | {CUSTOM: Architecture("networks.custom.CustomNet")}


@dataclass(frozen=True)
class Match:
    """How far a file matches one rule."""

    rule: str
    family: str | None
    held: int  # of the rule's grams
    grams: int
    needed: Callable[[float], int | None]  # for a threshold; None if all are too few
    runs: list[tuple[int, int]]  # where the matched bytes start and stop


@dataclass(frozen=True)
class Word:
    """A word in a file, where it first stands, and what it adds to the trait score."""

    text: str
    offset: int
    attribution: float


@dataclass(frozen=True)
class Resemblance:
    """A file's trait score, and the words behind it. Those that point most to malware come first."""

    score: float
    threshold: float
    words: list[Word]


@dataclass(frozen=True)
class Attribution:
    """Each byte's share of `score - baseline_score`, positive towards malicious."""

    score: float
    baseline_score: float
    shares: np.ndarray
    steps: int  # of integrated gradients; 0 where the shares are exact
    baseline: Literal["nothing", "padding", "benign files"]
    match: Match | None = None
    resemblance: Resemblance | None = None


class Scorer(Protocol):
    """An architecture with its learnt values. A `Detector` adds the threshold and the history."""

    architecture: ClassVar[str]
    certifies: ClassVar[bool]  # it gives certificates
    differentiable: ClassVar[bool]  # it is `editable`
    exports: ClassVar[tuple[str, ...]]  # the forms that `export` takes: "onnx", "yara"
    default_method: ClassVar[str]  # of training
    max_bytes: int | None  # where it cuts files off
    explanation_limit: int  # in bytes

    @classmethod
    def untrained(cls, seed: int) -> Self: ...

    def read(
        self, readings: Iterable[Reading], *, certify_at: float | None = None, one_off: bool = False
    ) -> Iterator[Reading]:
        """Fill in each reading, in order. With `certify_at`, files above that threshold get a certificate.

        A small `one_off` job skips the compiled kernels, which take longer to load than it runs.
        """

    def attribute(self, content: bytes, steps: int | None) -> Attribution: ...

    def evidence_in(self, content: np.ndarray, threshold: float) -> "Evidence":
        """If it `certifies`: every gram that the verdict "malicious" rests on."""

    def editable(self) -> "Net":
        """The same scores as a net, which `OpenFiles` can edit and differentiate."""

    def export(self, form: str, threshold: float) -> bytes:
        """The content of a file that gives the same verdicts in another tool."""

    def place(self, device: str | None) -> Self:
        """Move to that device, or to the best there is."""

    def settings(self) -> dict[str, Any]: ...

    def arrays(self) -> Arrays: ...

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: Arrays, module: Any) -> Self:
        """From what `settings` and `arrays` gave. They come from a file, so nothing is trusted."""

    def records(self) -> Arrays:
        """What it keeps of its training files for explanations and updates. No score depends on these."""

    def restore_records(self, records: Arrays) -> None:
        """From what `records` gave, which is not trusted either."""


def architecture_named(name: str, *, stored: bool = True) -> Architecture:
    """A name that is not `stored` in a model is the user's choice, and so cannot be `CUSTOM`."""
    known = _STORED_ARCHITECTURES if stored else ARCHITECTURES
    if name not in known:
        raise BytewallError(f"unknown architecture {name!r}; choose from {', '.join(ARCHITECTURES)}")
    return known[name]


def scorer_class(architecture: str, *, stored: bool = False) -> type[Scorer]:
    return class_at(architecture_named(architecture, stored=stored).scorer)


def class_at(home: str) -> Any:
    module, _, name = home.rpartition(".")
    return getattr(import_module(f"bytewall.{module}"), name)
