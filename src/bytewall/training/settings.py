"""The settings that every architecture has. Each adds its own in a subclass.

`--help` shows their defaults, so nothing here may load NumPy.
"""

from dataclasses import dataclass

from bytewall.errors import BytewallError


@dataclass(frozen=True)
class Settings:
    """`method` is how the training files are augmented. `fpr` is the rate that the threshold is set for."""

    arch: str = "rules"
    method: str = "plain"
    seed: int = 0
    fpr: float | None = None

    def __post_init__(self) -> None:
        if self.fpr is not None and not 0 < self.fpr < 1:
            raise BytewallError(f"fpr is a fraction between 0 and 1 (0.001 is 0.1%), not {self.fpr}")
        if self.seed < 0:
            raise BytewallError(f"seed must not be negative, not {self.seed}")

    @property
    def inputs(self) -> tuple[str, ...]:
        """The files that these settings name, which no output may replace."""
        return ()
