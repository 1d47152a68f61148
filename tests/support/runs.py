"""Passes as the judge gets them."""

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.results import Fault, Reason, Role, Run

CONTROL = Run(role=Role.CONTROL, clean=True)
SILENT = Run(role=Role.TRIGGER, clean=True)
FIRED = replace(SILENT, fired=True)
FAILED = Run(role=Role.TRIGGER, problem="exit 3", rejection_hint="{exit_code: 3}")
REJECTED = replace(FAILED, rejected=True)
DENIED = replace(REJECTED, denied=True)
WITNESS = Run(role=Role.WITNESS, clean=True, fired=True)


def with_fault(run, reason):
    return replace(run, faults=(Fault(Reason(reason), "why"),))


def words(decision):
    return f"{decision.verdict} {decision.reason}"
