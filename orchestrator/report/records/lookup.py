"""Find results in a record by their names."""

import difflib
import fnmatch
from collections.abc import Iterable

import msgspec

from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.report.document import Report, Stored
from nyx_orch.orchestrator.report.printable import one_line


def results_named(report: Report, names: Iterable[str]) -> list[Stored]:
    """Raises `Refused` for a name that fits none."""
    return list({each.brief.id: each for name in names for each in _matching(report, name)}.values())


def part_of(report: Report, chosen: list[Stored], names: tuple[str, ...]) -> Report:
    """Marked as a part, so that no report that is made of it passes for the whole run's."""
    selection = " ".join([report.invocation.selection, "show", *sorted(set(names))]).strip()
    return Report(msgspec.structs.replace(report.invocation, selection=one_line(selection)), chosen)


def _matching(report: Report, name: str) -> list[Stored]:
    def names_of(each: Stored) -> tuple[str, ...]:
        entry = each.brief
        table = [entry.access.table] if entry.access else []
        return (entry.label, entry.name, entry.path, entry.finding.id or entry.name, *table)

    found = [each for each in report.stored if name in names_of(each)]
    found = found or [each for each in report.stored if fnmatch.filter(names_of(each), name)]
    if found:
        return found
    close = difflib.get_close_matches(name, {entry.name for entry in report.briefs()}, n=1)
    hint = f"did you mean {close[0]}?" if close else "`nyx-orch show` lists them all"
    raise Refused(f"that run has no result named {name}; {hint}")
