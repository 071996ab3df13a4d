"""How a command ends."""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FELL_SHORT = 1
    NEVER_STARTED = 2
    INVALID = 3


class CannotStart(Exception):
    """The user has something to put right. The message says what, and is shown with no traceback."""
