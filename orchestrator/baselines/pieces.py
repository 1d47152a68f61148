"""An undo as pieces that can be taken or left, and the sets of them that are worth trying."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from nyx_orch.orchestrator.baselines import python_code
from nyx_orch.orchestrator.baselines.edits import Edits, File, read_today
from nyx_orch.orchestrator.baselines.merge import hunks_between
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.spec.parse.unified_diff import Hunk, split_lines

_PROSE = {".md", ".rst", ".adoc"}


@dataclass(frozen=True)
class Piece:
    """One hunk of a file of today, or else the whole file."""

    path: Path
    # As the whole undo leaves it.
    file: File | None
    hunk: Hunk | None = None


Pieces = tuple[Piece, ...]


@dataclass(frozen=True)
class Candidate:
    pieces: Pieces
    # It puts back whole functions, and so also takes away what later commits did to them.
    is_restored: bool = False
    # It takes out all the code that the fix brought.
    is_whole: bool = False

    @property
    def restored(self) -> tuple[str, ...]:
        edits = joined(self.pieces) if self.is_restored else {}
        pairs = ((read_today(path), file) for path, file in edits.items())
        return tuple(
            name
            for today, file in pairs
            if today and file
            for name in python_code.changed_definitions(today.text, file.text)
        )


def candidates(undo: Undo) -> Iterator[Candidate]:
    """The most faithful first. None is given twice, and none that plainly breaks the code."""
    hunks = tuple(split(undo.edits))
    code = tuple(piece for piece in hunks if not _is_prose(piece.path))
    keeping_new_names = tuple(piece for piece in code if not _only_removes_names(piece))
    restored = _with_old_definitions(undo)
    singles = (Candidate((piece,)) for piece in keeping_new_names)
    seen = set()
    missed = [each for each in undo.missed if not any(_is_prose(Path(word)) for word in each.split()[:1])]
    for each in (
        Candidate(code, is_whole=not missed),
        Candidate(keeping_new_names),
        restored,
        *singles,
        Candidate(hunks),
    ):
        key = frozenset(joined(each.pieces).items())
        if key and key not in seen and is_sound(each.pieces):
            seen.add(key)
            yield each


def split(edits: Edits) -> Iterator[Piece]:
    for path, file in edits.items():
        today = read_today(path)
        if today and file and today.is_text and file.is_text and today.mode == file.mode:
            hunks = hunks_between(split_lines(today.text), split_lines(file.text))
            yield from (Piece(path, file, hunk) for hunk in hunks)
        else:
            yield Piece(path, file)


def joined(pieces: Iterable[Piece]) -> Edits:
    edits = {}
    for path, group in groupby(sorted(pieces, key=lambda piece: piece.path), key=lambda piece: piece.path):
        own, today = list(group), read_today(path)
        hunks = sorted((piece.hunk for piece in own if piece.hunk), key=lambda hunk: -hunk.line)
        edits[path] = own[0].file
        if hunks and today:
            lines = split_lines(today.text)
            for hunk in hunks:
                lines[hunk.line : hunk.line + len(hunk.old)] = hunk.new
            edits[path] = today.with_text("".join(lines))
    return edits


def is_sound(pieces: Sequence[Piece]) -> bool:
    for path, file in joined(pieces).items():
        today = read_today(path)
        if path.suffix == ".py" and file and python_code.breaks(today.text if today else "", file.text):
            return False
    return True


def _with_old_definitions(undo: Undo) -> Candidate:
    edits: dict[Path, File] = {}
    # The oldest commit is the last, and its bodies are the ones without any of the fix.
    for fixed in undo.fixed_files:
        today = edits.get(fixed.path) or read_today(fixed.path)
        if fixed.path.suffix == ".py" and fixed.before and fixed.after and today:
            text = python_code.with_old_definitions(fixed.before.text, fixed.after.text, today.text)
            edits[fixed.path] = today.with_text(text)
    return Candidate(tuple(split(edits)), is_restored=True)


def _is_prose(path: Path) -> bool:
    return path.suffix.lower() in _PROSE or path.stem.upper() in ("CHANGES", "CHANGELOG", "NEWS", "HISTORY")


def _only_removes_names(piece: Piece) -> bool:
    """Later code may well use a file, function or import that came with the fix."""
    if piece.hunk is None:
        return piece.file is None
    first = next((line for line in piece.hunk.old if line.strip() and not line.lstrip().startswith("#")), "")
    is_definition = not first[:1].isspace() or first.lstrip().startswith(
        ("def ", "async def ", "class ", "@")
    )
    return is_definition and not "".join(piece.hunk.new).strip()
