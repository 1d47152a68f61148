"""What one step was seen to do: a process's ending, an answer to a request, or the outcome of tests."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from nyx_orch.backends.contract import Output


class Raised(Struct, frozen=True, kw_only=True):
    """The exception that ended `invoke`."""

    # Its class, then its base classes; bare and qualified names alike.
    names: tuple[str, ...]
    message: str = ""
    # Such as "EACCES", if it or an exception that led to it came from the operating system.
    errno: str | None = None
    # If it is a group: the names of each kind of exception in it.
    members: tuple[tuple[str, ...], ...] = ()

    def is_or_holds(self, names: Iterable[str]) -> bool:
        return not set(names).isdisjoint(name for each in (self.names, *self.members) for name in each)


class Crash(Struct, frozen=True):
    # Such as "SIGSEGV (Segmentation fault)", "heap-buffer-overflow (AddressSanitizer)" or "panic: ...".
    kind: str
    # The top of its stack.
    frames: tuple[str, ...] = ()
    # Why it may only look like one.
    doubt: str = ""
    # How its report begins, if it has one.
    heading: str = ""

    def __str__(self) -> str:
        return self.kind + (f" in {', from '.join(self.frames)}" if self.frames else "")


class TestStatus(StrEnum):
    """How a test ended, whatever ran it. The most telling comes first."""

    # By an assertion of its own.
    FAILED = "failed"
    RAISED = "raised"
    # It got the exception that it expects, in other words.
    REWORDED = "reworded"
    TIMED_OUT = "timed_out"
    # In a fixture, or in the runner.
    ERROR = "error"
    UNFINISHED = "unfinished"
    NOT_RUN = "not_run"
    MISSING = "missing"
    # Or it is an expected failure.
    SKIPPED = "skipped"
    PASSED = "passed"

    @property
    def is_quiet(self) -> bool:
        return self in (TestStatus.PASSED, TestStatus.SKIPPED)


class TestResult(Struct, frozen=True, kw_only=True):
    id: str
    status: TestStatus
    message: str = ""
    raised: Raised | None = None
    seconds: float = 0.0


class Request(Struct, frozen=True, kw_only=True):
    service: str
    method: str
    target: str
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes = b""
    # The spec gave its bytes, and the fields above are only a reading of them.
    is_raw: bool = False


class Screenshot(Struct, frozen=True):
    jpeg: bytes
    # All the text of the page, by which a report can tell whether the picture may show a secret.
    text: bytes


class Observation(Struct, frozen=True, kw_only=True):
    """What one process was seen to do, or one answer to a request."""

    # Standard output, or the response body.
    output: Output = Output()
    stderr: Output = Output()
    exit_code: int | None = None
    signal: int | None = None
    raised: Raised | None = None
    # It exited 0 from the middle of `invoke`, in a way that may mean giving up.
    is_abrupt: bool = False
    crashes: tuple[Crash, ...] = ()
    # The least and the most bytes that it can have had at its peak. Known only under `memory_over`.
    memory: tuple[int, float] = (0, float("inf"))
    request: Request | None = None
    http_status: int | None = None
    http_headers: tuple[tuple[str, str], ...] = ()
    # So many of the last of them are headers to some clients only: trailers, and what follows a bare CR.
    stray_headers: int = 0
    # Its status line and chunk extensions, which no condition reads.
    framing: Output = Output()
    # It is no request's own last answer: a 1xx, a followed redirect, or bytes past an answer's end.
    is_interim: bool = False
    # One of a repeated request's answers that met `rejected_when`.
    is_refusal: bool = False
    # Seconds that `invoke` or the request took, less any time spent waiting for a busy CPU.
    elapsed: float = 0.0
    # Where load or emulation leaves `elapsed` in doubt: the longest that it may really have taken.
    elapsed_at_most: float = 0.0
    # Regular files of its view that the spec asked about.
    files: dict[str, Output] = {}
    # Of a browser: what the page's scripts logged, and each cookie that it had at the end.
    console: Output = Output()
    cookies: tuple[str, ...] = ()
    screenshot: Screenshot | None = None
    # Each of the project's own tests that it was to run.
    tests: tuple[TestResult, ...] = ()
    # How it ended, in a few words: "exit 0", "HTTP 403", "raised ValueError: no".
    ending: str = ""

    @property
    def crash(self) -> Crash | None:
        """The most telling one that is certain."""
        return next((crash for crash in self.crashes if not crash.doubt), None)


def by_request(seen: Iterable[Observation]) -> list[list[Observation]]:
    """The answers of each time that a request was sent. A process is one of one."""
    groups: list[list[Observation]] = []
    for each in seen:
        if not (groups and groups[-1][-1].is_interim):
            groups.append([])
        groups[-1].append(each)
    return groups
