"""How rules are learnt."""

from dataclasses import dataclass

from bytewall.errors import BytewallError
from bytewall.rules.goodware import BUNDLED
from bytewall.training.settings import Settings

NO_BUNDLED_SET = "none"


@dataclass(frozen=True)
class RuleSettings(Settings):
    """`tolerate_flips` is the most flipped training labels that a detection may be proved to survive.

    `goodware` names sets that add to the bundled one. `NO_BUNDLED_SET` among them leaves that one out.
    """

    tolerate_flips: int = 0
    goodware: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.tolerate_flips, int) and self.tolerate_flips >= 0):
            raise BytewallError(f"tolerate_flips is a whole number of labels, not {self.tolerate_flips}")

    @property
    def inputs(self) -> tuple[str, ...]:
        """The files of the user's own goodware sets."""
        return tuple(name for name in self.goodware or () if name != NO_BUNDLED_SET)

    @property
    def goodware_files(self) -> tuple[str, ...]:
        return self.inputs if NO_BUNDLED_SET in (self.goodware or ()) else (str(BUNDLED), *self.inputs)
