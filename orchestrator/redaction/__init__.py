"""Take secrets out of text. All that the program shows or stores passes through here first."""

import logging

from nyx_orch.backends.log import log
from nyx_orch.orchestrator.redaction.parts import is_credential, secrets_among
from nyx_orch.orchestrator.redaction.redactor import MASK, SHORTEST_SECRET, Redactor

# The program's one redactor. Whoever learns of a secret adds it, before any text can hold it.
REDACTOR = Redactor()


def _masked(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    if record.exc_info:
        text += "\n" + logging.Formatter().formatException(record.exc_info)
    record.msg, record.args, record.exc_info = REDACTOR.text(text), (), None
    return True


log.addFilter(_masked)

__all__ = ["MASK", "REDACTOR", "SHORTEST_SECRET", "Redactor", "is_credential", "secrets_among"]
