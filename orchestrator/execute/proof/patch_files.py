"""A pinned undo as the patch files and the `baseline` that a spec needs for it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.edits import File, as_patch
from nyx_orch.orchestrator.execute.proof.pin import NotPinned, Pinned
from nyx_orch.orchestrator.results import name_fixes
from nyx_orch.orchestrator.spec.baseline import UndoPatch
from nyx_orch.orchestrator.spec.case import Baseline, Case
from nyx_orch.orchestrator.spec.parse.unified_diff import PatchError, parse_patch

# It also tells a patch that may be replaced from one that somebody wrote.
PATCH_MARK = "Written by nyx-orch."


@dataclass(frozen=True)
class PatchFile:
    name: str
    text: str
    # The folder that its paths start from, and the repo or service of that folder.
    base: Path
    within: str | None


def patch_files(case: Case, pinned: Pinned) -> list[PatchFile]:
    """One for the workspace. Files outside it get one for each repo or service."""
    target = case.baseline.target if case.baseline and pinned.needs_vars else case.current
    bases = [(None, target.workspace), *target.folders.items()]
    groups: dict[tuple[str | None, Path], dict[Path, File | None]] = {}
    for path, file in pinned.edits.items():
        if not (found := next(((name, base) for name, base in bases if base in path.parents), None)):
            raise NotPinned(f"the fix is in {path}, which no patch can reach; write `undo: {{commit: REV}}`")
        groups.setdefault(found, {})[path] = file
    stem = re.sub(r"[^\w.-]+", "-", case.subject.name).strip(".-")[:100] or "spec"
    about = [f"{PATCH_MARK} It takes {name_fixes(pinned.fixes)} out of today's code."]
    about += [f"It puts back the old form of {', '.join(pinned.restored)}."] if pinned.restored else []
    return [
        PatchFile(
            ".".join(filter(None, (stem, name, "undo.patch"))),
            "\n".join([*about, "", as_patch(edits, base)]),
            base,
            name,
        )
        for (name, base), edits in groups.items()
    ]


def written_baseline(case: Case, pinned: Pinned, patches: list[PatchFile]) -> dict[str, Any]:
    """As the spec is to have it."""
    entries = [{"patch": each.name} | ({"in": each.within} if each.within else {}) for each in patches]
    kept = {"vars": case.document.data["baseline"]["vars"]} if pinned.needs_vars else {}
    return {"undo": entries if len(entries) > 1 else entries[0]} | kept


def with_patches(case: Case, pinned: Pinned, patches: list[PatchFile]) -> Case:
    """The case as it will be read once they are written."""
    try:
        undo = tuple(UndoPatch(each.base, tuple(parse_patch(each.text))) for each in patches)
    except PatchError as error:
        raise NotPinned(f"{error}; {error.hint}") from None
    target = case.baseline.target if case.baseline and pinned.needs_vars else case.current
    return replace(case, baseline=Baseline(target, undo=undo, has_vars=pinned.needs_vars))
