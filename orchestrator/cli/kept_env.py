"""Leave a chain's compose environment running, and say where it is."""

from collections.abc import Sequence
from pathlib import Path

from nyx_orch.backends.docker.engine import Engine, find_engine
from nyx_orch.backends.errors import SandboxError
from nyx_orch.env_builder.compose import kept
from nyx_orch.env_builder.compose.containers import Container
from nyx_orch.env_builder.compose.stack import Stack
from nyx_orch.env_builder.contract import EnvironmentFailed
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.resources.compose_stack import kept_stack
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.model import Case


def keep_held(jobs: Sequence[Job]) -> None:
    """For `apply --keep-env`. The verdicts stand whether or not this works."""
    held = [(job.case, stack) for job in jobs if (stack := kept_stack(job.current))]
    if not held:
        tell("warning: --keep-env has nothing to keep: no compose service was started")
    for case, stack in held:
        try:
            if description := keep(stack, case):
                tell(description)
        except (EnvironmentFailed, SandboxError) as error:
            tell(f"warning: {case.subject.label}: {error}")


def keep(stack: Stack, case: Case) -> str | None:
    """It replaces the chain's earlier one. Returns its description, or None if nothing was started."""
    source = case.document.source
    file = source.folder / Path(source.name).name
    record = stack.keep(case.subject.label, file if file.is_file() else None)
    if record is None:
        return None
    engine = find_engine()
    for other in kept.find(engine):
        if (other.spec, other.chain) == (record.spec, record.chain) and other.project != record.project:
            kept.remove(engine, other)
    return f"{describe(engine, record)}\nTo remove it: nyx-orch env down {record.project}"


def describe(engine: Engine, environment: kept.Kept) -> str:
    rows = [("SERVICE", "STATE", "ADDRESS", "CONTAINER")] + [
        (
            each.service,
            _state(each.container),
            each.address or "-",
            each.container.name if each.container else "-",
        )
        for each in kept.status(engine, environment)
    ]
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
