"""The errors that mean "nothing ran". The command exits 2 for each."""

import os

from nyx_orch.orchestrator.redaction import REDACTOR


class Refused(Exception):
    """Wrong usage, bad input or a missing permission. The message is for the user, and is masked."""

    def __str__(self) -> str:
        return REDACTOR.text(super().__str__())


class BadOption(Refused):
    """A wrong value for what the command calls `flag`."""

    def __init__(self, flag: str, message: str) -> None:
        super().__init__(message)
        self.flag = flag


def why(error: OSError) -> str:
    """The system's words for it, to end a sentence with."""
    words = error.strerror or str(error)
    return words.lower() if error.errno and words == os.strerror(error.errno) else words
