"""Read back what a run left: a record, finished or not, or a JSON report."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from nyx_orch.orchestrator.errors import Refused, why
from nyx_orch.orchestrator.report.document import (
    SCHEMA_VERSION,
    UNFINISHED,
    Entry,
    Invocation,
    Report,
    Stored,
    decode_entry,
)
from nyx_orch.orchestrator.report.records import store

_JOURNAL = re.compile(rb'\{"schema_version":\d+,"run":\{[^\n]*?\},"pending":\[')
_SHARD = re.compile(rb'"shard":\s*\{\s*"index":\s*\d+,\s*"count":\s*(?!\s|1\b)')
# Smaller files are read whole: each mapping holds a descriptor, and a merge may open thousands.
_MAPPED_FROM = 4 * 1024 * 1024


class _Versioned(msgspec.Struct):
    schema_version: int


class _Document(msgspec.Struct):
    run: Invocation
    results: list[msgspec.Raw]


class _JournalHead(msgspec.Struct):
    run: Invocation
    pending: list[Entry]


def load(path: Path) -> Report:
    """A folder stands for its newest record. Raises `Refused`."""
    if os.path.isdir(path):
        path = newest(path, 1)[0]
    try:
        if not (data := _contents(path)):
            raise Refused(f"{path} is empty: the run that was to write it was refused or killed")
        return _from_journal(data, path) if _JOURNAL.match(data) else _from_document(data, path)
    except OSError as error:
        raise Refused(f"cannot read {path}: {why(error)}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(f"{path} is damaged, or is not a record or JSON report: {error}") from error


def newest(folder: Path, count: int) -> list[Path]:
    """The folder's latest records, newest first."""
    try:
        found = store.records(folder)
    except FileNotFoundError:
        found = []
    except OSError as error:
        raise Refused(f"cannot read {folder}: {why(error)}") from error
    if len(found) < count:
        few = "only one record" if found else "no record"
        raise Refused(f"there is {few} in {folder}; `nyx-orch apply` leaves one for each run")
    return found[:count]


def durations(path: Path) -> dict[str, float]:
    """The seconds that each finished spec took, by label. An emptied report knows of none."""
    if os.path.isfile(path) and not os.path.getsize(path):
        return {}
    return {entry.label: entry.duration for entry in load(path).briefs() if entry.reason != UNFINISHED}


def is_shard(path: str) -> bool:
    """Whether it is the JSON report of one of several shards."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return _SHARD.search(file.read(1000)) is not None
    return False


def _contents(path: Path) -> bytes | mmap.mmap:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < _MAPPED_FROM:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _check_version(data: bytes | mmap.mmap | memoryview, path: Path) -> None:
    version = msgspec.json.decode(data, type=_Versioned).schema_version
    if version > SCHEMA_VERSION:
        raise Refused(
            f"{path} is in report format {version}, and this nyx-orch reads up to {SCHEMA_VERSION};"
            " upgrade nyx-orch"
        )


def _from_document(data: bytes | mmap.mmap, path: Path) -> Report:
    _check_version(data, path)
    document = msgspec.json.decode(data, type=_Document)
    return Report(document.run, [_stored(memoryview(raw)) for raw in document.results])


def _from_journal(data: bytes | mmap.mmap, path: Path) -> Report:
    lines = _whole_lines(data)
    first = next(lines, b"")
    _check_version(first, path)
    head = msgspec.json.decode(first, type=_JournalHead)
    stored = {entry.id: Stored.of(entry) for entry in head.pending}
    stored |= {each.brief.id: each for each in map(_stored, lines)}
    invocation = msgspec.structs.replace(
        head.run, stopped="it is still going, was killed, or ran out of disk"
    )
    return Report(invocation, list(stored.values()))


def _whole_lines(data: bytes | mmap.mmap) -> Iterator[memoryview]:
    """A last line with no end is a result that was being written, and is left out."""
    start = 0
    while (end := data.find(b"\n", start)) >= 0:
        yield memoryview(data)[start:end]
        start = end + 1


def _stored(encoded: memoryview) -> Stored:
    return Stored.of(decode_entry(encoded), partial(bytes, encoded))
