"""On a worker: what a spec may have of it.

A path or a port means something else on each machine. So a spec gets what was sent for it, and beyond
that only what both the operator and whoever started the worker have named.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from nyx_orch.backends.contract import Strength
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cluster.messages import Bundle, Terms
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import Problem

_OFFERED_FLAGS = ("--allow-path", "--allow-write", "--allow-loopback", "--allow-host-access")
_HINT = (
    "On a cluster such a flag counts only on workers that were started with its NYX_ORCH_ALLOW_* variable."
)


def for_bundle(permissions: Permissions, bundle: Bundle, store: Path) -> Permissions:
    """The paths of its spec lead to their copies in `store`, which it may read."""
    places = {
        (store / copy, text, use): store / place
        for copy, original in bundle.folders.items()
        for (folder, text, use), place in bundle.places.items()
        if folder == original
    }
    return replace(permissions, places=places, paths=(*permissions.paths, *map(store.joinpath, bundle.sent)))


def explained(problems: list[Problem]) -> str:
    """In one line. A refusal names the flag that would permit it, which the operator may well have passed."""
    line = "; ".join(
        f"{each.place}: {each.message}" + (f" ({each.hint})" if each.hint else "") for each in problems
    )
    is_not_offered = any(each.grant and each.grant.flag in _OFFERED_FLAGS for each in problems)
    return f"{line}. {_HINT}" if is_not_offered else line


def narrowed(terms: Terms) -> Terms:
    """To what this worker offers. Raises `ValueError` for a variable that cannot be understood."""
    granted = terms.permissions
    writable, ports = _offered_paths("NYX_ORCH_ALLOW_WRITE"), os.environ.get("NYX_ORCH_ALLOW_LOOPBACK", "")
    readable = _offered_paths("NYX_ORCH_ALLOW_PATH")
    permissions = replace(
        granted,
        paths=(*_in_both(granted.paths, readable + writable), *_in_both(granted.writable, readable)),
        writable=tuple(_in_both(granted.writable, writable)),
        loopback_ports=tuple(port for port in granted.loopback_ports if str(port) in ports.split()),
        host_access=granted.host_access and _is_offered("NYX_ORCH_ALLOW_HOST_ACCESS"),
        open_network=granted.open_network and _is_offered("NYX_ORCH_ALLOW_OPEN_NETWORK"),
    )
    least = os.environ.get("NYX_ORCH_MIN_ISOLATION") or "none"
    if least.upper() not in Strength.__members__:
        raise ValueError(f"its NYX_ORCH_MIN_ISOLATION is {least!r}, and must be os, container or vm")
    return replace(
        terms,
        permissions=permissions,
        needs=replace(terms.needs, allow_open_network=permissions.open_network),
        minimum=max(terms.minimum, Strength[least.upper()]),
    )


def _is_offered(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def _offered_paths(variable: str) -> list[Path]:
    return [Path(os.path.realpath(text)) for text in os.environ.get(variable, "").split(os.pathsep) if text]


def _in_both(granted: Sequence[Path], offered: Sequence[Path]) -> Iterator[Path]:
    for one in (Path(os.path.realpath(path)) for path in granted):
        yield from (one for other in offered if one.is_relative_to(other))
        yield from (other for other in offered if other.is_relative_to(one))
