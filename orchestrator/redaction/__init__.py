"""Take secrets out of text. All that the program shows or stores passes through here first."""

from nyx_orch.orchestrator.redaction.parts import is_credential, secrets_among
from nyx_orch.orchestrator.redaction.redactor import MASK, SHORTEST_SECRET, Redactor

# The program's one redactor. Whoever learns of a secret adds it, before any text can hold it.
REDACTOR = Redactor()

__all__ = ["MASK", "REDACTOR", "SHORTEST_SECRET", "Redactor", "is_credential", "secrets_among"]
