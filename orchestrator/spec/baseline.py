"""The forms of `baseline.undo`."""

from dataclasses import dataclass
from pathlib import Path

from nyx_orch.orchestrator.spec.parse.document import KeyPath
from nyx_orch.orchestrator.spec.parse.unified_diff import FilePatch


@dataclass(frozen=True)
class UndoCommit:
    revision: str
    # The repo or service of `in`.
    within: str | None = None
    # In the spec, for errors.
    place: KeyPath = ()


@dataclass(frozen=True)
class UndoPatch:
    # The folder that its paths start from.
    base: Path
    files: tuple[FilePatch, ...]


@dataclass(frozen=True)
class UndoEdit:
    path: Path
    old: str
    new: str


UndoEntry = UndoCommit | UndoPatch | UndoEdit
