"""The child and all that it starts, as the container's first process sees them."""

import ctypes
import mmap
import os
import resource
import signal
from contextlib import suppress

_PR_SET_DUMPABLE = 4
_RESERVE = 6 * 1024 * 1024
# When memory runs out, the kernel is to take the child first, then the reserve, and the agent last.
_CHILD_SCORE, _RESERVE_SCORE = b"1000", b"150"
_libc = ctypes.CDLL(None)


class CannotStart(Exception):
    pass


def become_untouchable() -> None:
    """The child has our user id. Keep it from our memory and descriptors, and so from the wire."""
    if os.getpid() != 1:
        raise SystemExit("the agent must be the container's first process")
    # A first process gets only those signals for which it has a handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open("/proc/self/oom_score_adj", "r+b", buffering=0) as score:
        if _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
            raise SystemExit("the agent cannot shield itself from the child")
        our_score = score.read()
        score.write(_RESERVE_SCORE)
        if os.fork() == 0:
            _hold_reserve()
        score.write(our_score)


def _hold_reserve() -> None:
    """Killing a child that filled memory with files frees none. The kernel then takes this, not the agent."""
    try:
        os.closerange(0, 3)
        with mmap.mmap(-1, _RESERVE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
            signal.pause()
    finally:
        os._exit(0)


class Tree:
    def __init__(self, argv: list[str], cwd: str, env: dict[str, str], open_files: int) -> None:
        # As `os.waitstatus_to_exitcode` gives it: negative for a signal.
        self.exit_code: int | None = None
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        complaints, complain = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                _become(argv, cwd, env, open_files, (os.open(os.devnull, os.O_RDONLY), stdout, stderr))
            except Exception as error:
                os.write(complain, os.fsencode(str(error)))
            finally:
                os._exit(127)
        for end in (stdout, stderr, complain):
            os.close(end)
        with open(complaints, "rb") as file:
            if complaint := file.read():
                raise CannotStart(os.fsdecode(complaint))

    def collect(self, flags: int = os.WNOHANG) -> None:
        """Reap what has died, orphans too."""
        with suppress(ChildProcessError):
            while (dead := os.waitpid(-1, flags))[0]:
                if dead[0] == self._pid and self.exit_code is None:
                    self.exit_code = os.waitstatus_to_exitcode(dead[1])

    def end(self) -> None:
        # From a first process this reaches its own PID namespace only, and no fork can outrun it.
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        self.collect(flags=0)


def _become(
    argv: list[str], cwd: str, env: dict[str, str], open_files: int, streams: tuple[int, ...]
) -> None:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.setsid()
    os.umask(0o022)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    _libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb") as score:
        score.write(_CHILD_SCORE)
    try:
        os.chdir(cwd)
    except OSError as error:
        raise CannotStart(f"cannot enter the working directory {cwd!r}: {error.strerror}") from None
    # Looking up a program imports a module, for which no descriptor may be left afterwards.
    os.get_exec_path(env)
    open_files = min(open_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise CannotStart(f"cannot start {argv[0]}: {error.strerror}") from None
