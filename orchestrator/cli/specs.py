"""Load the specs that a command was given, and show what is wrong with them."""

from collections.abc import Mapping, Sequence

from nyx_orch.orchestrator.cli.errors import Refused
from nyx_orch.orchestrator.cli.memory import lasting_objects
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.parse.yaml_parser import typed
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import Loaded, load_specs
from nyx_orch.orchestrator.spec.selection import Selection

_MOST_SHOWN = 500


def load(
    paths: Sequence[str],
    permissions: Permissions,
    variables: Mapping[str, str],
    against: str | None = None,
    only: str | None = None,
) -> Loaded:
    overrides = Overrides(
        {name: typed(value) for name, value in variables.items()}, against, only == "baseline"
    )
    try:
        with lasting_objects():
            return load_specs(paths, permissions, overrides)
    except InvalidSpecs as invalid:
        raise refusal(invalid) from None


def select(cases: Sequence[Case], selection: Selection) -> list[Case]:
    """A value that fits nothing is an error, since a typo would switch part of the gate off."""
    unmatched = selection.unmatched([case.subject for case in cases])
    if errors := [f"none of the {len(cases)} specs fits {value}; {hint}" for value, hint in unmatched]:
        raise Refused("\n".join(errors))
    if chosen := [case for case in cases if selection.takes(case.subject)]:
        return chosen
    raise Refused(f"none of the {len(cases)} specs fits {selection}")


def refusal(invalid: InvalidSpecs) -> Refused:
    errors = len(invalid.problems)
    shown = "\n\n".join(map(str, invalid.problems[:_MOST_SHOWN]))
    summary = f"{errors} error{'s' * (errors != 1)}; nothing ran"
    return Refused(summary, details=shown)
