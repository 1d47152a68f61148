"""`nyx-orch pin`: write a spec's undo down, so that it can be reviewed and needs no history."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import click

from nyx_orch.orchestrator.api import Session, select
from nyx_orch.orchestrator.cli.options.common import (
    backend_options,
    permission_options,
    selection_options,
    var_option,
)
from nyx_orch.orchestrator.cli.output import say, tell
from nyx_orch.orchestrator.cli.session import load, open_session, overrides
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.proof.patch_files import (
    PATCH_MARK,
    patch_files,
    with_patches,
    written_baseline,
)
from nyx_orch.orchestrator.execute.proof.pin import NotPinned, pin
from nyx_orch.orchestrator.execute.proof.verify import verify
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.report.files import check_replaceable, replace_file
from nyx_orch.orchestrator.results import Verdict
from nyx_orch.orchestrator.spec.baseline import UndoCommit
from nyx_orch.orchestrator.spec.model import Baseline, Case, to_bytes
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.rewrite import in_one_line, with_baseline
from nyx_orch.orchestrator.spec.selection import Selection


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--write", is_flag=True, help="Also replace the `baseline` in each spec.")
@click.option("--from", "old", metavar="REV", help="Look for the fix after this revision, which has the bug.")
@click.option("--commit", "commits", metavar="REV", multiple=True, help="The fix itself. May be repeated.")
@var_option
@selection_options
@backend_options
@permission_options
def command(
    *,
    paths: tuple[str, ...],
    write: bool,
    old: str | None,
    commits: tuple[str, ...],
    variables: dict[str, str],
    selection: Selection,
    backend_flags: BackendOptions,
    permissions: Permissions,
) -> None:
    """Write NAME.undo.patch beside each spec in PATHS: a small part of its fix, taken out of today's code.

    Exits 0 if every patch was written, 1 if a bug still fires, 2 if nothing ran, and 3 if no part of a
    fix could be shown to matter.
    """
    if old and commits:
        raise click.UsageError("--from and --commit exclude each other")
    with open_session(permissions, backend_flags) as session:
        cases = select(load(paths, permissions, overrides(variables)), selection)
        jobs = session.plan(_with_history([_told(case, old, commits) for case in cases]))
        session.tell_warnings()
        codes = [
            _pin_spec(session, list(own), write) for _, own in groupby(jobs, lambda job: job.case.document)
        ]
    sys.exit(1 if 1 in codes else max(codes, default=0))


def _told(case: Case, old: str | None, commits: Sequence[str]) -> Case:
    if not (old or commits):
        return case
    undo = tuple(UndoCommit(commit) for commit in commits)
    return replace(case, baseline=replace(case.baseline or Baseline(case.current), git=old, undo=undo))


def _with_history(cases: list[Case]) -> list[Case]:
    """Those whose proof needs git. One with no proof at all is refused."""
    chosen, problems = [], []
    for case in cases:
        baseline, is_open = case.baseline, case.subject.expected is Verdict.CONFIRMED
        if baseline and (baseline.git or any(isinstance(each, UndoCommit) for each in baseline.undo)):
            chosen.append(case)
        elif baseline or case.current.has_witness or case.accepts_silence or is_open:
            tell(f"{case.subject.label}: skipped, since it needs no history")
        else:
            hint = "pass --from REV with a revision that has the bug, or --commit REV with the fix"
            problems.append(case.problem((), "nothing says where the bug was", hint))
    if problems:
        raise InvalidSpecs(problems)
    return chosen


def _pin_spec(session: Session, jobs: list[Job], write: bool) -> int:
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
            say(
                None,
                [f"{name}: wrote {shown}", *patch.text.removeprefix(f"{PATCH_MARK} ").splitlines(), ""],
                "text",
            )
        line = f"baseline: {in_one_line(baseline)}"
        if not write:
            say(None, [f"Check the patch. Then write this in {source.name}, or pass --write:", line], "text")
            return 0
        path = Path(os.path.realpath(source.name))
        if (changed := with_baseline(path.read_bytes(), case.document, baseline)) is None:
            raise NotPinned(f"{source.name} cannot be changed safely, so write this in it yourself:\n{line}")
        replace_file(path, changed)
        say(None, [f"Check the patch. {source.name} now has:", line], "text")
    except (NotPinned, OSError) as error:
        say(None, f"{name}: {error}".splitlines(), "text")
        return 1 if isinstance(error, NotPinned) and error.still_fires else 3
    return 0
