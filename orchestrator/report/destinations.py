"""Check where reports are to go before anything runs, and deliver them afterwards."""

import errno
import importlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.errors import Refused, why
from nyx_orch.orchestrator.report.files import opened_folder, resolved, write_whole
from nyx_orch.orchestrator.report.outputs import FORMATS, RECORD_NAME, STDOUT, Destination, Outputs
from nyx_orch.orchestrator.report.terminal.streams import Stream

if TYPE_CHECKING:
    from nyx_orch.orchestrator.report.document import Report

# How each format begins, in every released version.
_OUR_REPORT = lazy_pattern(
    rb'\{\s*"schema_version":\s*\d+,\s*"run":\s*\{\s*"id":\s*"[^"]*",\s*"tool_version"'
    rb'|<\?xml [^>]*>\s*<testsuites name="nyx-orch"'
    rb'|\{\s*"\$schema":\s*"[^"]*sarif[^{]*\{\s*"tool":\s*\{\s*"driver":\s*\{\s*"name":\s*"nyx-orch"'
    rb"|## \S+ nyx-orch: (?:[\d,]+|No) spec"
    rb"|<!doctype html>(?s:.*)<title>nyx-orch: (?:[\d,]+|No) spec"
)
_DESCRIPTORS = ("/dev/fd/", "/dev/stderr", "/proc/self/fd/")


class CheckedDestination(Struct, frozen=True):
    destination: Destination
    # The real path. None for standard output and other open descriptors.
    path: Path | None = None
    # Of what was there before, if anything.
    mode: int | None = None

    @property
    def is_stream(self) -> bool:
        """A pipe, a device or an open descriptor: written to as it is, never replaced."""
        return self.path is None or not (self.mode is None or stat.S_ISREG(self.mode))


def prepare(outputs: Outputs, inputs: Iterable[str | Path]) -> list[CheckedDestination]:
    """Empty our earlier reports, so that an old pass is never taken for this run's, however it ends.

    Raises `Refused`, after that, unless each report can be written and destroys nothing.
    """
    taken = {os.path.realpath(path): "one of the inputs" for path in set(inputs) if outputs.destinations}
    targets, refusals = [], []
    for destination in outputs.destinations:
        try:
            targets.append(_prepared(destination, outputs, taken))
        except OSError as error:
            refusals.append(_cannot(destination, why(error)))
    if sum(destination.path == STDOUT for destination in outputs.destinations) > 1:
        refusals.append("only one report can go to standard output; name a file for the others")
    if refusals:
        raise Refused("\n".join(refusals))
    return targets


def deliver(report: "Report", targets: Iterable[CheckedDestination], stdout: Stream) -> list[str]:
    """Write every report that can be written, and return a message for each that cannot."""
    failures = []
    for target in targets:
        chunks = partial(_rendered, report, target.destination.format)
        try:
            if target.destination.path == STDOUT:
                stdout.write_all(chunks())
            else:
                _write(target, chunks)
        except OSError as error:
            failures.append(_cannot(target.destination, why(error)))
    return failures


def _prepared(destination: Destination, outputs: Outputs, taken: dict[str, str]) -> CheckedDestination:
    name = destination.path
    if name == STDOUT:
        return CheckedDestination(destination)
    if name.startswith(_DESCRIPTORS):
        os.stat(name)
        return CheckedDestination(destination)
    path = resolved(Path(name), outputs.writable)
    if path.is_dir() or name.endswith("/"):
        raise OSError("it is a folder; name a file")
    target = CheckedDestination(destination, path, _mode(path))
    if target.mode is None and os.path.islink(name):
        raise OSError("it is a symbolic link that leads nowhere")
    if target.mode is not None and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    if target.is_stream:
        return target
    if what := taken.get(str(path)) or _why_not_replaceable(path, target.mode is not None):
        raise OSError(f"it is {what}; --{destination.format} takes the name of the file to write")
    taken[str(path)] = f"also where the {FORMATS[destination.format]} report goes"
    if target.mode is None:
        with opened_folder(path.parent, create=0o777) as folder:
            os.close(os.open(draft := _draft(), os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
            os.unlink(draft, dir_fd=folder)
    elif path.stat().st_size:
        _write(target, tuple)
    return target


def _mode(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.lstat().st_mode
    return None


def _why_not_replaceable(path: Path, exists: bool) -> str:
    # `--json a.yaml b.yaml` is an easy slip for `--format json`.
    if path.suffix in (".yaml", ".yml"):
        return "named like a spec"
    if RECORD_NAME.fullmatch(path.name):
        return "named like a run record"
    if exists:
        with open(path, "rb") as file:
            if (head := file.read(1000)) and not _OUR_REPORT.match(head):
                return "a file that is no report of nyx-orch, and would be lost"
    return ""


def _rendered(report: "Report", name: str) -> Iterator[bytes]:
    chunks: Iterator[bytes] = importlib.import_module(f"{__package__}.formats.{name}_report").render(report)
    return chunks


def _write(target: CheckedDestination, chunks: Callable[[], Iterable[bytes]]) -> None:
    if target.path is None:
        with open(target.destination.path, "ab") as file:
            return file.writelines(chunks())
    with opened_folder(target.path.parent, create=0o777) as folder:
        if not target.is_stream:
            mode = None if target.mode is None else target.mode & 0o777
            try:
                return write_whole(folder, target.path.name, chunks(), _draft(), mode)
            except OSError as error:
                # A file that is mounted into a container can be written, but not replaced.
                if mode is None or error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS):
                    raise
        flags = (
            os.O_WRONLY | os.O_NOFOLLOW | (os.O_APPEND if target.is_stream else os.O_TRUNC | os.O_NONBLOCK)
        )
        with open(os.open(target.path.name, flags, dir_fd=folder), "wb") as file:
            return file.writelines(chunks())


def _draft() -> str:
    return f".nyx-orch-{os.urandom(6).hex()}.part"


def _cannot(destination: Destination, reason: str) -> str:
    where = "standard output" if destination.path == STDOUT else destination.path
    return f"cannot write the {FORMATS[destination.format]} report to {where}: {reason}"
