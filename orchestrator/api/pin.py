"""Write a spec's undo down as patches, once they have been shown to prove it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.api.session import Session
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.proof.patch_files import (
    PATCH_MARK,
    patch_files,
    with_patches,
    written_baseline,
)
from nyx_orch.orchestrator.execute.proof.pin import NotPinned, pin
from nyx_orch.orchestrator.execute.proof.verify import verify
from nyx_orch.orchestrator.report.files import check_replaceable, replace_file
from nyx_orch.orchestrator.results import Verdict
from nyx_orch.orchestrator.spec.baseline import UndoCommit
from nyx_orch.orchestrator.spec.case import Baseline, Case
from nyx_orch.orchestrator.spec.model import to_bytes
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.rewrite import in_one_line, with_baseline


def with_fix(case: Case, old: str | None, commits: Sequence[str]) -> Case:
    """The case with the baseline that `--from` or `--commit` names."""
    if not (old or commits) or case.current.allows_every_role:
        return case
    undo = tuple(UndoCommit(commit) for commit in commits)
    return replace(case, baseline=replace(case.baseline or Baseline(case.current), git=old, undo=undo))


def with_history(session: Session, cases: list[Case]) -> list[Case]:
    """Those whose proof needs git. One with no proof at all is refused."""
    chosen, problems = [], []
    for case in cases:
        baseline, is_open = case.baseline, case.subject.expected is Verdict.CONFIRMED
        if baseline and (baseline.git or any(isinstance(each, UndoCommit) for each in baseline.undo)):
            chosen.append(case)
        elif baseline or case.current.has_witness or case.accepts_silence or is_open:
            session.tell(f"{case.subject.label}: skipped, since it needs no history")
        else:
            hint = "pass --from REV with a revision that has the bug, or --commit REV with the fix"
            problems.append(case.problem((), "nothing says where the bug was", hint))
    if problems:
        raise InvalidSpecs(problems)
    return chosen


def pin_spec(session: Session, jobs: list[Job], write: bool, show: Callable[[list[str]], None]) -> int:
    """The exit code for one spec. The patch has to serve every combination of its matrix."""
    case = jobs[0].case
    source, name = case.document.source, case.subject.name
    try:
        pinned = pin(session.trials(jobs[0]))
        patches = patch_files(case, pinned)
        for job in session.plan([with_patches(each.case, pinned, patches) for each in jobs]):
            result = verify(session.trials(job), lambda: jobs[0].backend_used)
            if result.verdict is not Verdict.FIXED:
                raise NotPinned(
                    f"with the patch {result.subject.label} is {result.verdict}: {result.message}"
                )
        baseline = written_baseline(case, pinned, patches)
        for patch in patches:
            check_replaceable(source.folder / patch.name, PATCH_MARK)
            replace_file(source.folder / patch.name, to_bytes(patch.text))
            shown = Path(source.name).with_name(patch.name)
            show([f"{name}: wrote {shown}", *patch.text.removeprefix(f"{PATCH_MARK} ").splitlines(), ""])
        line = f"baseline: {in_one_line(baseline)}"
        # What a Base has would merge with the pinned one.
        if (extended := case.document.base) and "baseline" in extended.data:
            base = extended.writer_of(("baseline",)).source.name
            advice = f"Take it out of there, and write this in {source.name} yourself:"
            if write:
                raise NotPinned(
                    f"its baseline comes from {base}, which other specs may share. {advice}\n{line}"
                )
            show([f"Check the patch. The baseline comes from {base}. {advice}", line])
            return 0
        if not write:
            show([f"Check the patch. Then write this in {source.name}, or pass --write:", line])
            return 0
        path = Path(os.path.realpath(source.name))
        if (changed := with_baseline(path.read_bytes(), case.document, baseline)) is None:
            raise NotPinned(f"{source.name} cannot be changed safely, so write this in it yourself:\n{line}")
        replace_file(path, changed)
        show([f"Check the patch. {source.name} now has:", line])
    except (NotPinned, OSError) as error:
        show(f"{name}: {error}".splitlines())
        return 1 if isinstance(error, NotPinned) and error.still_fires else 3
    return 0
