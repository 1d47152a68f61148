"""Code outside the folders of tests that only serves them, such as a dummy server."""

import re
from collections.abc import Collection
from pathlib import Path

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.spec.suite import is_test_folder

_STAND_IN = re.compile(r"(dummy|mock|fake|stub|fixture)", re.IGNORECASE)


def without_support(undo: Undo) -> Undo:
    """A test that fails because its own server went back says nothing of the fix."""
    changed = {
        path for path in (*undo.edits, *(each.path for each in undo.fixed_files)) if path.suffix == ".py"
    }
    support = _support_among({path.relative_to(undo.base) for path in changed})

    def is_code(name: str) -> bool:
        return Path(name) not in support

    return replace(
        undo,
        edits={path: file for path, file in undo.edits.items() if is_code(undo.name(path))},
        fixed_files=[each for each in undo.fixed_files if is_code(undo.name(each.path))],
        missed=[sentence for sentence in undo.missed if is_code(sentence.split()[0])],
    )


def _support_among(changed: Collection[Path]) -> set[Path]:
    """Names are only a sign, so something else must be left to be the fix."""
    is_in_src = any(path.parts[0] == "src" for path in changed)
    support = {
        path
        for path in changed
        if (is_in_src and path.parts[0] != "src")
        or (len(path.parts) > 1 and _STAND_IN.match(path.parts[0]))
        or any(map(is_test_folder, path.parts[:-1]))
    }
    return support if len(support) < len(changed) else set()
