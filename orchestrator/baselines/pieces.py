"""An undo as pieces that can be taken or left, and the sets of them that are worth trying."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from nyx_orch.backends.values import replace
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
    # Where it puts back whole functions, and so also takes away what later commits did to them:
    # the same functions as they were just after the fix.
    with_fix: Pieces | None = None
    # It takes out all the code that the fix brought.
    is_whole: bool = False

    @property
    def restored(self) -> tuple[str, ...]:
        edits = joined(self.pieces) if self.with_fix is not None else {}
        return tuple(
            name
            for path, file in edits.items()
            if (today := read_today(path)) and file
            for name in (
                python_code.changed_definitions(today.text, file.text)
                if path.suffix == ".py"
                else [path.name]
            )
        )


def candidates(undo: Undo) -> Iterator[Candidate]:
    """The most faithful first. None is given twice, and none that plainly breaks the code."""
    seen = set()
    for each in _all_candidates(undo):
        key = frozenset(joined(each.pieces).items())
        if key and key not in seen and is_sound(each.pieces):
            seen.add(key)
            yield each


def _all_candidates(undo: Undo) -> Iterator[Candidate]:
    hunks = tuple(split(undo.edits))
    code = tuple(piece for piece in hunks if not (_is_prose(piece.path) or _is_in_docstring(piece)))
    is_whole = all(_is_prose(Path(sentence.split()[0])) for sentence in undo.missed)
    yield Candidate(code, is_whole=is_whole)
    keeping_new_names = tuple(piece for piece in code if not _only_removes_names(piece))
    yield Candidate(keeping_new_names)
    changes = list(_python_changes(undo))
    yield Candidate(
        _edited(changes, lambda c, today: python_code.without_new_guards(c.before, c.after, today))
    )
    yield _with_old_definitions(changes)
    yield from (Candidate((piece,)) for piece in keeping_new_names)
    for change in changes:
        yield from (_with_old_definitions([replace(change, names=(name,))]) for name in change.names)
    # In some projects such files are the product.
    if not code:
        yield Candidate(hunks)


def with_old_files(undo: Undo) -> Iterator[Candidate]:
    """For languages whose functions we cannot tell apart."""
    files = [
        each
        for each in undo.fixed_files
        if each.before and each.after and read_today(each.path) and not _is_prose(each.path)
    ]
    # The oldest commit is the last.
    if old := tuple(split({each.path: each.before for each in files})):
        yield Candidate(old, with_fix=tuple(split({each.path: each.after for each in reversed(files)})))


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


@dataclass(frozen=True)
class _Change:
    """What a fix did to one Python file."""

    path: Path
    before: str
    after: str
    # Of the functions and constants that it changed.
    names: tuple[str, ...]


def _python_changes(undo: Undo) -> Iterator[_Change]:
    for fixed in undo.fixed_files:
        if fixed.path.suffix == ".py" and fixed.before and fixed.after:
            before, after = fixed.before.text, fixed.after.text
            yield _Change(fixed.path, before, after, tuple(python_code.changed_definitions(before, after)))


def _with_old_definitions(changes: list[_Change]) -> Candidate:
    # The oldest commit is the last, and its bodies are the ones without any of the fix.
    old = _edited(changes, lambda c, today: python_code.with_old_definitions(c.before, c.names, today))
    fixed = _edited(changes[::-1], lambda c, today: python_code.with_old_definitions(c.after, c.names, today))
    return Candidate(old, with_fix=fixed)


def _edited(changes: list[_Change], edit: Callable[[_Change, str], str]) -> Pieces:
    edits: dict[Path, File] = {}
    for change in changes:
        if today := edits.get(change.path) or read_today(change.path):
            edits[change.path] = today.with_text(edit(change, today.text))
    return tuple(split(edits))


def _is_in_docstring(piece: Piece) -> bool:
    """Whether it changes only a docstring of Python code."""
    today, hunk = read_today(piece.path), piece.hunk
    if not (today and hunk and piece.path.suffix == ".py"):
        return False
    lines = (*hunk.old, *hunk.new)
    inside = python_code.docstring_lines(today.text)
    if set(range(hunk.line, hunk.line + len(hunk.old))) <= inside and inside & {hunk.line - 1, hunk.line}:
        return not any(quotes in line for line in lines for quotes in ('"""', "'''"))
    return False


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
