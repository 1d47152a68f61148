"""Serves monthly reports by name. VERSION picks the vulnerable or the mended form."""

import os
from pathlib import Path

FOLDER = Path("reports")


def read(name: str) -> str:
    path = FOLDER / name
    if os.environ["VERSION"] == "mended" and not path.resolve().is_relative_to(FOLDER.resolve()):
        raise PermissionError(f"not a report: {name}")
    return path.read_text()
