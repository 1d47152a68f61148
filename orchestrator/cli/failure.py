"""How a command ends when it cannot do what was asked, and where its log goes."""

import logging
import os
import sys
import tempfile
import threading

from nyx_orch.backends.log import log
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.version import VERSION

# EX_SOFTWARE of sysexits.h. Python's own 1 is the code of an unexpected verdict.
CRASHED = 70
_MOST_SHOWN = 500
_VERSIONS = f"nyx-orch {VERSION}, Python {sys.version.split()[0]}, {sys.platform}"


def explain_failure(error: Exception) -> int:
    """Say what went wrong, and give the exit code."""
    if not isinstance(error, Refused):
        tell(f"Error: nyx-orch itself failed: {type(error).__name__}: {error}\nPlease report this.")
        log.error("nyx-orch itself failed", exc_info=error)
        return CRASHED
    from nyx_orch.orchestrator.spec.problems import InvalidSpecs

    if isinstance(error, InvalidSpecs):
        count = len(error.problems)
        tell(
            "".join(f"{problem}\n\n" for problem in error.problems[:_MOST_SHOWN])
            + f"Error: {count} error{'s' * (count != 1)}; nothing ran"
        )
    else:
        tell(f"Error: {error}")
    return 2


class _CommandLog(logging.Handler):
    """Under `--debug` every line goes to stderr. Errors, which are our crashes, go to a private file."""

    _crash_file: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        if log.isEnabledFor(logging.DEBUG):
            tell(text)
        if record.levelno >= logging.ERROR:
            try:
                self._save(text)
            except OSError:
                tell(text)

    def _save(self, text: str) -> None:
        if is_first := self._crash_file is None:
            descriptor, self._crash_file = tempfile.mkstemp(".log", "nyx-orch-crash-")
            os.close(descriptor)
            text = f"{_VERSIONS}\n{text}"
        with open(self._crash_file, "a", encoding="utf-8") as file:
            file.write(f"{printable(text)}\n")
        if is_first:
            tell(f"The traceback of nyx-orch's own failure is in {self._crash_file}")


def start_log(debug: bool = False) -> None:
    handler = _CommandLog()
    handler.setFormatter(logging.Formatter("debug %(relativeCreated)6dms %(threadName)s: %(message)s"))
    log.handlers, log.propagate = [handler], False
    # Python's own hook would print the traceback unmasked.
    threading.excepthook = lambda crash: log.error("a thread failed", exc_info=crash.exc_value)
    if debug and not log.isEnabledFor(logging.DEBUG):
        log.setLevel(logging.DEBUG)
        log.debug(_VERSIONS)
