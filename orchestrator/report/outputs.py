"""What the user asked to be shown and stored."""

import re
from pathlib import Path

from msgspec import Struct

DEFAULT_FOLDER = Path(".nyx-orch")
DEFAULT_KEEP = 20
STDOUT = "-"
RECORD_NAME = re.compile(r"run-\d{8}T\d{6}Z-[0-9a-f]{8}\.jsonl?")

# name: what it is called. Each has a flag of that name.
FORMATS = {"json": "JSON", "junit": "JUnit XML", "sarif": "SARIF", "markdown": "Markdown", "html": "HTML"}


class Destination(Struct, frozen=True):
    format: str
    # A file, or `STDOUT`.
    path: str


class Outputs(Struct, frozen=True, kw_only=True):
    destinations: tuple[Destination, ...] = ()
    verbose: bool = False
    # For a result that passed too, the terminal shows its message and what was undone.
    shows_proofs: bool = False
    # Where records go, if the user said so. Then a record that cannot be kept is an error.
    out: Path | None = None
    keep: int = DEFAULT_KEEP
    # Folders in which specs may write, and so leave links.
    writable: tuple[Path, ...] = ()

    @property
    def stdout_taken(self) -> bool:
        """A report goes to stdout, so nothing else may."""
        return any(destination.path == STDOUT for destination in self.destinations)
