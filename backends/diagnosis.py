"""Which backends work on this host, and which one each lane would get."""

from dataclasses import dataclass

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.backends.selection import Selector, fallback_order


@dataclass(frozen=True, kw_only=True)
class BackendState:
    name: str
    available: bool
    strength: str | None = None
    isolation: str | None = None
    reason: str | None = None
    remedy: str | None = None


@dataclass(frozen=True)
class LaneState:
    # None if `apply` would refuse.
    backend: str | None
    reason: str
    # Those ahead of it in the lane's fallback order.
    stronger: tuple[str, ...]


def backend_state(selector: Selector, name: str) -> BackendState:
    try:
        found = selector.probe(name)
    except SandboxError as error:
        # An image that is not there, say. `apply` would refuse, but the rest is still worth knowing.
        found = BackendUnavailable(str(error))
    if isinstance(found, BackendUnavailable):
        return BackendState(name=name, available=False, reason=found.reason, remedy=found.hint or None)
    return BackendState(
        name=name, available=True, strength=found.strength.name.lower(), isolation=found.isolation
    )


def lane_state(selector: Selector, lane: Lane, backends: dict[str, BackendState]) -> LaneState:
    names = fallback_order(lane)
    try:
        choice = selector.choose(lane)
    except SandboxError as error:
        return LaneState(None, str(error), tuple(name for name in names if not backends[name].available))
    # An image selects docker, whatever else works.
    name = choice.backend.name
    return LaneState(name, choice.reason, () if name == "docker" else names[: names.index(name)])
