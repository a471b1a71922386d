"""How rules are learnt."""

from dataclasses import dataclass

from bytewall.errors import BytewallError
from bytewall.training.settings import Settings


@dataclass(frozen=True)
class RuleSettings(Settings):
    """`tolerate_flips` is the most flipped training labels that a detection may be proved to survive."""

    tolerate_flips: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.tolerate_flips, int) and self.tolerate_flips >= 0):
            raise BytewallError(f"tolerate_flips is a whole number of labels, not {self.tolerate_flips}")
