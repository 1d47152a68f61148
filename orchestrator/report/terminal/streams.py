"""Standard output and error, which may be closed, full, or unable to show a character."""

import errno
import os
import select
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from nyx_orch.orchestrator.report.printable import Line, printable

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "mark": "1;7"}


class Stream:
    def __init__(self, file: TextIO | None) -> None:
        self.file = file
        self.error: OSError | None = None
        self.is_terminal = file is not None and not file.closed and file.isatty()
        self.is_capable = self.is_terminal and os.environ.get("TERM") != "dumb"
        forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
        self.coloured = (self.is_capable or forced) and not os.environ.get("NO_COLOR")

    @property
    def width(self) -> int | None:
        with suppress(OSError):
            if self.file and self.is_terminal:
                return os.get_terminal_size(self.file.fileno()).columns or None
        return None

    def show(self, lines: Iterable[Line]) -> None:
        """Never raises: `error` says if something was lost."""
        text = "".join(self._styled(line) + "\n" for line in lines)
        with suppress(OSError):
            self.write_all([text.encode(self.file.encoding if self.file else "utf-8", "backslashreplace")])

    def write_all(self, chunks: Iterable[bytes]) -> None:
        try:
            if self.file is None or self.file.closed:
                raise OSError(errno.EPIPE, "it is closed")
            self.file.flush()
            for chunk in chunks:
                _write(self.file.fileno(), chunk)
        except OSError as error:
            self.error = error
            raise

    def raise_if_lost(self) -> None:
        """A reader such as `head` may leave when it has seen enough. Any other failure is a loss."""
        if self.error and self.error.errno != errno.EPIPE:
            raise self.error

    def _styled(self, line: Line) -> str:
        plain = "".join(text for text, _ in line)
        safe = printable(plain)
        # A command can be spread over pieces, so a line that needs escaping is escaped whole.
        if not self.coloured or safe != plain:
            return safe
        return "".join(f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style else text for text, style in line)


def _write(descriptor: int, data: bytes) -> None:
    """Past Python's buffer, where a failed write would stay and fail again at exit."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
