"""For the commands that work on a single spec."""

from collections.abc import Mapping

from nyx_orch.orchestrator.cli import specs
from nyx_orch.orchestrator.cli.errors import Refused
from nyx_orch.orchestrator.cli.options.common import option
from nyx_orch.orchestrator.cli.session import Session, tell
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.selection import Selection

name_option = option("--name", metavar="NAME", help="The spec to take, or the combination of its matrix.")


def load_one(path: str, name: str | None, permissions: Permissions, variables: Mapping[str, str]) -> Case:
    loaded = specs.load([path], permissions, variables)
    cases = specs.select(loaded.cases, Selection(names=(name,) if name else ()))
    if len(cases) > 1:
        labels = "".join(f"\n  {case.subject.label}" for case in cases[:20])
        raise Refused(f"there are {len(cases)} specs; choose one with --name:{labels}")
    return cases[0]


def tell_warnings(session: Session) -> None:
    for warning in session.planner.warnings:
        tell(f"warning: {warning}")
