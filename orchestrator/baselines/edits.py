"""Changes to today's files. They are held in memory, so the checkout is only ever read."""

import json
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.history.repository import EXECUTABLE, LINK, PLAIN
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.model import to_bytes, to_text
from nyx_orch.orchestrator.spec.parse.unified_diff import split_lines


class File(Struct, frozen=True):
    data: bytes
    # As git has it.
    mode: int = PLAIN

    @property
    def text(self) -> str:
        """With line feeds, so that a checkout made on Windows compares equal to git's own."""
        return to_text(self.data).replace("\r\n", "\n")

    @property
    def is_text(self) -> bool:
        return b"\0" not in self.data and self.mode != LINK

    def with_text(self, text: str) -> "File":
        if text == self.text:
            return self
        ends_as_on_windows = self.data.count(b"\r\n") * 2 > self.data.count(b"\n")
        return replace(self, data=to_bytes(text.replace("\n", "\r\n") if ends_as_on_windows else text))


# What takes the place of each path of the checkout. None takes it away.
Edits = Mapping[Path, File | None]


def read_today(path: Path) -> File | None:
    """The file or link at this path. None if there is none, or if a link leads to its folder."""
    if not os.path.lexists(path) or os.path.realpath(path.parent) != str(path.parent):
        return None
    info = path.lstat()
    if stat.S_ISLNK(info.st_mode):
        return File(os.fsencode(os.readlink(path)), LINK)
    if not stat.S_ISREG(info.st_mode):
        return None
    if info.st_size > limits.VALUE_BYTES:
        raise HistoryError(
            f"{path} is larger than the {limits.VALUE_BYTES >> 20} MiB that an undo can change"
        )
    return File(path.read_bytes(), EXECUTABLE if info.st_mode & stat.S_IXUSR else PLAIN)


def as_patch(edits: Edits, base: Path) -> str:
    """A unified diff from today's files, with paths from `base`."""
    return _patch(tuple((path, changed_at(path), file) for path, file in edits.items()), base)


def changed_at(path: Path) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_ctime_ns
    return None


# The specs of one fix ask for the same, one after another.
@lru_cache(maxsize=2)
def _patch(files: tuple[tuple[Path, int | None, File | None], ...], base: Path) -> str:
    return "".join(
        line
        for path, _, file in sorted(files, key=lambda each: each[0])
        for line in _diff(os.path.relpath(path, base), read_today(path), file)
    )


def _diff(name: str, today: File | None, undone: File | None) -> Iterator[str]:
    # A tab or a line end would cut a bare name short.
    a, b = (
        json.dumps(each, ensure_ascii=False) if {*each} & {*"\t\r\n"} else each
        for each in (f"a/{name}", f"b/{name}")
    )
    old, new = a if today else "/dev/null", b if undone else "/dev/null"
    yield f"diff --git {a} {b}\n"
    if today and undone and today.mode != undone.mode:
        yield f"old mode {today.mode:o}\nnew mode {undone.mode:o}\n"
    elif undone and not today:
        yield f"new file mode {undone.mode:o}\n"
    elif today and not undone:
        yield f"deleted file mode {today.mode:o}\n"
    if any(b"\0" in file.data for file in (today, undone) if file):
        yield f"Binary files {old} and {new} differ\n"
        return
    from difflib import unified_diff

    before, after = (split_lines(file.text if file else "") for file in (today, undone))
    for line in unified_diff(before, after, old, new):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
