"""What would run, where, and with which permissions: the document of `plan --format json`."""

from collections.abc import Sequence
from typing import Any

from nyx_orch.backends.contract import Feature
from nyx_orch.backends.errors import SandboxError
from nyx_orch.env_builder.compose.model import map_text
from nyx_orch.orchestrator.api.session import Session
from nyx_orch.orchestrator.api.specs import select
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import plan_passes
from nyx_orch.orchestrator.execute.plan.preview import Need, Previewer, Reader, largest
from nyx_orch.orchestrator.execute.resources.groups import shared_environment_key
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.results import Role
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.model import ServiceSpec
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.selection import Selection

Json = dict[str, Any]


def preview(
    session: Session,
    paths: Sequence[str],
    overrides: Overrides,
    selection: Selection,
    permissions: Permissions,
) -> Json:
    """The cases are read past missing permissions, so only facts about them leave here.

    The session must not permit installing, which a backend's probe would use.
    """
    planner, reader = session.planner, Reader(permissions, overrides)
    previewer = Previewer(
        planner.selector, planner.run_context, permissions, planner.pinned, warnings=planner.warnings
    )
    try:
        cases = reader.read(paths)
        if not reader.unread:
            select(cases, selection)
        cases = [case for case in cases if selection.takes(case.subject)]
        jobs = [previewer.preview(case, permissions, reader.needs) for case in cases]
    except (SandboxError, OSError) as error:
        raise Refused(f"the run could not be planned: {error}") from None
    if previewer.problems:
        raise InvalidSpecs(previewer.problems)
    document: Json = map_text(_document(cases, jobs, reader), REDACTOR.text)
    return document


def _document(cases: Sequence[Case], jobs: Sequence[Job | None], reader: Reader) -> Json:
    grouped: dict[tuple[str, str | None], list[Need]] = {}
    for need in largest(reader.needs):
        grouped.setdefault((need.flag, need.value), []).append(need)
    permissions = [
        {
            "flag": flag,
            "value": value,
            "granted": all(need.granted for need in needs),
            "needed_by": [{"path": need.spec, "why": need.why} for need in needs],
        }
        for (flag, value), needs in grouped.items()
    ]
    return {
        "schema_version": 1,
        "ready": all(each["granted"] for each in permissions),
        "specs": [_entry(case, job) for case, job in zip(cases, jobs, strict=True)],
        "unread": reader.unread,
        "permissions": permissions,
    }


def _entry(case: Case, job: Job | None) -> Json:
    subject, target = case.subject, case.current
    roles = [role for role in Role for _ in plan_passes(target, role)]
    backend = job and job.choice.backend
    return {
        "name": subject.name,
        "label": subject.label,
        "kind": subject.kind,
        "path": subject.path,
        "matrix": subject.matrix,
        "expected": subject.expected.value,
        "lane": case.lane.value,
        "backend": job
        and backend
        and {"name": backend.name, "isolation": backend.isolation, "reason": job.choice.reason},
        "workspace": str(target.workspace),
        "tools": list(target.tools),
        "build": target.build and list(target.build.argv),
        "repos": [each.repo.name for each in target.environment.repos],
        "steps": list(subject.step_ids),
        "services": [
            *(job.current.compose_services if job else ()),
            *(each.name for each in target.environment.services),
        ],
        "service_keys": {each.name: _service_keys(each) for each in target.environment.services},
        "share": shared_environment_key(case) is not None,
        "reset": [step.id for step in target.environment.reset],
        "browser": [step.id for step in target.steps if Feature.BROWSER in step.action.features],
        "preload": any(step.action.preload for step in target.steps),
        "tests": _tests(case),
        "files": list(dict.fromkeys(target.matched_files)),
        "access": {role.name: role.is_allowed for role in target.access_roles},
        "controls": roles.count(Role.CONTROL),
        "triggers": roles.count(Role.TRIGGER),
        "witnesses": roles.count(Role.WITNESS),
        "replay": case.replay or 0,
        "attempts": case.attempts,
        "baseline": _baseline(case, job),
    }


def _service_keys(service: ServiceSpec) -> list[str]:
    """Those that change how or when it runs."""
    keys = {"job": service.job, "prepare": service.prepare, "user": service.not_root, "ports": service.ports}
    return [key for key, value in keys.items() if value]


def _tests(case: Case) -> Json | None:
    if not (tests := case.current.named_tests):
        return None
    is_pytest = "pytest" in case.document.data["harness"]
    ids = (line for each in case.current.steps[0].payloads for line in each.sample.text.splitlines())
    return {"command": [*["pytest"] * is_pytest, *tests.args], "ids": list(ids)}


def _baseline(case: Case, job: Job | None) -> Json | None:
    if not case.baseline:
        return None
    revisions = []
    for pin, tree in [(each, tree) for each in (job.baselines.old if job else ()) for tree in each.trees]:
        problem = None
        try:
            pin.check_exists(tree)
        except HistoryError as error:
            problem = str(error)
        revisions.append({"repo": tree.name, "commit": pin.commit, "problem": problem})
    written = {} if case.baseline.is_against else case.document.data["baseline"]
    undo = written.get("undo", [])
    return {
        "vars": list(written.get("vars", ())),
        "git": case.baseline.git,
        "undo": undo if isinstance(undo, list) else [undo],
        "revisions": revisions,
    }
