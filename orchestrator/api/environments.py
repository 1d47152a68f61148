"""A chain's environment on its own: plan it, leave it running, and find it again."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from nyx_orch.backends.docker.engine import Engine, find_engine
from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.env_builder.compose.engine import containers
from nyx_orch.env_builder.compose.engine.containers import Container
from nyx_orch.env_builder.compose.images.provider import Images
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan, plan_stack
from nyx_orch.env_builder.compose.run import kept_stacks
from nyx_orch.env_builder.compose.run.stack import Stack
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from nyx_orch.orchestrator.api import held_environments
from nyx_orch.orchestrator.api.held_environments import Held
from nyx_orch.orchestrator.api.session import Session
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.resources.compose_stack import kept_stack, problems_of, request_for
from nyx_orch.orchestrator.execute.resources.environment import new_canary, new_unique
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.model import regular_files
from nyx_orch.orchestrator.spec.problems import InvalidSpecs, suggest
from nyx_orch.orchestrator.spec.templates.rendering import Names

# Compose services alone are kept by the engine. With local services, a process holds them all.
Lasting = kept_stacks.Kept | Held


def start(
    case: Case,
    plan: StackPlan,
    permissions: Permissions,
    note: Callable[[str], None],
    cancel: threading.Event,
) -> str | None:
    """Start the services of the plan, and keep them. Returns their description."""
    names = _lasting_names(plan, case)
    with closing(Images(note, cancel)) as images, _refusals(case):
        plan = stack_plan(case, permissions, names)
        images.check(plan)
        stack = Stack(plan, images, cancel)
        try:
            stack.up((), regular_files(case.current.files.resolve(names)), {})
            return _keep(stack, case)
        finally:
            stack.down()


def keep_held(session: Session, jobs: Sequence[Job]) -> None:
    """For `apply --keep-env`. The verdicts stand whether or not this works."""
    held = [(job.case, stack) for job in jobs if (stack := kept_stack(job.current))]
    if not held:
        session.warn("--keep-env has nothing to keep: no compose service was started")
    for case, stack in held:
        try:
            if description := _keep(stack, case):
                session.tell(description)
        except (EnvironmentFailed, SandboxError) as error:
            session.warn(f"{case.subject.label}: {error}")


def _keep(stack: Stack, case: Case) -> str | None:
    """It replaces the chain's earlier one. Returns its description, or None if nothing was started."""
    record = stack.keep(case.subject.label, spec_file(case))
    if record is None:
        return None
    return replacing_older(record)


def replacing_older(record: Lasting) -> str:
    """Remove the chain's earlier environment, and describe this one."""
    for other in find():
        if (other.spec, other.chain) == (record.spec, record.chain) and other.project != record.project:
            remove(other)
    return f"{describe(record)}\nTo remove it: nyx-orch env down {record.project}"


def spec_file(case: Case) -> Path | None:
    source = case.document.source
    file = source.folder / Path(source.name).name
    return file.resolve() if file.is_file() else None


def find() -> list[Lasting]:
    """Without an engine, only a compose environment is an error."""
    try:
        kept = kept_stacks.find(running_engine())
    except BackendUnavailable:
        if kept_stacks.find(None):
            raise
        kept = []
    return [*kept, *held_environments.find()]


def remove(environment: Lasting) -> None:
    if isinstance(environment, Held):
        environment.remove()
    else:
        kept_stacks.remove(find_engine(), environment)


def logs(environment: Lasting, services: Sequence[str], tail: int) -> dict[str, list[str]]:
    """The masked end of the log of each of these services, or of all."""
    known = environment.services if isinstance(environment, Held) else environment.ports
    if unknown := next((name for name in services if name not in known), None):
        raise Refused(f"there is no service {unknown}; {suggest(unknown, known)}")
    if isinstance(environment, Held):
        now = environment.refreshed().services
        return {name: now[name].log[-tail:] for name in services or known}
    REDACTOR.add(environment.secrets, whole_words=True)
    seen = containers.look(engine := find_engine(), environment.project)
    return {
        name: [
            line
            for each in seen.get(name, ())
            for line in REDACTOR.text("\n".join(containers.last_lines(engine, each.id, tail))).splitlines()
        ]
        for name in services or known
    }


def describe(environment: Lasting) -> str:
    rows: list[tuple[str, ...]]
    if isinstance(environment, Held):
        rows = [("SERVICE", "STATE", "ADDRESS")]
        rows += [(name, each.state, each.address) for name, each in environment.refreshed().services.items()]
    else:
        rows = [("SERVICE", "STATE", "ADDRESS", "CONTAINER")]
        for each in kept_stacks.status(find_engine(), environment):
            container = each.container.name if each.container else "-"
            rows.append((each.service, _state(each.container), each.address or "-", container))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    title = f"{environment.project}: {environment.chain}" + (
        f", from {environment.spec}" if environment.spec else ""
    )
    return printable("\n".join([title, *lines]))


def _state(container: Container | None) -> str:
    if container is None:
        return "not there"
    if container.status == "exited":
        return container.ending
    return container.health if container.running and container.health else container.status


def stack_plan(case: Case, permissions: Permissions, names: Names | None = None) -> StackPlan:
    with _refusals(case):
        plan = plan_stack(request_for(case.current, permissions, case.document.source.folder, names))
    if not plan.services:
        raise Refused(f"{case.subject.name} has no `environment.repos` with a compose file")
    return plan


def _lasting_names(plan: StackPlan, case: Case) -> Names:
    """A run's own addresses end with it, so here the services know each other by name."""
    services = {}
    further = {each.name: dict.fromkeys(each.ports, 80) for each in case.current.environment.services}
    for name in (*case.current.named_services, *further):
        port = plan.services.get(name) or 80
        services[name] = {
            "url": f"http://{name}:{port}",
            "host": name,
            "port": port,
            "ports": further.get(name, {}),
        }
    return {
        "canary": new_canary(),
        "unique": new_unique(),
        "callback_url": "http://callback.invalid/",
        "services": services,
    }


def running_engine() -> Engine:
    engine = find_engine()
    engine.require_server()
    return engine


def matching(found: Sequence[Lasting], which: str | None) -> list[Lasting]:
    def matches(each: Lasting, which: str) -> bool:
        within = each.spec and os.path.exists(which) and Path(each.spec).is_relative_to(Path(which).resolve())
        return bool(within) or which in (each.project, each.chain) or each.spec == os.path.realpath(which)

    return [each for each in found if which is None or matches(each, which)]


@contextmanager
def _refusals(case: Case) -> Iterator[None]:
    try:
        yield
    except EnvironmentRefused as refusal:
        raise InvalidSpecs(problems_of(case, refusal)) from None
