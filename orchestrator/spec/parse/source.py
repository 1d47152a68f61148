"""A spec file's text, however it was saved."""

import hashlib
import json
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.values import lazy_pattern, replace
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.problems import Place, Problem, SpecError

_LINE_BREAK = lazy_pattern("[\n\x85\u2028\u2029]")


class Source(Struct, frozen=True, dict=True):
    # As the user would call it, for messages and reports.
    name: str
    # What its relative paths start from, with links resolved.
    folder: Path
    text: str

    @classmethod
    def from_bytes(cls, name: str, folder: Path, data: bytes) -> "Source":
        return cls(name, folder, decode(name, data))

    @classmethod
    def read(cls, path: Path, name: str | None = None) -> "Source":
        name = name or str(path)
        return cls.from_bytes(name, path.parent.resolve(), read_head(path, name))

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @cached_property
    def _lines(self) -> list[str]:
        return _LINE_BREAK.split(self.text)

    def from_line(self, line: int) -> "Source":
        """With all above this line left blank, so that what remains keeps its place."""
        return replace(self, text="\n" * (line - 1) + "\n".join(self._lines[line - 1 :]))

    def place(self, line: int, column: int) -> Place:
        """From a line and column that count from 0, as YAML's marks do."""
        shown = self._lines[line] if line < len(self._lines) else ""
        return Place(self.name, line + 1, column + 1, shown)

    def place_of(self, offset: int) -> Place:
        before = _LINE_BREAK.split(self.text[:offset])
        return self.place(len(before) - 1, len(before[-1]))


def read_head(path: Path, name: str) -> bytes:
    """As much of the file as a spec may hold, and one byte more."""
    try:
        with path.open("rb") as file:
            # Asking for the whole limit at once would allocate it for every small file.
            head = file.read(65536)
            return head + file.read(limits.FILE_BYTES + 1 - len(head)) if len(head) == 65536 else head
    except OSError as error:
        raise SpecError(Problem(Place(name), f"cannot be read: {error.strerror}")) from error


def encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32. YAML tells them apart as JSON does."""
    return json.detect_encoding(data)


def decode(name: str, data: bytes) -> str:
    """The text with plain line ends. An encoding is never guessed: a wrong guess would alter a payload."""
    if len(data) > limits.FILE_BYTES:
        message = f"is larger than the limit of {limits.FILE_BYTES >> 20} MiB"
        raise SpecError(Problem(Place(name), message, "split it, or move big values to {file: path}"))
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        readable = Source(name, Path(), data.decode(encoding, "replace"))
        place = readable.place_of(readable.text.index("\ufffd"))
        message = f"the byte {error.object[error.start]:#04x} is not valid {encoding[:6].strip('-').upper()}"
        raise SpecError(Problem(place, message, "save the file as UTF-8")) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")
