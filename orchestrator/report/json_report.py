"""The JSON report, which is also what a finished run keeps as its record."""

import re
from collections.abc import Iterator

import msgspec

from nyx_orch.orchestrator.report.document import SCHEMA_VERSION, Report

# What JSON may leave raw, but a terminal or a CI runner would act on: DEL, C1, bidi marks, `##[`.
_ACTIVE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xd8\x9c|\xe2\x80[\x8e\x8f\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_COMMAND = re.compile(rb"##(?=[A-Za-z]*\[)")


def render(report: Report) -> Iterator[bytes]:
    head = {"schema_version": SCHEMA_VERSION, "run": report.invocation, "summary": report.summary()}
    yield readable(msgspec.json.encode(head)).removesuffix(b"\n}") + b',\n  "results": ['
    for position, each in enumerate(report.stored):
        yield (b",\n    " if position else b"\n    ") + readable(each.read()).replace(b"\n", b"\n    ")
    yield b"\n  ]\n}\n"


def readable(encoded: bytes) -> bytes:
    """The same JSON value, indented and safe to print."""
    text = msgspec.json.format(encoded, indent=2)
    if not text.isascii() or b"\x7f" in text:
        text = _ACTIVE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)
    return _COMMAND.sub(rb"#\\u0023", text) if b"##" in text else text
