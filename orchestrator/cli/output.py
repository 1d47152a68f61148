"""What commands print, masked and safe for a terminal."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress

from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import printable_json
from nyx_orch.orchestrator.report.terminal.streams import Stream


def tell(text: str) -> None:
    """Masked, on stderr, which may be closed."""
    Stream(sys.stderr).show([[(line, "")] for line in REDACTOR.text(text).split("\n")])


def say(document: object, lines: Iterable[str], stdout_format: str) -> None:
    """A command's answer on stdout: the document as JSON, or else the lines."""
    stream = Stream(sys.stdout)
    if stdout_format == "json":
        with suppress(OSError):
            stream.write_all([printable_json(json.dumps(document, indent=2).encode()), b"\n"])
    else:
        stream.show([(REDACTOR.text(line), "")] for line in lines)
    if stream.error and not isinstance(stream.error, BrokenPipeError):
        raise Refused(f"the answer could not be written: {stream.error.strerror}")
