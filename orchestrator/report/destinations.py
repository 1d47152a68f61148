"""Check where reports are to go before anything runs, and deliver them afterwards."""

import errno
import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from nyx_orch.orchestrator.report.document import Report
from nyx_orch.orchestrator.report.errors import ReportError, why
from nyx_orch.orchestrator.report.files import refuse_links, write_whole
from nyx_orch.orchestrator.report.outputs import FORMATS, STDOUT, Destination
from nyx_orch.orchestrator.report.streams import Stream


def check(destinations: Sequence[Destination], inputs: Iterable[str | Path]) -> None:
    """Raise `ReportError` unless each report can be written, and none would overwrite an input."""
    taken = {os.path.realpath(path): "one of the inputs" for path in set(inputs)} if destinations else {}
    for destination in destinations:
        if destination.path == STDOUT:
            if STDOUT in taken:
                raise ReportError("only one report can go to standard output; name a file for the others")
            taken[STDOUT] = ""
            continue
        path = Path(destination.path)
        real = os.path.realpath(path)
        if path.suffix in (".yaml", ".yml"):
            # `--json a.yaml b.yaml` is an easy slip for `--format json`.
            taken.setdefault(real, "named like a spec")
        if real in taken and not _is_stream(path):
            mend = f"--{destination.format} takes the name of the file to write"
            raise ReportError(_cannot(destination, f"it is {taken[real]}; {mend}"))
        taken[real] = f"also where the {FORMATS[destination.format]} report goes"
        try:
            _probe(destination.path)
        except OSError as error:
            raise ReportError(_cannot(destination, why(error))) from error


def discard_old(destinations: Iterable[Destination]) -> None:
    """So that an earlier run's pass is never taken for this one's, however this one ends."""
    for destination in destinations:
        path = Path(destination.path)
        if destination.path != STDOUT and not _is_stream(path):
            with suppress(OSError):
                try:
                    path.resolve().unlink()
                except OSError:
                    os.truncate(path, 0)


def deliver(report: Report, destinations: Iterable[Destination], stdout: Stream) -> list[str]:
    """Write every report that can be written, and return a message for each that cannot."""
    failures = []
    for destination in destinations:
        try:
            if destination.path == STDOUT:
                stdout.write_all(_rendered(report, destination.format))
            else:
                _write(report, destination)
        except OSError as error:
            failures.append(_cannot(destination, why(error)))
    return failures


def _rendered(report: Report, name: str) -> Iterator[bytes]:
    chunks: Iterator[bytes] = importlib.import_module(f"{__package__}.{name}_report").render(report)
    return chunks


def _write(report: Report, destination: Destination) -> None:
    path = Path(destination.path)
    chunks = partial(_rendered, report, destination.format)
    refuse_links(path)
    if not _is_stream(path):
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            return write_whole(path, chunks, _draft(path))
        except OSError as error:
            # A file that is mounted into a container can be written, but not replaced.
            if error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS) or not path.exists():
                raise
    with open(path, "ab" if _is_stream(path) else "wb") as file:
        return file.writelines(chunks())


def _probe(name: str) -> None:
    path = Path(name)
    refuse_links(path)
    if path.is_dir() or name.endswith("/"):
        raise OSError(errno.EISDIR, "it is a folder; name a file")
    with suppress(FileNotFoundError):
        path.stat()
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft(path)
    draft.touch(exist_ok=False)
    draft.unlink()


def _is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor: written to as it is, never replaced."""
    if str(path).startswith(("/dev/fd/", "/dev/stderr", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def _draft(path: Path) -> Path:
    return path.with_name(f".nyx-orch-{os.urandom(6).hex()}.part")


def _cannot(destination: Destination, reason: str) -> str:
    where = "standard output" if destination.path == STDOUT else destination.path
    return f"cannot write the {FORMATS[destination.format]} report to {where}: {reason}"
