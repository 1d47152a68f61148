"""The child and all that it starts, where the agent runs nothing else: in a container or a guest."""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from nyx_orch.backends.agent.job import AgentJob


class CannotStart(Exception):
    pass


class ChildTree:
    def __init__(self, job: AgentJob, stdin: int, enter: Callable[[], None], no_such_program: str) -> None:
        # As `os.waitstatus_to_exitcode` gives it: negative for a signal.
        self.exit_code: int | None = None
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        complaints, complain = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                for number, stream in enumerate((stdin, stdout, stderr)):
                    os.dup2(stream, number)
                _become(job, enter, no_such_program)
            except Exception as error:
                os.write(complain, os.fsencode(str(error)))
            finally:
                os._exit(127)
        for end in (stdin, stdout, stderr, complain):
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
        # This reaches only the container or the guest, and no fork can outrun it.
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        self.collect(flags=0)


def _become(job: AgentJob, enter: Callable[[], None], no_such_program: str) -> None:
    os.setsid()
    os.umask(0o022)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    # Looking up a program imports a module, for which no descriptor may be left afterwards.
    os.get_exec_path()
    enter()
    try:
        os.chdir(job["cwd"])
    except OSError as error:
        raise CannotStart(f"cannot start in {os.fsdecode(job['cwd'])}: {error.strerror}") from None
    open_files = min(job["open_files"], resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        os.execvpe(job["argv"][0], job["argv"], job["env"])
    except OSError as error:
        why = no_such_program if isinstance(error, FileNotFoundError) else error.strerror
        raise CannotStart(f"cannot start {os.fsdecode(job['argv'][0])}: {why}") from None
