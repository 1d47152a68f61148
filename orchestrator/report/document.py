"""The report format, version 1. schemas/report.schema.json describes it for other tools.

Records are kept for years, so these types stand apart from the executor's, which are free to change.
Within a version keys are only ever added, each with a default. Unknown keys are skipped.
"""

import binascii
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from nyx_orch.orchestrator.results import Verdict

SCHEMA_VERSION = 1
# The reason of a spec that the run never got to the end of.
UNFINISHED = "unfinished"

# passed: as expected. failed: decided, but not as expected.
Standing = Literal["passed", "failed", "undecided", "unfinished"]


class Content(Struct, frozen=True, omit_defaults=True):
    """Bytes, readable as text. Where they are not UTF-8, `base64` holds them exactly."""

    text: str
    base64: str | None = None
    truncated: bool = False
    # Why they could not be read, or not all of them.
    unreadable: str = ""

    @classmethod
    def of(cls, data: bytes, truncated: bool = False, unreadable: str = "") -> "Content":
        try:
            return cls(data.decode(), None, truncated, unreadable)
        except UnicodeDecodeError:
            exact = binascii.b2a_base64(data, newline=False).decode()
            return cls(data.decode(errors="backslashreplace"), exact, truncated, unreadable)


class Header(Struct, frozen=True):
    name: str
    value: str


class Request(Struct, frozen=True, kw_only=True):
    service: str
    method: str
    target: str
    headers: tuple[Header, ...] = ()
    body: Content = Content("")
    is_raw: bool = False


class Raised(Struct, frozen=True, kw_only=True):
    names: tuple[str, ...]
    message: str = ""
    errno: str | None = None


class OtherAnswer(Struct, frozen=True, kw_only=True):
    """What a request brought beside its final answer, such as a redirect that was followed."""

    ending: str = ""
    request: Request | None = None
    http_status: int | None = None
    http_headers: tuple[Header, ...] = ()
    output: Content = Content("")


class Screenshot(Struct, frozen=True, kw_only=True):
    # None if the page showed a secret, which cannot be masked in a picture.
    jpeg: bytes | None = None


class Step(Struct, frozen=True, kw_only=True):
    id: str
    clean: bool
    rejected: bool = False
    ending: str = ""
    problem: str = ""
    payload: Content | None = None
    payload_file: str = ""
    request: Request | None = None
    exit_code: int | None = None
    signal: int | None = None
    raised: Raised | None = None
    http_status: int | None = None
    http_headers: tuple[Header, ...] = ()
    output: Content = Content("")
    other_answers: tuple[OtherAnswer, ...] = ()
    stderr: Content = Content("")
    console: Content = Content("")
    screenshot: Screenshot | None = None
    files: dict[str, Content] = {}
    outputs: dict[str, str] = {}
    elapsed: float = 0.0


class Evidence(Struct, frozen=True, kw_only=True):
    says: str
    source: str | None = None
    excerpt: Content = Content("")


class Fault(Struct, frozen=True, kw_only=True):
    reason: str
    message: str


class Effect(Struct, frozen=True, kw_only=True):
    source: str
    title: str
    content: Content


class Run(Struct, frozen=True, kw_only=True):
    role: Literal["control", "trigger", "witness"]
    variant: Literal["current", "baseline"]
    repeat: int = 0
    index: int = 0
    access_role: str = ""
    tries: int = 1
    fired: bool
    clean: bool
    rejected: bool = False
    denied: bool = False
    broke_at: str | None = None
    problem: str = ""
    rejection_hint: str = ""
    evidence: tuple[Evidence, ...] = ()
    looked_at: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    steps: tuple[Step, ...] = ()
    service_logs: dict[str, Content] = {}
    callbacks: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    versions: dict[str, str] = {}
    cold_because: str = ""
    duration: float = 0.0


class Backend(Struct, frozen=True, kw_only=True):
    name: str
    isolation: str
    reason: str


class Finding(Struct, frozen=True, kw_only=True):
    id: str | None = None
    title: str | None = None
    severity: str | None = None
    cwe: tuple[int, ...] = ()
    location: str | None = None
    references: tuple[str, ...] = ()
    provenance: str | None = None


