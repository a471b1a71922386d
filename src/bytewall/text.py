"""Users' text, made safe to show."""


def printable(text: object) -> str:
    """Control characters become their escapes, so that they can steer no terminal and break no document."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)
