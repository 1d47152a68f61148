"""What every backend is asked, and what it answers. One test suite holds all backends to this."""

import socket
import threading
from collections.abc import Mapping, Set
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from msgspec import Struct

from nyx_orch.backends import os_errors
from nyx_orch.backends.values import replace

MIB = 1024 * 1024
DEFAULT_TIMEOUT = 30.0
DEFAULT_MAX_OUTPUT = MIB
# No backend gives more unasked. A VM, which must set its memory aside, gives less.
DEFAULT_MEMORY = 2048 * MIB
DEFAULT_PIDS = 512
DEFAULT_OPEN_FILES = 4096
DEFAULT_DISK = 1024 * MIB

# Left out of every view, at any depth.
ALWAYS_HIDDEN = (".git", ".nyx-orch")


class Lane(StrEnum):
    FAST = "fast"
    CHAIN = "chain"


class Strength(IntEnum):
    """How much stands between the child and the host."""

    NONE = 0
    OS = 1
    CONTAINER = 2
    VM = 3


class Limit(StrEnum):
    MEMORY = "memory"
    PIDS = "pids"
    OPEN_FILES = "open_files"
    DISK = "disk"


class Feature(StrEnum):
    """What not every backend can do. Each value ends the sentence "It cannot ..."."""

    STDIN = "feed a command's standard input"
    KEEP = "keep a view and its HOME for later commands"
    INSIDE = "run a second command in a live sandbox"
    BROWSER = "run the host's browser"
    NOT_ROOT = "run a command as a user other than root"


class Layout(Struct, frozen=True):
    """Where the child will find things. Known before it starts, so argv and env can name them."""

    view: str
    # A private, writable folder outside the view, for the caller's own files.
    scratch: str


class Preload(Struct, frozen=True, kw_only=True):
    """The part of a run that can be done once for many. It is an offer: any run may be cold, and says why.

    The command is started with a socket as its input, and with only what is named here of the run's files.
    When it is ready it stops itself. At each SIGCONT it forks a sibling, and stops again. The fork is sent
    descriptors: its three streams, a Landlock ruleset to enforce, and a file of its own `variables`.
    """

    files: Mapping[str, bytes]
    hide: tuple[str, ...] = ()
    # Inner paths and variables that each run has of its own. If the command looks for one, the run is cold.
    paths: frozenset[str] = frozenset()
    variables: tuple[str, ...] = ()
    # Those of the runs that are to come, so that one start serves them too.
    later_paths: Set[str] = frozenset()
    timeout: float = DEFAULT_TIMEOUT
    # Only runs with the same event share. Once it is set, nothing more is loaded.
    cancel: threading.Event


class RunOptions(Struct, frozen=True, kw_only=True):
    """One child.

    An *inner path* is either relative to the view, or absolute and beneath `Layout.scratch`.
    No link is followed in any part of one.
    """

    # A bare argv[0] is looked up on the operator's PATH, or on the image's.
    argv: tuple[str, ...]
    # The child gets a private copy-on-write view of this tree, which itself is never written.
    workspace: Path
    # The user's own folder, where `workspace` only stands in for it.
    project: Path | None = None
    cwd: str = "."
    # Laid over a minimal PATH, a private HOME and TMPDIR, and UTF-8. Nothing is inherited.
    env: Mapping[str, str] = {}
    # All of its standard input, which may be a file or a pipe.
    stdin: bytes = b""
    # Its user id is not 0, even if the operator's is.
    not_root: bool = False
    # Wall clock, from the moment the child starts. The whole process tree ends.
    timeout: float = DEFAULT_TIMEOUT
    # For each stream and each captured file. Of the rest of a stream, only its errors are noted.
    max_output_bytes: int = DEFAULT_MAX_OUTPUT
    lane: Lane = Lane.FAST

    # Paths taken out of the view, before `files` are laid in.
    hide: tuple[str, ...] = ()
    # Inner paths to write before the start. They replace what is there, and parents are made.
    files: Mapping[str, bytes] = {}
    # Inner paths to make into links after that, each with its target. Only the child ever follows one.
    links: Mapping[str, str] = {}
    # Inner paths to read after the whole tree has ended.
    capture_files: tuple[str, ...] = ()

    # A folder to make once the whole tree has ended. Its `view` and `home` hold the files, folders and
    # links that were left there, with modes and times but no setuid or setgid bit. It is made whole,
    # at most `disk` larger than `workspace` and `home`, or not at all, which is a refusal.
    keep: Path | None = None
    # HOME starts as a copy of this folder.
    home: Path | None = None
    # A live child whose view, scratch and network this one shares. Only `Sandbox.interior` sets it.
    inside: "Child | None" = None
    preload: Preload | None = None

    # Programs on the operator's PATH that it may start, with all that they need. An image has its own.
    tools: tuple[str, ...] = ()
    # Host paths, seen under their own names. One that cannot be granted becomes a refusal.
    allow_read: tuple[Path, ...] = ()
    allow_write: tuple[Path, ...] = ()
    # Real paths beneath those two that stay closed to the child. A folder stands for all in it.
    withheld: tuple[Path, ...] = ()
    # Ports of the host's loopback that the child reaches at 127.0.0.1: the operator's own...
    allow_loopback: tuple[int, ...] = ()
    # ...and those that belong to this run (services, the callback), which every lane permits.
    reach_ports: tuple[int, ...] = ()
    # Ports on which the child will listen at 127.0.0.1, and which `Child.dial` may open.
    listen_ports: tuple[int, ...] = ()

    # None means the backend's safe default. An asked limit that cannot be enforced is a refusal.
    memory: int | None = None
    pids: int | None = None
    open_files: int | None = None
    disk: int | None = None


