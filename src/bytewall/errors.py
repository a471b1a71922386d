"""The one exception that users are meant to see."""


class BytewallError(Exception):
    """Bad input or an unusable setting. The message names the file or option, and the cause."""
