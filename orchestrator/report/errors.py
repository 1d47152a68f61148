"""What can go wrong with a record or a report."""

import os

from nyx_orch.orchestrator.errors import Refused


class ReportError(Refused):
    """A record cannot be read, or a report cannot be written."""


def why(error: OSError) -> str:
    """The system's words for it, to end a sentence with."""
    words = error.strerror or str(error)
    return words.lower() if error.errno and words == os.strerror(error.errno) else words
