"""One child in a VM of its own, from the boot to the removal of its disk."""

import os
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.agent.child import AgentChild, reach_ports
from nyx_orch.backends.agent.link import Link
from nyx_orch.backends.agent.wire import Frame
from nyx_orch.backends.contract import RunOptions
from nyx_orch.backends.errors import SandboxIOError, SpawnError, WorkspaceError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.vm import job
from nyx_orch.backends.vm.guest import BUILD, Guest
from nyx_orch.backends.vm.machine import DATA_DISK, Launch, Launcher, Machine, Vmm, memory_mib_for

# The longest path of a Unix socket, on the system that allows the least.
_MAX_SOCKET_PATH = 103


class VmChild(AgentChild):
    def __init__(self, name: str, guest: Guest, options: RunOptions) -> None:
        super().__init__(name, options)
        self._guest = guest
        self._lock = threading.Lock()
        self._vmm: Vmm | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="vm-", dir=temporary_folder()))

    def boot(self, launcher: Launcher, within: float) -> None:
        try:
            work, self._refusals = job.prepare(self._options, self._guest, self._folder / DATA_DISK)
            memory_mib = memory_mib_for(self._options.memory or job.DEFAULT_MEMORY)
            machine = Machine(self._guest, self._folder, memory_mib)
            self._start(launcher.prepare(machine), work, within)
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError):
                raise WorkspaceError(f"cannot set up a VM: {error}") from error
            raise

    def discard(self) -> None:
        with self._lock:
            self._discarded = True
        if self._vmm:
            self._vmm.stop()
        remove_tree(self._folder)

    @property
    def pid(self) -> int | None:
        return self._vmm.pid if self._vmm else None

    def dial(self, port: int) -> socket.socket:
        asked = time.monotonic()
        try:
            return super().dial(port)
        except OSError:
            # Under emulation, a caller that polls would take the processor from the service it waits for.
            self.ended(min(1.0, 5 * (time.monotonic() - asked)))
            raise

    def _start(self, launch: Launch, work: Frame, within: float) -> None:
        deadline = time.monotonic() + within
        late = f"did not boot within {within:g} s"
        # One connection only: by the time that the child runs, there is nothing left to dial.
        with _listen(launch) as listener:
            with self._lock:
                if self._discarded:
                    raise self._not_booted("was stopped")
                vmm = self._vmm = Vmm(launch.argv, self._folder)
            while (channel := _accept(listener)) is None:
                if vmm.gone.is_set() or time.monotonic() > deadline:
                    raise self._not_booted("stopped while booting" if vmm.gone.is_set() else late)
        link = self._link = Link(
            channel,
            channel.dup(),
            opening=[work],
            handlers=self._handlers,
            reach_ports=reach_ports(self._options),
        )
        link.await_start(deadline - time.monotonic())
        if not link.started:
            raise self._not_booted(f"{link.lost} while booting" if link.lost else late)

    def _not_booted(self, what: str) -> SpawnError:
        if self._discarded or self._vmm is None:
            return SpawnError("the guest was stopped while booting")
        last_words = self._vmm.last_words()
        damage = "".join(f"{fault}: {BUILD}. " for fault in self._guest.damage())
        return SpawnError(f"the guest {what}. {damage}{last_words}")

    def _lost(self) -> SandboxIOError:
        assert self._vmm is not None
        return SandboxIOError(f"the guest {self._link.lost} during the run. {self._vmm.last_words()}")


def _listen(launch: Launch) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(launch.channel.parent, os.O_RDONLY)
    try:
        fits = len(os.fsencode(launch.channel)) <= _MAX_SOCKET_PATH
        listener.bind(str(launch.channel) if fits else f"/proc/self/fd/{folder}/{launch.channel.name}")
        if launch.uid is not None:
            os.chown(launch.channel, launch.uid, launch.uid)
        listener.listen(1)
    except OSError:
        listener.close()
        raise
    finally:
        os.close(folder)
    listener.settimeout(0.05)
    return listener


def _accept(listener: socket.socket) -> socket.socket | None:
    with suppress(TimeoutError):
        return listener.accept()[0]
    return None
