"""What templates see in place of a value that a pass has not given yet.

It is text, and no type of its own, since it has to pass through any filter and into any reader: a port,
a path, a regex. Only this module compares with it. See `Scope.missed` for what a condition learns of it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from nyx_orch.orchestrator.spec.templates.rendering import Lookup, Names

# No real output matches it.
UNKNOWN_YET = "8160472935018273645"


def unknown_step(outputs: Iterable[str]) -> Names:
    """What templates see of a step that has not run."""
    return {"stdout": UNKNOWN_YET, "status": 0, "outputs": dict.fromkeys(outputs, UNKNOWN_YET)}


def is_made_up(lookup: Lookup, names: Names) -> bool:
    """Whether it reads what stands in for a payload, or for what a step has not given."""
    if lookup[0] not in ("steps", "payload"):
        return False
    found: Any = names
    # A status has no stand-in of its own, and comes when the output does.
    for key in (*lookup[:2], "stdout") if lookup[2:3] == ("status",) else lookup:
        if isinstance(found, Mapping):
            found = found.get(key)
    return _holds_stand_in(found)


def _holds_stand_in(value: object) -> bool:
    return any(map(_holds_stand_in, value.values())) if isinstance(value, Mapping) else value == UNKNOWN_YET
