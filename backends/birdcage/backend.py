"""Choose birdcage's tier by trying each."""

import os
import sys

from nyx_orch.backends.contract import Backend, Needs
from nyx_orch.backends.errors import (
    BackendUnavailable,
    ConfigError,
    SandboxError,
    Shortage,
    raise_if_shortage,
)

TIER_VARIABLE = "NYX_ORCH_BIRDCAGE_TIER"
TIERS = ("namespaces", "landlock")


def open_backend(needs: Needs) -> Backend:
    if sys.platform == "darwin":
        from nyx_orch.backends.birdcage.seatbelt import open_seatbelt

        return open_seatbelt(needs)
    if sys.platform != "linux":
        raise BackendUnavailable("it runs on Linux and macOS only", "use the docker backend")
    return _open_on_linux()


def _open_on_linux() -> Backend:
    from nyx_orch.backends.birdcage.linux import open_tier

    pinned = os.environ.get(TIER_VARIABLE)
    if pinned and pinned not in TIERS:
        raise ConfigError(f"{TIER_VARIABLE} is {pinned!r}: it must be {' or '.join(TIERS)}")
    reasons = []
    for tier in [pinned] if pinned else TIERS:
        try:
            return open_tier(tier)
        except Shortage:
            raise
        except (SandboxError, OSError) as error:
            reasons.append(f"{tier} tier: {error}")
            raise_if_shortage(reasons[-1])
    raise BackendUnavailable(
        "; ".join(reasons),
        f"unset {TIER_VARIABLE}"
        if pinned
        else "use Linux 5.13 or later on x86_64 or aarch64, with landlock among the kernel's lsm= modules",
    )
