"""What a kind of step lets conditions and outputs look at. Every step has an output and a duration."""

from dataclasses import dataclass
from enum import StrEnum


class Fact(StrEnum):
    # An exit code or a signal, stderr, and the files of a view.
    PROCESS = "process"
    EXCEPTION = "exception"
    # An HTTP status and headers.
    RESPONSE = "response"


@dataclass(frozen=True)
class Shows:
    facts: frozenset[Fact]
    # For the error about a condition that needs another fact: what to call the step, and what to use.
    called: str
    hint: str
