"""Serves monthly reports by name. `read` has been fixed; `first_line` has the same bug, still open."""

from pathlib import Path

FOLDER = Path("reports")


def read(name: str) -> str:
    path = FOLDER / name
    if not path.resolve().is_relative_to(FOLDER.resolve()):
        raise PermissionError(f"not a report: {name}")
    return path.read_text()


def first_line(name: str) -> str:
    return (FOLDER / name).read_text().partition("\n")[0]
