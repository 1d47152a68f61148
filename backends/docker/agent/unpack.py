"""Write the view before the child starts."""

import os
import stat

from nyx_orch.backends.agent.wire import ENTRY_HEADER
from nyx_orch.backends.view import safe_files
from nyx_orch.backends.view.furnishing import CannotFurnish


class Unpacker:
    """Copies the workspace's entries into the current folder, and collects the caller's files."""

    def __init__(self) -> None:
        self._failure: str | None = None
        self._file: int | None = None
        self._path = b""
        self._modified_ns: dict[bytes, int] = {}
        self._laid: dict[int, bytearray] = {}

    def entry(self, _: int, payload: bytes) -> None:
        self._close_file()
        mode, modified_ns = ENTRY_HEADER.unpack_from(payload)
        self._path, _nul, rest = payload[ENTRY_HEADER.size :].partition(b"\0")
        self._modified_ns[self._path] = modified_ns
        try:
            if stat.S_ISDIR(mode):
                os.mkdir(self._path, mode & 0o777 | stat.S_IRWXU)
            elif stat.S_ISLNK(mode):
                os.symlink(rest, self._path)
            else:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777)
        except OSError as error:
            self._fail(error)
        self.content(0, rest)

    def content(self, _: int, payload: bytes) -> None:
        try:
            if self._file is not None:
                safe_files.write_all(self._file, payload)
        except OSError as error:
            self._fail(error)

    def laid(self, number: int, payload: bytes) -> None:
        self._laid.setdefault(number, bytearray()).extend(payload)

    def finish(self, files: list[str]) -> dict[str, bytes]:
        """End the copy, and return the caller's files, which have these paths."""
        self._close_file()
        if self._failure:
            raise CannotFurnish(self._failure)
        while self._modified_ns:
            entry, modified_ns = self._modified_ns.popitem()
            os.utime(entry, ns=(modified_ns, modified_ns), follow_symlinks=False)
        return {path: bytes(self._laid.pop(number, b"")) for number, path in enumerate(files)}

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _fail(self, error: OSError) -> None:
        self._failure = (
            self._failure or f"cannot copy {os.fsdecode(self._path)} into the view: {error.strerror}"
        )