class Exited(Struct, frozen=True):
    code: int


class Signaled(Struct, frozen=True):
    signal: int


class TimedOut(Struct, frozen=True):
    pass


class Killed(Struct, frozen=True):
    """By the caller."""


# In rising precedence.
Status = Exited | Signaled | TimedOut | Killed


class Output(Struct, frozen=True):
    """Evidence as it was read: whole, cut or unreadable. Only what is whole can show an absence."""

    data: bytes = b""
    truncated: bool = False
    # Why it could not be read, or not all of it.
    unreadable: str = ""
    # The names of the `os_errors` that were mentioned in the part that was cut off.
    errors_after_cut: tuple[str, ...] = ()

    @classmethod
    def from_sieve(cls, passed: bytes, limit: int) -> Self:
        """From all that an `os_errors.Sieve` with this limit has passed on."""
        named = passed[limit:].split()
        errors = tuple(name for name in os_errors.ERRORS if name.encode() in named)
        return cls(passed[:limit], len(passed) > limit, errors_after_cut=errors)

    def cut_to(self, limit: int) -> Self:
        if len(self.data) <= limit:
            return self
        errors = os_errors.mentioned_in(self.data[max(0, limit - os_errors.OVERLAP) :])
        after_cut = tuple(dict.fromkeys((*errors, *self.errors_after_cut)))
        return replace(self, data=self.data[:limit], truncated=True, errors_after_cut=after_cut)

    def last_lines(self, count: int) -> list[str]:
        """For messages. Only whole lines, since half of a secret could no longer be found and redacted."""
        whole = self.data.rpartition(b"\n")[0] if self.truncated else self.data
        lines = whole.decode(errors="replace").rstrip().splitlines()[-count:]
        return [line if len(line) <= 2000 else "(a very long line)" for line in lines]


class Logs(Struct, frozen=True):
    stdout: Output
    stderr: Output


class CapturedFile(Struct, frozen=True):
    """A regular file. Anything else at its path, a link or a FIFO say, counts as not there.

    If its content is `unreadable`, it is not even known to be there.
    """

    content: Output
    # By the sandbox's clock: compare it only with other files of the same child.
    modified_ns: int

    @classmethod
    def unreadable(cls, why: str) -> Self:
        return cls(Output(unreadable=why), 0)


class Outcome(Struct, frozen=True, kw_only=True):
    backend: str
    status: Status
    stdout: Output
    stderr: Output
    duration: float
    # One sentence for each grant or limit that was asked for and not given.
    refusals: tuple[str, ...] = ()
    # What the sandbox is known to have denied the child while it ran, such as "connect to port 25".
    denials: tuple[str, ...] = ()
    limits_reached: tuple[Limit, ...] = ()
    captured: Mapping[str, CapturedFile | None] = {}
    # Of a run with a `preload`: whether it was forked and, from a backend that can, why it was not.
    forked: bool = False
    cold_because: str = ""

    @property
    def was_hindered(self) -> bool:
        return bool(self.refusals or self.denials or self.limits_reached)

    @property
    def contained(self) -> bool:
        return self.status != Exited(0)


class Child(Protocol):
    """A started process tree. `kill`, `logs`, `peek` and `dial` may be called from any thread."""

    @property
    def pid(self) -> int | None:
        """The host process at the root of the tree, where there is one to measure."""

    def ended(self, within: float) -> bool:
        """Wait at most this long for the child to end."""

    def kill(self) -> None:
        """End the whole tree. Idempotent, and harmless once it has ended."""

    def logs(self) -> Logs:
        """What it has written so far."""

    def was_hindered(self) -> bool:
        """Whether its outcome would by now tell of a refusal, a denial or a limit."""

    def peek(self, path: str) -> CapturedFile | None:
        """Read an inner path at any time before `reap`."""

    def dial(self, port: int) -> socket.socket:
        """Connect to one of `listen_ports`. Raises `OSError` if nothing accepts there."""

    def reap(self) -> Outcome:
        """Wait for the end, read the captures, and remove the view. Called once."""


@runtime_checkable
class Terminable(Protocol):
    """The child of a backend that can keep a view, where it matters how the child ends."""

    def terminate(self) -> None:
        """Send SIGTERM to its process group. It has then ended only when all of them have."""


class Needs(Struct, frozen=True, kw_only=True):
    """What a backend is opened for."""

    image: str | None = None
    # The operator lets set-up use the network, to pull the image.
    allow_install: bool = False
    # The operator accepts sockets that this host cannot hold to the run's own ports.
    allow_open_network: bool = False


class Backend(Protocol):
    """A way to isolate children, proved to work here. Safe to share between threads.

    Its module offers `open_backend(needs: Needs) -> Backend`, which is the probe: it raises
    `BackendUnavailable` if this host cannot run it, and `ConfigError` if the needs are at fault.
    """

    @property
    def name(self) -> str: ...

    @property
    def strength(self) -> Strength: ...

    @property
    def isolation(self) -> str:
        """One line for reports: what it is made of, and what stays open."""

    @property
    def private_network(self) -> bool:
        """False if a child's listening port is a port of the host's own loopback."""

    @property
    def emulated(self) -> bool:
        """Whether code runs on an emulated processor, many times slower than on the host."""

    @property
    def features(self) -> frozenset[Feature]:
        """`Sandbox` refuses options that need any other."""

    def new_layout(self) -> Layout:
        """Paths for one child at a time. Creates nothing."""

    def start(self, options: RunOptions, layout: Layout) -> Child:
        """Return once the child runs. A failed start leaves nothing behind."""

    def close(self) -> None:
        """Kill every child, starting ones too, and remove all that was made. Idempotent."""
