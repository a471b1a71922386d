"""Exit codes, as in clamscan."""

FOUND_EXIT = 1
ERROR_EXIT = 2


class CommandExit(SystemExit):
    """An exit code that a command chose, and not Python or a library."""
