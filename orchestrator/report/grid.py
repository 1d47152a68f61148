"""The results of each access table as a grid: a row for each rule, and a column for each role."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nyx_orch.orchestrator.report.document import Entry
from nyx_orch.orchestrator.report.printable import Line, one_line

# A cell's words and its tone. An outcome of a later release is shown as unclear.
_OUTCOMES = {
    "allowed": ("allowed", "quiet"),
    "denied": ("denied", "clean"),
    "hidden": ("not shown", "clean"),
    "open": ("OPEN", "fired"),
    "locked_out": ("locked out", "trouble"),
}
_COLOURS = {"quiet": "green", "fired": "red", "trouble": "yellow", "clean": "", "unreached": "dim"}


class Grid(NamedTuple):
    title: str
    roles: tuple[str, ...]
    # Each rule's id and result, and the words and tone of its cells.
    rows: list[tuple[str, Entry, list[tuple[str, str]]]]


def grids(entries: Iterable[Entry]) -> list[Grid]:
    tables: dict[tuple[str, tuple[str, ...]], list[tuple[str, Entry]]] = {}
    for entry in entries:
        if rule := entry.access:
            # What follows the name is the combination of the matrix.
            title = rule.table + entry.label.removeprefix(entry.name)
            tables.setdefault((title, rule.roles), []).append((rule.id, entry))
    return [_grid(*key, rules) for key, rules in tables.items() if any(entry.cells for _, entry in rules)]


def _grid(title: str, roles: tuple[str, ...], rules: list[tuple[str, Entry]]) -> Grid:
    # One that was refused where it is allowed may not have been logged in, whatever its `check` says.
    doubted = {cell.role for _, entry in rules for cell in entry.cells if cell.outcome == "locked_out"}
    rows = [(rule, entry, [_cell(entry, role, role in doubted) for role in roles]) for rule, entry in rules]
    return Grid(title, roles, rows)


def _cell(entry: Entry, role: str, is_doubted: bool) -> tuple[str, str]:
    for cell in (cell for cell in entry.cells if cell.role == role):
        outcome = "unclear" if is_doubted and cell.outcome in ("denied", "hidden") else cell.outcome
        words, tone = _OUTCOMES.get(outcome, ("unclear", "trouble"))
        return f"{words} {cell.http_status or ''}".strip(), tone
    return "not run", "unreached"


def grid_lines(entries: Iterable[Entry], width: int | None) -> Iterator[Line]:
    """Roles that do not fit the terminal go on below."""
    for grid in grids(entries):
        rows = [[(grid.title, "bold"), *((role, "bold") for role in grid.roles)]]
        rows += [
            [(f"  {rule}", ""), *((words, _COLOURS[tone]) for words, tone in cells)]
            for rule, _, cells in grid.rows
        ]
        rows = [[(one_line(text, 48), style) for text, style in row] for row in rows]
        first, *others = (max(len(text) for text, _ in column) + 2 for column in zip(*rows, strict=True))
        at_once = max(1, (width - first) // max(others)) if width and others else len(others) + 1
        for start in range(1, len(others) + 1, at_once):
            yield []
            for (name, style), *cells in rows:
                shown = list(zip(cells, others, strict=True))[start - 1 : start - 1 + at_once]
                line = [
                    (name.ljust(first), style),
                    *((text.ljust(room), tone) for (text, tone), room in shown),
                ]
                yield [*line[:-1], shown[-1][0]]
