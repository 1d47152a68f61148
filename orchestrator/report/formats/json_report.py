"""The JSON report, which is also what a finished run keeps as its record."""

from collections.abc import Iterator

import msgspec

from nyx_orch.orchestrator.report.document import SCHEMA_VERSION, Report
from nyx_orch.orchestrator.report.printable import printable_json


def render(report: Report) -> Iterator[bytes]:
    head = {"schema_version": SCHEMA_VERSION, "run": report.invocation, "summary": report.summary()}
    yield readable(msgspec.json.encode(head)).removesuffix(b"\n}") + b',\n  "results": ['
    for position, each in enumerate(report.stored):
        yield (b",\n    " if position else b"\n    ") + readable(each.read()).replace(b"\n", b"\n    ")
    yield b"\n  ]\n}\n"


def readable(encoded: bytes) -> bytes:
    """The same JSON value, indented and safe to print."""
    return printable_json(msgspec.json.format(encoded, indent=2))
