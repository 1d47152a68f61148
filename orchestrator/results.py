"""What a run leaves behind: the verdict on each spec, and the evidence for it.

The executor writes these, the judge decides from them, and every report is made of them.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import Keyed
from nyx_orch.orchestrator.observations import Observation


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    NOT_CONFIRMED = "not_confirmed"
    FIXED = "fixed"
    INCONCLUSIVE = "inconclusive"
    ERRORED = "errored"


class Reason(StrEnum):
    SANDBOX_FAILED = "sandbox_failed"
    ENVIRONMENT_FAILED = "environment_failed"
    SETUP_FAILED = "setup_failed"
    LOGIN_FAILED = "login_failed"
    BUILD_FAILED = "build_failed"
    CONTROL_FIRED = "control_fired"
    CONTROL_FAILED = "control_failed"
    ORACLE_FIRED = "oracle_fired"
    TIMED_OUT = "timed_out"
    LIMIT_REACHED = "limit_reached"
    OUTPUT_TRUNCATED = "output_truncated"
    EVIDENCE_UNREADABLE = "evidence_unreadable"
    SANDBOX_DENIED = "sandbox_denied"
    SERVICE_DIED = "service_died"
    TRIGGER_FAILED = "trigger_failed"
    STEP_FAILED = "step_failed"
    NO_CONTROL = "no_control"
    REJECTED = "rejected"
    ORACLE_SILENT = "oracle_silent"
    BASELINE_NOT_CONFIRMED = "baseline_not_confirmed"
    UNDO_FAILED = "undo_failed"
    STALE_BUILD_OUTPUT = "stale_build_output"
    WITNESS_SILENT = "witness_silent"
    FLAKY = "flaky"
    MARKER_ELSEWHERE = "marker_elsewhere"
    REJECTION_MISSING = "rejection_missing"
    ERROR_SWALLOWED = "error_swallowed"
    UNPROVEN = "unproven"
    NO_TEST = "no_test"
    TEST_ERROR = "test_error"


class Proof(StrEnum):
    """What fired in this run, and so showed that the spec can."""

    UNDO = "undo"
    VARS = "vars"
    GIT = "git"
    WITNESS = "witness"


class Role(StrEnum):
    CONTROL = "control"
    TRIGGER = "trigger"
    WITNESS = "witness"


class Variant(StrEnum):
    CURRENT = "current"
    BASELINE = "baseline"


class Location(Struct, frozen=True, kw_only=True):
    """Where the bug is. `path` is relative to the root of the spec's repository."""

    path: str
    line: int | None = None


class Finding(Struct, frozen=True, kw_only=True):
    id: str | None = None
    title: str | None = None
    # One of info, low, medium, high, critical.
    severity: str | None = None
    cwe: tuple[int, ...] = ()
    # As the spec has it. `Subject.location` is where it leads.
    location: str | None = None
    references: tuple[str, ...] = ()
    provenance: str | None = None


class AccessRule(Struct, frozen=True):
    """A row of an access table."""

    table: str
    id: str
    roles: tuple[str, ...]
    allow: tuple[str, ...]


class Cell(Struct, frozen=True):
    """How one role fared with one rule."""

    role: str
    outcome: str
    http_status: int | None


class Subject(Keyed, frozen=True, kw_only=True):
    """What is being judged: one spec, with one combination of its matrix."""

    name: str
    # "Harness" or "Chain".
    kind: str
    # The spec file as the user named it, and the line on which the spec starts.
    path: str
    line: int = 1
    matrix: Mapping[str, Any] = {}
    description: str = ""
    tags: tuple[str, ...] = ()
    finding: Finding = Finding()
    # The finding's location, else the spec's own.
    location: Location
    expected: Verdict
    # An ISO date: the last day on which an expected `confirmed` passes.
    accepted_until: str | None = None
    spec_sha256: str = ""
    # A chain's steps in order, also those that a pass never reached.
    step_ids: tuple[str, ...] = ()
    # By step id, where a chain joins several findings.
    step_findings: Mapping[str, Finding] = {}
    access: AccessRule | None = None

    @property
    def label(self) -> str:
        """Unique within a run."""
        combination = ", ".join(f"{key}={value}" for key, value in self.matrix.items())
        return f"{self.name}[{combination}]" if combination else self.name


class StepRecord(Struct, frozen=True, kw_only=True):
    """One step of a pass. A harness is a pass of one step."""

    id: str
    payload: bytes | None = None
    # Which of `{files: GLOB}` that is.
    payload_file: str = ""
    # In order, and at least one. Conditions look at them all.
    observations: tuple[Observation, ...]
    outputs: dict[str, str] = {}
    # The names of those that say `secret: true`.
    secret_outputs: tuple[str, ...] = ()
    clean: bool
    rejected: bool = False
    # Why it was not clean.
    problem: str = ""

    @property
    def observation(self) -> Observation:
        """The last one, which is how the step ended."""
        return self.observations[-1]


