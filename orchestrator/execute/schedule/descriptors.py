"""The limit on open files of a process that runs specs."""

import resource
from contextlib import suppress


def allow_many_descriptors() -> None:
    """The usual soft limit, 256 on macOS, is less than a few busy relays need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(8192, hard) if hard > 0 else 8192), hard))
