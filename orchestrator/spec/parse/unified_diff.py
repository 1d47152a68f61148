"""Read a unified diff, as `git diff`, `git format-patch` and `diff -u` write it."""

import codecs
import os
import re
from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct

from nyx_orch.backends.values import lazy_pattern

Lines = tuple[str, ...]

_RANGES = lazy_pattern(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_QUOTED = lazy_pattern(r'"((?:[^"\\]|\\.)*)"')
# Git's own prefixes, the reversed and mnemonic ones too.
_PREFIX = lazy_pattern("[abciow12]/")
_MODE = lazy_pattern(r"new (?:file )?mode (100644|100755|120000)")
_RENAME = lazy_pattern(r"rename (from|to) (.+)")


class PatchError(Exception):
    def __init__(self, line: int, message: str, hint: str) -> None:
        super().__init__(message)
        # From 0.
        self.line = line
        self.hint = hint


class Hunk(Struct, frozen=True):
    """One run of changed lines, between lines that stay."""

    # Where `old` starts, from 0.
    line: int
    old: Lines
    new: Lines
    above: Lines = ()
    below: Lines = ()


class FilePatch(Struct, frozen=True):
    # None for a file that is made, or removed.
    old_path: str | None
    new_path: str | None
    hunks: tuple[Hunk, ...] = ()
    new_mode: int | None = None
    # Its line in the patch, from 0.
    line: int = 0


def split_lines(text: str) -> list[str]:
    """With their ends. Unlike `str.splitlines`, only a line feed ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parse_patch(text: str) -> list[FilePatch]:
    """Raises `PatchError`. Text between the files, such as a commit message, is skipped."""
    # An editor may have taken the last line feed away.
    if not (patches := list(_Parser(split_lines(text.removesuffix("\n") + "\n")).files())):
        raise PatchError(0, "this holds no unified diff", "write one with `nyx-orch pin` or `git diff -R`")
    return patches


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._at = 0

    def files(self) -> Iterator[FilePatch]:
        while self._at < len(self._lines):
            if self._sees("diff --git ") or (self._sees("--- ") and self._sees("+++ ", ahead=1)):
                yield self._file()
            elif self._sees("@@"):
                hint = "put `--- a/PATH` and `+++ b/PATH` above it, or check the counts of the hunk before"
                raise PatchError(self._at, "this hunk belongs to no file", hint)
            else:
                self._at += 1

    def _file(self) -> FilePatch:
        start = self._at
        headers = self._git_headers() if self._sees("diff --git ") else []
        mode = next((int(found[1], 8) for line in headers if (found := _MODE.fullmatch(line))), None)
        renamed = {found[1]: _name(found[2]) for line in headers if (found := _RENAME.fullmatch(line))}
        if not (self._sees("--- ") and self._sees("+++ ", ahead=1)):
            return FilePatch(*_paths_in_headers(headers, renamed), new_mode=mode, line=start)
        old, new = _without_prefixes(*(_name(line[4:]) for line in self._lines[self._at : self._at + 2]))
        self._at += 2
        # In `diff -u app.py.orig app.py`, the two names are one file.
        if old and new and not renamed:
            old = new = min(new, old, key=len)
        hunks: list[Hunk] = []
        while self._sees("@@"):
            hunks += self._hunks()
        if not hunks or not (old or new):
            raise PatchError(start, "this changes no line", "a hunk starts with `@@ -1,3 +1,2 @@`")
        return FilePatch(old, new, tuple(hunks), mode, start)

    def _git_headers(self) -> list[str]:
        headers = [self._lines[self._at].rstrip("\n")]
        self._at += 1
        while self._sees(("old ", "new ", "deleted ", "rename ", "similarity ", "dissimilarity ", "index ")):
            headers.append(self._lines[self._at].rstrip("\n"))
            self._at += 1
        if self._sees(("Binary files", "GIT binary", "copy ")):
            hint = "take it out of the patch, or write `undo: {commit: REV}`"
            raise PatchError(self._at, "a patch cannot change a binary file, or copy one", hint)
        return headers

    def _hunks(self) -> Iterator[Hunk]:
        start = self._at
        if not (ranges := _RANGES.match(self._lines[start])):
            raise PatchError(
                start, "this hunk does not say which lines it changes", "write `@@ -1,3 +1,2 @@`"
            )
        old_count, new_count = (int(count or 1) for count in ranges.groups()[1:])
        rows = self._rows(old_count, new_count)
        runs = [list(run) for _, run in groupby(rows, key=lambda row: row[0] == " ")]
        # An empty range names the line before it.
        line = int(ranges[1]) - bool(old_count)
        for at, run in enumerate(runs):
            if run[0][0] != " ":
                above, below = (
                    _side(runs[near], "+") if 0 <= near < len(runs) else () for near in (at - 1, at + 1)
                )
                yield Hunk(line, _side(run, "+"), _side(run, "-"), above, below)
            line += len(_side(run, "+"))

    def _rows(self, old_left: int, new_left: int) -> list[str]:
        start, rows = self._at, []
        self._at += 1
        while old_left > 0 or new_left > 0:
            # An editor may have taken the space from a blank line of context.
            row = " \n" if self._sees("\n") else "".join(self._lines[self._at : self._at + 1])
            if not row.startswith((" ", "+", "-")):
                break
            old_left, new_left = old_left - (row[0] != "+"), new_left - (row[0] != "-")
            self._at += 1
            if self._sees("\\"):
                row, self._at = row.removesuffix("\n"), self._at + 1
            rows.append(row)
        # Equal counts are left where it has taken blank lines from the end.
        is_trimmed = old_left == new_left > 0 and self._at == len(self._lines)
        goes_on = self._sees(("+", "-")) and not self._sees(("--- ", "-- \n", "--\n"))
        if ((old_left or new_left) and not is_trimmed) or goes_on:
            hint = "correct its counts, or write the patch again with `nyx-orch pin`"
            raise PatchError(start, "this hunk does not have as many lines as it says", hint)
        return rows

    def _sees(self, start: str | tuple[str, ...], ahead: int = 0) -> bool:
        return self._at + ahead < len(self._lines) and self._lines[self._at + ahead].startswith(start)


def _side(rows: list[str], without: str) -> Lines:
    return tuple(row[1:] for row in rows if row[0] != without)


def _name(written: str) -> str | None:
    if quoted := _QUOTED.match(written):
        escaped = codecs.decode(os.fsencode(quoted[1]), "unicode_escape", "replace")
        return os.fsdecode(escaped.encode("latin-1", "replace"))
    name = written.rstrip("\n").partition("\t")[0]
    return None if name == "/dev/null" else name


def _without_prefixes(old: str | None, new: str | None) -> tuple[str | None, str | None]:
    if old != new and all(_PREFIX.match(name) for name in (old, new) if name):
        return old and old[2:], new and new[2:]
    return old, new


def _paths_in_headers(headers: list[str], renamed: dict[str, str | None]) -> tuple[str | None, str | None]:
    """Of a change with no lines: a rename, a new mode, or an empty file."""
    if len(renamed) == 2:
        return renamed["from"], renamed["to"]
    both = headers[0].removeprefix("diff --git ")
    old, new = _without_prefixes(_name(both[: len(both) // 2]), _name(both[len(both) // 2 + 1 :]))
    is_made, is_removed = (any(line.startswith(word) for line in headers) for word in ("new file", "deleted"))
    return None if is_made else old, None if is_removed else new
