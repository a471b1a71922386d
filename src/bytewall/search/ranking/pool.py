"""What a scenario may ask of a pool of models. A live search answers it, and so does a replay."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from bytewall.results import Rate
from bytewall.search.ranking.outcomes import Measurement
from bytewall.search.results import Candidate

Values = Mapping[str, float]


class Pool(ABC):
    """`proxies` and `measured` hold what has been asked for so far, and so what the search has cost."""

    def __init__(self, candidates: Iterable[Candidate]) -> None:
        self.candidates = list(candidates)
        self.proxies: dict[Candidate, Values] = {}
        self.measured: dict[Candidate, Measurement] = {}
        self.certified: dict[Candidate, dict[str, Rate]] = {}  # by budget; empty without a proof
        self.certified_budgets: list[str] = []  # its keys, in rising order
        # For the report, where they are known.
        self.fprs: dict[Candidate, Rate] = {}
        self.train_seconds: dict[Candidate, float] = {}

    def inspect(self, candidates: Iterable[Candidate]) -> None:
        """Train these models if need be, and measure their proxies."""
        if new := [each for each in candidates if each not in self.proxies]:
            self.proxies.update(zip(new, self._inspect(new), strict=True))

    def attack(self, candidates: Iterable[Candidate]) -> None:
        """Run the whole suite on these inspected models."""
        if new := [each for each in candidates if each not in self.measured]:
            self.measured.update(zip(new, self._attack(new), strict=True))

    def outcomes(self, candidates: Iterable[Candidate]) -> dict[Candidate, Values]:
        return {each: self.measured[each].outcomes() for each in candidates}

    def epochs_for(self, candidates: Iterable[Candidate]) -> int:
        """The epochs that it takes to train these models."""
        by_epochs = sorted(candidates, key=lambda each: each.epochs or 0)
        return sum({each.run: each.epochs or 0 for each in by_epochs}.values())

    @abstractmethod
    def _inspect(self, candidates: Sequence[Candidate]) -> Sequence[Values]: ...

    @abstractmethod
    def _attack(self, candidates: Sequence[Candidate]) -> Sequence[Measurement]: ...
