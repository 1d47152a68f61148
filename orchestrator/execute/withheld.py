"""Tell the user of private files that a spec did not get, since a failure may come of that."""

import shlex

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.orchestrator.execute.job import Prepared

_MOST_NAMED = 3


def withheld_hint(prepared: Prepared) -> str:
    """Empty if there are none. No flag puts `.git` in a view, so it counts only under `allow_read`."""
    target, permissions = prepared.target, prepared.facilities.permissions
    viewed = [step.workspace for step in target.steps]
    viewed += [service.workspace for service in target.environment.services]
    paths = {
        path: None
        for folder in (*viewed, *target.sandbox.allow_read)
        for path in permissions.withheld(folder, prepared.spec_folder)
        if folder in target.sandbox.allow_read or path.name not in ALWAYS_HIDDEN
    }
    if not paths:
        return ""
    flags = " ".join(f"--allow-path {shlex.quote(str(path))}" for path in list(paths)[:_MOST_NAMED])
    more = " and so on" if len(paths) > _MOST_NAMED else ""
    return (
        f"Files that may hold secrets were kept from the sandbox. If the code needs one, pass {flags}{more}."
    )
