"""Users' text, made safe to show."""

from collections.abc import Sequence


def printable(text: object) -> str:
    """Control characters become their escapes, so that they can steer no terminal and break no document."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)


def first_few(names: Sequence[str], most: int) -> str:
    """As in "a, b and 3 more"."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def counted(count: int, noun: str) -> str:
    """As in "1 file" and "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
