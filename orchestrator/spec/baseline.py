"""The forms of `baseline.undo`."""

from pathlib import Path

from msgspec import Struct

from nyx_orch.orchestrator.spec.parse.document import KeyPath
from nyx_orch.orchestrator.spec.parse.unified_diff import FilePatch


class UndoCommit(Struct, frozen=True):
    revision: str
    # The repo or service of `in`.
    within: str | None = None
    # In the spec, for errors.
    place: KeyPath = ()


class UndoPatch(Struct, frozen=True):
    # The folder that its paths start from.
    base: Path
    files: tuple[FilePatch, ...]


class UndoEdit(Struct, frozen=True):
    path: Path
    old: str
    new: str


UndoEntry = UndoCommit | UndoPatch | UndoEdit