class Fault(Struct, frozen=True):
    """Something that stood in the way of a fair answer."""

    reason: Reason
    message: str


class Evidence(Struct, frozen=True, kw_only=True):
    """One reason why the oracle held."""

    # A sentence, such as: the output contains "owner: bob".
    says: str
    # "output" or "stderr" of the last step, "file:<path>" of its view, or the source of an effect...
    source: str | None = None
    # ...and the bytes to mark there.
    excerpt: bytes = b""


class Effect(Struct, frozen=True):
    """Something that happened beyond the steps."""

    # Such as "callback" or "log:<service>".
    source: str
    title: str
    content: Output


class Sighting(Struct, frozen=True):
    """A text that the oracle looks for, seen where the oracle does not look."""

    # Its place among the oracle's markers.
    marker: int
    # Such as "in stderr, in base64". Empty if the pass sent it itself.
    where: str


class LoggedError(Struct, frozen=True):
    # "a traceback", or a name such as "EACCES".
    kind: str
    where: str


class Run(Struct, frozen=True, kw_only=True):
    """One pass: a harness with one payload, or a chain from its first step."""

    role: Role
    variant: Variant = Variant.CURRENT
    # 0, then 1 and up for each repeat.
    repeat: int = 0
    # Its place in a harness's list of payloads or controls.
    index: int = 0
    # Whose pass it is, in an access table.
    access_role: str = ""
    # How often it was tried under `attempts`. Only the try that decided is kept.
    tries: int = 1
    steps: tuple[StepRecord, ...] = ()
    fired: bool = False
    evidence: tuple[Evidence, ...] = ()
    # What the oracle met instead, where it was silent on a trigger or witness.
    looked_at: tuple[Evidence, ...] = ()
    # Every step ran and was clean; for a control, `control_shows` held too.
    clean: bool = False
    # It stopped where `rejected_when` held, and a control had passed that way.
    rejected: bool = False
    # Of a chain with no payload: `control_shows` held on this very pass.
    is_own_control: bool = False
    # It ended in an error that the sandbox may have caused, which only a baseline can rule out.
    denied: bool = False
    faults: tuple[Fault, ...] = ()
    sightings: tuple[Sighting, ...] = ()
    swallowed: tuple[LoggedError, ...] = ()
    # What an earlier tree had to be written without.
    left_out: tuple[str, ...] = ()
    # Why it was not clean, and the `rejected_when` that would describe it.
    problem: str = ""
    rejection_hint: str = ""
    broke_at: str | None = None
    effects: tuple[Effect, ...] = ()
    # Those that were printed in output that is not kept. Reports still mask them in the rest.
    credentials: tuple[str, ...] = ()
    # What ran, such as {"python": "3.12.1", "jinja2": "3.1.2"}.
    versions: dict[str, str] = {}
    # Why a harness with a `preload` was not forked from it.
    cold_because: str = ""
    duration: float = 0.0


class BackendUsed(Struct, frozen=True, kw_only=True):
    name: str
    isolation: str
    reason: str


class Revision(Struct, frozen=True, kw_only=True):
    """The commit of one tree that was tested."""

    variant: Variant
    # A name from `environment.repos`, or "." for the workspace.
    repo: str
    commit: str
    dirty: bool = False


class Fix(Struct, frozen=True, kw_only=True):
    """The change that a search took for the fix."""

    repo: str
    # None for uncommitted work.
    commit: str | None = None
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.commit[:7]} ({self.subject})" if self.commit else "the uncommitted work"


def name_fixes(fixes: tuple[Fix, ...]) -> str:
    return " and ".join(map(str, fixes)) or "the fix"


class Result(Struct, frozen=True, kw_only=True):
    subject: Subject
    verdict: Verdict
    reason: Reason
    # What happened, and what to do next.
    message: str
    advice: str = ""
    ok: bool
    broke_at: str | None = None
    replay_stable: bool | None = None
    proofs: tuple[Proof, ...] = ()
    fixed_by: tuple[Fix, ...] = ()
    # What the undo changed, as a patch.
    undone: str = ""
    backend: BackendUsed
    revisions: tuple[Revision, ...] = ()
    runs: tuple[Run, ...] = ()
    cells: tuple[Cell, ...] = ()
    duration: float = 0.0

    @property
    def decided(self) -> bool:
        return self.verdict not in (Verdict.INCONCLUSIVE, Verdict.ERRORED)
