"""`nyx-orch plan`: what would run, where, and with which permissions."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import click

from nyx_orch.backends.errors import SandboxError
from nyx_orch.orchestrator.api import select
from nyx_orch.orchestrator.cli.options.common import (
    backend_options,
    option,
    permission_options,
    selection_options,
    var_option,
)
from nyx_orch.orchestrator.cli.options.reports import format_option
from nyx_orch.orchestrator.cli.output import say, tell
from nyx_orch.orchestrator.cli.session import open_session
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import plan_passes
from nyx_orch.orchestrator.execute.plan.preview import Need, Previewer, Reader, largest
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import one_line
from nyx_orch.orchestrator.results import Role
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.parse.yaml_parser import typed
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.selection import Selection

Json = dict[str, Any]


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@var_option
@selection_options
@option("--against", metavar="REV", help="Take this git revision as every spec's baseline.")
@backend_options
@permission_options
@format_option
def command(
    *,
    paths: tuple[str, ...],
    variables: dict[str, str],
    selection: Selection,
    against: str | None,
    backend_flags: BackendOptions,
    permissions: Permissions,
    stdout_format: str,
) -> None:
    """Show what `apply` would run for PATHS, on which backend, and the permissions that it needs.

    No harness, step or service is started, and nothing is installed. A missing permission is listed,
    and is no error. Exits 2 if a spec is invalid.
    """
    with open_session(replace(permissions, install=False), backend_flags) as session:
        reader = Reader(
            permissions, Overrides({name: typed(text) for name, text in variables.items()}, against)
        )
        planner = session.planner
        session.planner = previewer = Previewer(
            planner.selector, planner.run_context, planner.permissions, planner.pinned
        )
        try:
            cases = reader.read(paths)
            if not reader.unread:
                select(cases, selection)
            cases = [case for case in cases if selection.takes(case.subject)]
            jobs = [previewer.preview(case, permissions, reader.needs) for case in cases]
            if previewer.problems:
                raise InvalidSpecs(previewer.problems)
        except (SandboxError, OSError) as error:
            raise Refused(f"the run could not be planned: {error}") from None
        for warning in previewer.warnings:
            tell(f"warning: {warning}")
        document = _redacted(_document(cases, jobs, reader))
    say(document, _lines(document), stdout_format)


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
        "repos": [each.repo.name for each in target.environment.repos],
        "steps": list(subject.step_ids),
        "services": [
            *(job.current.compose_services if job else ()),
            *(each.name for each in target.environment.services),
        ],
        "controls": roles.count(Role.CONTROL),
        "triggers": roles.count(Role.TRIGGER),
        "witnesses": roles.count(Role.WITNESS),
        "replay": case.replay or 0,
        "attempts": case.attempts,
        "baseline": _baseline(case, job),
    }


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


def _redacted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _redacted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each) for each in value]
    return REDACTOR.text(value) if isinstance(value, str) else value


def _lines(document: Json) -> Iterator[str]:
    for entry in document["specs"]:
        yield one_line(f"{entry['label']}  ({entry['kind']}, {entry['path']})")
        yield from (f"  {name:<10}{one_line(text)}" for name, text in _facts(entry) if text)
        yield ""
    for path in document["unread"]:
        yield from (one_line(f"{path} cannot be read to its end without a permission, and may need more"), "")
    yield "Permissions:" if document["permissions"] else "No permission is needed."
    for each in document["permissions"]:
        yield f"  {'granted' if each['granted'] else 'missing'}  {_as_typed(each)}"
        yield from (f"           {one_line(by['path'])}: {one_line(by['why'])}" for by in each["needed_by"])
    if missing := [each for each in document["permissions"] if not each["granted"]]:
        yield from ("", f"If you trust these specs with that, add: {' '.join(map(_as_typed, missing))}")


def _facts(entry: Json) -> Iterator[tuple[str, str]]:
    backend, baseline = entry["backend"], entry["baseline"]
    yield "expects", entry["expected"]
    yield (
        "backend",
        f"{backend['name']}: {backend['isolation']}" if backend else "not known without a permission",
    )
    yield "workspace", entry["workspace"]
    yield "repos", ", ".join(entry["repos"])
    yield "services", ", ".join(entry["services"])
    yield "steps", ", ".join(entry["steps"])
    passes = [f"{entry[role]} {role if entry[role] != 1 else role[:-1]}" for role in ("controls", "triggers")]
    passes += [f"{count} witness{'es' * (count > 1)}"] if (count := entry["witnesses"]) else []
    yield "passes", ", ".join(passes) + (f", {entry['replay'] + 1} times over" if entry["replay"] else "")
    if baseline:
        yield "baseline", ", ".join(f"vars.{name}" for name in baseline["vars"])
        for each in baseline["undo"]:
            kind = next(kind for kind in ("commit", "patch", "file") if kind in each)
            yield "baseline", f"undo by the {'edit of' if kind == 'file' else kind} {each[kind]}"
        for each in baseline["revisions"]:
            where = "" if each["repo"] == "." else f"{each['repo']} at "
            yield (
                "baseline",
                f"cannot run: {each['problem']}" if each["problem"] else where + each["commit"][:12],
            )


def _as_typed(permission: Json) -> str:
    return one_line(shlex.join(filter(None, (permission["flag"], permission["value"]))), 5000)
