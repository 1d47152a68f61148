"""What can go wrong in a backend. Each message is written for the user and stands alone."""

import errno
import os
from typing import NamedTuple

_SHORTAGES = (
    errno.EMFILE,
    errno.ENFILE,
    errno.EAGAIN,
    errno.ENOMEM,
    errno.ENOBUFS,
    errno.ENOSPC,
    errno.EDQUOT,
)


class MissingGrant(NamedTuple):
    """The flag with which the operator would lift a refusal."""

    flag: str
    value: str | None = None

    def __str__(self) -> str:
        return f"{self.flag} {self.value}" if self.value else self.flag


class SandboxError(Exception):
    """Base of all backend errors."""

    def __init__(self, message: str, grant: MissingGrant | None = None) -> None:
        super().__init__(message)
        self.grant = grant


class BackendUnavailable(SandboxError):
    """The backend cannot run on this host, so the automatic choice tries the next one."""

    def __init__(self, reason: str, hint: str = "", grant: MissingGrant | None = None) -> None:
        super().__init__(reason, grant)
        self.reason = reason
        self.hint = hint


class Shortage(SandboxError):
    """The host lacks descriptors, processes, memory or disk just now. That says nothing of a backend."""


class ConfigError(SandboxError):
    """The request is wrong or not permitted. Selection never falls back on this."""


class SpawnError(SandboxError):
    """The child could not be started."""


class WorkspaceError(SandboxError):
    """The view could not be made."""


class StateError(SandboxError):
    """A call came out of order, such as `wait` with no child."""


class SandboxIOError(SandboxError):
    """Contact with a running sandbox was lost, so its outcome is unknown."""


def raise_if_shortage(failure: str) -> None:
    """Raise `Shortage` if a trial failed from one. Most fail in another program, which gives only words."""
    if any(os.strerror(code).lower() in failure.lower() for code in _SHORTAGES):
        raise Shortage(f"this host is short of descriptors, processes, memory or disk: {failure}")
