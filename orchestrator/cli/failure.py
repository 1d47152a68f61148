"""How a command ends when it cannot do what was asked."""

from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.spec.problems import InvalidSpecs

_MOST_SHOWN = 500


def explain_failure(error: Exception) -> int:
    """Say what went wrong, and give the exit code."""
    if isinstance(error, InvalidSpecs):
        count = len(error.problems)
        tell(
            "".join(f"{problem}\n\n" for problem in error.problems[:_MOST_SHOWN])
            + f"Error: {count} error{'s' * (count != 1)}; nothing ran"
        )
    elif isinstance(error, Refused):
        tell(f"Error: {error}")
    else:
        raise error
    return 2
