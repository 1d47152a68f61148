"""Show that the tests of fix commits would notice their loss, and save each proof as a spec."""

import os
from functools import partial

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.api.session import Session
from nyx_orch.orchestrator.errors import Refused, why
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import MapPasses
from nyx_orch.orchestrator.execute.plan.planner import Planner
from nyx_orch.orchestrator.execute.proof.patch_files import PATCH_MARK
from nyx_orch.orchestrator.existing_tests.commits import ProveOptions, drafts_for
from nyx_orch.orchestrator.existing_tests.draft import SPEC_MARK, Draft
from nyx_orch.orchestrator.existing_tests.prove import Prover
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.permissions import work_tree
from nyx_orch.orchestrator.report.files import check_replaceable, replace_file
from nyx_orch.orchestrator.results import Result
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.model import to_bytes


class Proving:
    """The jobs that `options` ask for, to be run with `result` as their judge. Raises `Refused`."""

    def __init__(self, options: ProveOptions, session: Session) -> None:
        self.options, self.session = options, session
        drafts = _drafts(options, session.planner)
        self.drafts = {draft.name: draft for draft in drafts}
        self.jobs = session.plan([draft.case(session.permissions) for draft in drafts])
        self.lost_a_file = False

    def result(self, job: Job, map_passes: MapPasses, _step_aside: object) -> Result:
        folder, draft = self.options.folder, self.drafts[job.case.subject.name]
        prover = Prover(draft, job, self._plan, map_passes, bool(self.options.tests), folder is not None)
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


def _drafts(options: ProveOptions, planner: Planner) -> list[Draft]:
    here = planner.permissions.current_folder
    if not work_tree(here):
        raise Refused(f"{here} is not in a git repository; run this in the project that has the fix")
    try:
        may_read = partial(planner.permissions.may_read, spec_folder=here)
        drafts = drafts_for(options, planner.run_context.archive.repository(here, may_read), here)
        if not drafts:
            raise Refused("no commit's message or changelog entry names a CVE or GHSA id; name the commits")
        if options.folder:
            for draft in drafts:
                check_replaceable(draft.folder / f"{draft.name}.yaml", SPEC_MARK)
                check_replaceable(draft.folder / f"{draft.name}.undo.patch", PATCH_MARK)
            options.folder.mkdir(parents=True, exist_ok=True)
    except HistoryError as error:
        raise Refused(str(error)) from None
    except OSError as error:
        raise Refused(f"{error.filename}: {why(error)}" if error.filename else str(error)) from None
    return drafts
