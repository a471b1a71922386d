"""Why a file was not examined, under the names that ClamAV's clients know."""

from dataclasses import dataclass, field

from bytewall.corpus.files.locations import Layer
from bytewall.corpus.sample import Problem, UnreadableError
from bytewall.errors import BytewallError

BROKEN = "Heuristics.Broken.Archive"
OVER_LIMIT = "Heuristics.Limits.Exceeded"
UNSUPPORTED = "Heuristics.Unsupported.Archive"


class UnexaminedError(BytewallError):
    heuristic: str | None = BROKEN


class LimitError(UnexaminedError):
    heuristic: str | None = OVER_LIMIT


class ExhaustedError(LimitError):
    """Ends the whole file on disk, not just the member at hand."""


class CancelledError(ExhaustedError):
    """It says nothing about the file, so a mail filter should try again later."""

    heuristic = None


class UnsupportedError(UnexaminedError):
    heuristic = UNSUPPORTED


class LockedError(UnexaminedError):
    def __init__(self, clamav_format: str) -> None:
        takes_password = clamav_format not in ("RAR", "OLE2")
        super().__init__(
            "wrong password for this archive; give it with --password"
            if takes_password
            else f"{clamav_format} data that is locked with a password; unpack it and give its files"
        )
        self.heuristic = f"Heuristics.Encrypted.{clamav_format}"


@dataclass(frozen=True, slots=True)
class Unexamined(Problem):
    """A problem that a scan has met, with the containers around it from the outermost inwards."""

    heuristic: str | None = None
    layers: tuple[Layer, ...] = field(default=(), compare=False)


def heuristic_for(error: BaseException) -> str | None:
    """None if the fault lies with the disk or the system, and not with the content."""
    if isinstance(error, UnreadableError) and error.__cause__:
        return heuristic_for(error.__cause__)
    if isinstance(error, UnexaminedError):
        return error.heuristic
    if isinstance(error, MemoryError):
        return OVER_LIMIT
    return None if isinstance(error, OSError) and error.strerror else BROKEN


def harmless(path: str, reason: str, searching: bool, layers: tuple[Layer, ...]) -> Problem:
    """A problem that hides no program from a scan."""
    if searching:
        return Unexamined(path, reason, "not-pe", None, layers)
    return Problem(path, reason, "not-pe" if reason.startswith("not a PE file") else "unreadable")


def problem_of(path: str, error: Exception, searching: bool, layers: tuple[Layer, ...] = ()) -> Problem:
    problem = Problem.from_error(path, error)
    if not searching:
        return problem
    return Unexamined(problem.path, problem.reason, problem.kind, heuristic_for(error), layers)