class Location(Struct, frozen=True, kw_only=True):
    path: str
    line: int | None = None


class Revision(Struct, frozen=True, kw_only=True):
    variant: Literal["current", "baseline"]
    repo: str
    commit: str
    dirty: bool = False


class Fix(Struct, frozen=True, kw_only=True):
    repo: str
    commit: str | None = None
    subject: str = ""


class AccessRule(Struct, frozen=True, kw_only=True):
    table: str
    id: str
    roles: tuple[str, ...]
    allow: tuple[str, ...]


class Cell(Struct, frozen=True, kw_only=True):
    role: str
    outcome: str
    http_status: int | None = None


class Entry(Struct, frozen=True, kw_only=True):
    """One result, redacted."""

    name: str
    kind: str
    path: str
    matrix: dict[str, Any] = {}
    verdict: Verdict
    reason: str
    message: str
    advice: str = ""
    expected: Verdict
    ok: bool
    broke_at: str | None = None
    replay_stable: bool | None = None
    proofs: tuple[str, ...] = ()
    fixed_by: tuple[Fix, ...] = ()
    undone: Content = Content("")
    backend: Backend
    # The same in every run of this spec and matrix combination, whatever is redacted from `label`.
    id: str
    label: str
    line: int = 1
    description: str = ""
    tags: tuple[str, ...] = ()
    finding: Finding = Finding()
    location: Location
    accepted_until: str | None = None
    spec_sha256: str = ""
    step_ids: tuple[str, ...] = ()
    step_findings: dict[str, Finding] = {}
    broken_by: Finding | None = None
    access: AccessRule | None = None
    cells: tuple[Cell, ...] = ()
    revisions: tuple[Revision, ...] = ()
    duration: float = 0.0
    runs: tuple[Run, ...] = ()

    @property
    def standing(self) -> Standing:
        if self.reason == UNFINISHED:
            return "unfinished"
        if self.verdict in (Verdict.INCONCLUSIVE, Verdict.ERRORED):
            return "undecided"
        return "passed" if self.ok else "failed"


class Shard(Struct, frozen=True):
    index: int
    count: int


class Invocation(Struct, frozen=True, kw_only=True):
    """What is known of the run as a whole."""

    id: str
    tool_version: str
    started: str
    duration: float = 0.0
    stopped: str | None = None
    shard: Shard | None = None
    suite: str = ""
    # The filters that chose these specs, and from which folders. Empty if there were none.
    selection: str = ""
    warnings: tuple[str, ...] = ()


class Summary(Struct, frozen=True, kw_only=True):
    exit_code: int
    total: int
    passed: int
    failed: int
    undecided: int
    unfinished: int
    verdicts: dict[str, int]


decode_entry = msgspec.json.Decoder(Entry).decode


class Stored(Struct, frozen=True):
    """An entry whose bulk stays on disk until it is asked for."""

    # The entry without its runs.
    brief: Entry
    read: Callable[[], bytes]

    @classmethod
    def of(cls, entry: Entry, read: Callable[[], bytes] | None = None) -> "Stored":
        return cls(msgspec.structs.replace(entry, runs=()), read or (lambda: msgspec.json.encode(entry)))

    def load(self) -> Entry:
        return decode_entry(self.read())


class Report(Struct, frozen=True):
    """What every format is made from."""

    invocation: Invocation
    stored: Sequence[Stored]

    def briefs(self) -> Iterator[Entry]:
        return (each.brief for each in self.stored)

    def summary(self) -> Summary:
        standings = Counter(entry.standing for entry in self.briefs())
        verdicts = Counter(entry.verdict for entry in self.briefs() if entry.reason != UNFINISHED)
        whole = standings["passed"] == len(self.stored) and self.invocation.stopped is None
        return Summary(
            exit_code=1 if standings["failed"] else 0 if whole else 3,
            total=len(self.stored),
            passed=standings["passed"],
            failed=standings["failed"],
            undecided=standings["undecided"],
            unfinished=standings["unfinished"],
            verdicts={verdict.value: verdicts[verdict] for verdict in Verdict},
        )
