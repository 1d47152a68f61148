"""What a launcher is asked to boot, and the process that boots it."""

import os
import re
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nyx_orch.backends.agent.link import printable
from nyx_orch.backends.contract import MIB
from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.vm.agent.channel import CHANNEL_VARIABLE
from nyx_orch.backends.vm.guest import INIT, Guest

DATA_DISK = "data.img"
# How long a VM that has failed gets to say why.
_LAST_WORDS_SECONDS = 0.5

_CONSOLE_BYTES = 16 * 1024
_CONSOLE_LINES = 15
# What would push a panic's cause out of the last lines: registers, stack frames, and that there is no PCI.
_DUMP = re.compile(r"\[[ \d.]+\] ( |[A-Z][A-Z\d]{1,2}: |Code: |Call Trace|Hardware name|CPU: |PCI: Fatal)")

# The VMM tells the watchdog its pid before it starts. The watchdog kills it when this process lets go of
# the pipe, however that comes about. Unlike PR_SET_PDEATHSIG, that outlasts the jailer and works on macOS.
_ANNOUNCE = 'echo $$ >&0 && exec "$@" </dev/null'
_WATCHDOG = 'read pid || exit; read _; kill -s KILL -- "-$pid"'


@dataclass(frozen=True)
class Machine:
    guest: Guest
    # Private to this VM, and the VMM's working directory. It holds `DATA_DISK`.
    folder: Path
    memory_mib: int


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...]
    # The Unix socket at which the agent's channel will arrive.
    channel: Path
    # Who must be able to connect to it, if that is not this user.
    uid: int | None = None


class Launcher(Protocol):
    """One way to boot the guest: its root as the first drive, the data disk as the second, no network."""

    @property
    def label(self) -> str: ...

    @property
    def isolation(self) -> str: ...

    @property
    def emulated(self) -> bool: ...

    @property
    def programs(self) -> tuple[Path, ...]:
        """What it is made of. When one changes, it is probed again."""

    def prepare(self, machine: Machine) -> Launch: ...


def memory_mib_for(childs_memory: int) -> int:
    """Add what the agent and the kernel take. The kernel's tables grow with the memory."""
    return (childs_memory + childs_memory // 32) // MIB + 128


def kernel_arguments(console: str, channel: str) -> list[str]:
    """The kernel hands a NAME=value that it does not know to init, as a variable."""
    boot = [f"console={console}", "quiet", "panic=-1", "root=/dev/vda", "ro", f"init={INIT}"]
    return [*boot, "cryptomgr.notests", f"{CHANNEL_VARIABLE}={channel}"]


class Vmm:
    """The process that runs a VM. It never outlives this one."""

    def __init__(self, argv: tuple[str, ...], folder: Path) -> None:
        self._console = b""
        self._ended_by_itself = False
        self._stopping = threading.Lock()
        self.gone = threading.Event()
        watched, self._lifeline = os.pipe()
        try:
            self._watchdog = _shell(_WATCHDOG, (), "/", watched, subprocess.DEVNULL)
            self._process = _shell(_ANNOUNCE, argv, folder, self._lifeline, subprocess.PIPE)
        except BaseException:
            os.close(self._lifeline)
            raise
        finally:
            os.close(watched)
        threading.Thread(target=self._read_console, name="vm-console", daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def stop(self, grace: float = 0) -> None:
        with self._stopping:
            if self._process.returncode is None:
                self._ended_by_itself = self.gone.wait(grace)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
                # The watchdog goes first: until the VMM is reaped, its pid cannot be another's.
                self._watchdog.kill()
                self._watchdog.wait()
                self._process.wait()
                os.close(self._lifeline)

    def last_words(self) -> str:
        """Stop it, and say how it ended and what the console showed last."""
        self.stop(_LAST_WORDS_SECONDS)
        self.gone.wait(2)
        code = self._process.returncode
        ending = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        lines = self._console.decode(errors="replace").splitlines()
        shown = [f"  {printable(line)[:200]}" for line in lines if line.strip() and not _DUMP.match(line)]
        console = "The console's last lines:" if shown else "The console showed nothing."
        heading = f"Its process {ending}. {console}" if self._ended_by_itself and code else console
        return "\n".join([heading, *shown[-_CONSOLE_LINES:]])

    def _read_console(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as console:
            while chunk := os.read(console.fileno(), 65536):
                self._console = (self._console + chunk)[-_CONSOLE_BYTES:]
        self.gone.set()


def _shell(
    script: str, arguments: tuple[str, ...], folder: Path | str, stdin: int, output: int
) -> subprocess.Popen[bytes]:
    wanted = ("PATH", "LD_LIBRARY_PATH")
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", script, "nyx-orch-vm", *arguments],
            cwd=folder,
            env={name: os.environ[name] for name in wanted if name in os.environ},
            stdin=stdin,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise SpawnError(f"cannot start a VM: {error.strerror}") from error
