"""Load specs, and choose among them."""

from collections.abc import Iterable, Sequence

from nyx_orch.orchestrator import private_files
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.options import StrPath, each_path, grant
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_specs
from nyx_orch.orchestrator.spec.selection import Selection


def load(
    paths: StrPath | Iterable[StrPath],
    permissions: Permissions | None = None,
    overrides: Overrides | None = None,
) -> list[Case]:
    """A case for each spec in these files and folders, and for each combination of a matrix.

    Raises `InvalidSpecs` unless there is a spec, and every spec is valid and permitted.
    """
    private_files.forget()
    return load_specs(each_path(paths), permissions or grant(), overrides or Overrides()).cases


def select(cases: Sequence[Case], selection: Selection) -> list[Case]:
    """The cases that fit. A value that fits nothing is an error: a typo would switch part of the gate off."""
    unmatched = selection.unmatched([case.subject for case in cases])
    if errors := [f"none of the {len(cases)} specs fits {value}; {hint}" for value, hint in unmatched]:
        raise Refused("\n".join(errors))
    if chosen := [case for case in cases if selection.takes(case.subject)]:
        return chosen
    raise Refused(f"none of the {len(cases)} specs fits {selection}")
