"""Load specs, plan and run them, read results, and run a command in a sandbox. docs/api.md is the manual.

The names below are the public API. Every other module of nyx_orch may change in any release.
"""

from nyx_orch.backends.contract import CapturedFile, Exited, Killed, Outcome, Output, Signaled, TimedOut
from nyx_orch.backends.errors import SandboxError
from nyx_orch.orchestrator.api.records import explain, read_record
from nyx_orch.orchestrator.api.sandbox import CommandSandbox
from nyx_orch.orchestrator.api.session import Session
from nyx_orch.orchestrator.api.specs import load, select
from nyx_orch.orchestrator.cancel import Cancelled
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.options import BackendOptions, grant
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.report.document import Entry, Report
from nyx_orch.orchestrator.report.events import Event, Finished, Note, Started, Warned
from nyx_orch.orchestrator.results import Verdict
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.selection import Selection

__all__ = [
    "BackendOptions",
    "Cancelled",
    "Caps",
    "CapturedFile",
    "Case",
    "CommandSandbox",
    "Entry",
    "Event",
    "Exited",
    "Finished",
    "InvalidSpecs",
    "Job",
    "Killed",
    "Note",
    "Outcome",
    "Output",
    "Overrides",
    "Permissions",
    "Refused",
    "Report",
    "SandboxError",
    "Selection",
    "Session",
    "Signaled",
    "Started",
    "TimedOut",
    "Verdict",
    "Warned",
    "explain",
    "grant",
    "load",
    "read_record",
    "select",
]
