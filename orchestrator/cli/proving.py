"""The work of `prove`. Apart from the command, so that it loads late."""

import os
from dataclasses import dataclass, replace
from functools import partial

from nyx_orch.orchestrator.api import Session
from nyx_orch.orchestrator.cli.session import open_session
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import MapPasses
from nyx_orch.orchestrator.execute.proof.patch_files import PATCH_MARK
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.existing_tests.draft import SPEC_MARK, Draft
from nyx_orch.orchestrator.existing_tests.drafts import Request, drafts_for
from nyx_orch.orchestrator.existing_tests.prove import Prover
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions, work_tree
from nyx_orch.orchestrator.report.errors import why
from nyx_orch.orchestrator.report.files import check_replaceable, replace_file
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.report.records.merge import suite_digest
from nyx_orch.orchestrator.report.reporter import Reporter
from nyx_orch.orchestrator.results import Result
from nyx_orch.orchestrator.spec.model import Case, to_bytes


def prove(
    request: Request,
    permissions: Permissions,
    backend_flags: BackendOptions,
    caps: Caps,
    outputs: Outputs,
    fail_fast: bool,
) -> int:
    """The exit code."""
    with open_session(permissions, backend_flags) as session:
        drafts = _drafts(request, session, permissions)
        jobs = session.plan([draft.case(permissions) for draft in drafts])
        subjects = [job.case.subject for job in jobs]
        proving = _Proving(request, session, {draft.name: draft for draft in drafts})
        events = session.run(jobs, caps, fail_fast=fail_fast, judge=proving.result)
        reporter = Reporter(outputs, subjects=subjects, suite=suite_digest(each.label for each in subjects))
        return session.report(events, reporter) or (3 if proving.lost_a_file else 0)


def _drafts(request: Request, session: Session, permissions: Permissions) -> list[Draft]:
    here = permissions.current_folder
    if not work_tree(here):
        raise Refused(f"{here} is not in a git repository; run this in the project that has the fix")
    try:
        may_read = partial(permissions.may_read, spec_folder=here)
        drafts = drafts_for(request, session.planner.run_context.archive.repository(here, may_read), here)
        if not drafts:
            raise Refused("no commit's message or changelog entry names a CVE or GHSA id; name the commits")
        if request.folder:
            for draft in drafts:
                check_replaceable(draft.folder / f"{draft.name}.yaml", SPEC_MARK)
                check_replaceable(draft.folder / f"{draft.name}.undo.patch", PATCH_MARK)
            request.folder.mkdir(parents=True, exist_ok=True)
    except HistoryError as error:
        raise Refused(str(error)) from None
    except OSError as error:
        raise Refused(f"{error.filename}: {why(error)}" if error.filename else str(error)) from None
    return drafts


@dataclass
class _Proving:
    request: Request
    session: Session
    drafts: dict[str, Draft]
    lost_a_file: bool = False

    def result(self, job: Job, map_passes: MapPasses) -> Result:
        folder, draft = self.request.folder, self.drafts[job.case.subject.name]
        prover = Prover(draft, job, self._plan, map_passes, bool(self.request.tests), folder is not None)
        proved = prover.prove()
        if not (folder and proved.files):
            return proved.result
        try:
            for name, text in proved.files.items():
                replace_file(folder / name, to_bytes(text))
        except OSError as error:
            self.lost_a_file = True
            self.session.warn(f"{draft.name} could not be saved in {os.path.relpath(folder)}: {why(error)}")
            return proved.result
        return replace(proved.result, message=f"{proved.result.message}\nSaved as {job.case.subject.path}")

    def _plan(self, case: Case) -> Job:
        return self.session.plan([case])[0]
