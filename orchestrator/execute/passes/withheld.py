"""Tell the user of private files that a spec did not get, since a failure may come of that."""

import shlex
from collections.abc import Callable
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.orchestrator.spec.case import Target

_MOST_NAMED = 3


def withheld_hint(target: Target, withheld: Callable[[Path], tuple[Path, ...]]) -> str:
    """Empty if there are none. No flag puts `.git` in a view, so it counts only under `allow_read`."""
    viewed = [*(step.workspace for step in target.steps), *target.folders.values()]
    paths = {
        path: None
        for folder in dict.fromkeys((*viewed, *target.sandbox.allow_read))
        for path in withheld(folder)
        if folder in target.sandbox.allow_read or path.name not in ALWAYS_HIDDEN
    }
    if not paths:
        return ""
    flags = " ".join(f"--allow-path {shlex.quote(str(path))}" for path in list(paths)[:_MOST_NAMED])
    more = " and so on" if len(paths) > _MOST_NAMED else ""
    return (
        f"Files that may hold secrets were kept from the sandbox. If the code needs one, pass {flags}{more}."
    )
