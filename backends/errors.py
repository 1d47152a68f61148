"""What can go wrong in a backend. Each message is written for the user and stands alone."""


class SandboxError(Exception):
    """Base of all backend errors."""


class BackendUnavailable(SandboxError):
    """The backend cannot run on this host, so selection moves down the ladder."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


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
