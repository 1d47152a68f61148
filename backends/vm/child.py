"""One child in a VM of its own, from the boot to the removal of its disk."""

import os
import posixpath
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nyx_orch.backends.contract import CapturedFile, Killed, Logs, Outcome, RunOptions, TimedOut
from nyx_orch.backends.errors import SandboxIOError, SpawnError, WorkspaceError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.vm import conversation, job
from nyx_orch.backends.vm.conversation import Conversation
from nyx_orch.backends.vm.guest import BUILD, Guest
from nyx_orch.backends.vm.machine import (
    DATA_DISK,
    LAST_WORDS_SECONDS,
    Launch,
    Launcher,
    Machine,
    Vmm,
    memory_mib_for,
)

if TYPE_CHECKING:
    from nyx_orch.backends.vm.agent.job import Job

# The longest path of a Unix socket, on the system that allows the least.
_MAX_SOCKET_PATH = 103


class VmChild:
    def __init__(
        self, name: str, guest: Guest, options: RunOptions, forget: Callable[["VmChild"], object]
    ) -> None:
        self._name = name
        self._guest = guest
        self._options = options
        self._forget = forget
        self._refusals: list[str] = []
        self._stopped_as: TimedOut | Killed | None = None
        self._discarded = False
        self._lock = threading.Lock()
        self._vmm: Vmm | None = None
        self._talk: Conversation
        self._folder = Path(tempfile.mkdtemp(prefix="vm-", dir=temporary_folder()))

    def boot(self, launcher: Launcher, within: float) -> None:
        try:
            work, self._refusals = job.prepare(self._options, self._guest, self._folder / DATA_DISK)
            machine = Machine(self._guest, self._folder, memory_mib_for(work["memory"]))
            self._start(launcher.prepare(machine), work, within)
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError):
                raise WorkspaceError(f"cannot set up a VM: {error}") from error
            raise
        threading.Thread(target=self._supervise, name="vm-timeout", daemon=True).start()

    def discard(self) -> None:
        """Stop the VM in whatever state it is, and remove its files. Any thread may, at any time."""
        with self._lock:
            self._discarded = True
        if self._vmm:
            self._vmm.stop()
        remove_tree(self._folder)
        self._forget(self)

    @property
    def pid(self) -> int | None:
        return self._vmm.pid if self._vmm else None

    def ended(self, within: float) -> bool:
        return self._talk.wait(lambda: self._talk.ending, within)

    def kill(self) -> None:
        with self._lock:
            if not self._talk.ending:
                self._stopped_as = Killed()
        self._talk.wake()

    def logs(self) -> Logs:
        return self._talk.logs()

    def peek(self, path: str) -> CapturedFile | None:
        try:
            return self._talk.read(posixpath.join(job.LAYOUT.view, path))
        except EOFError:
            if self._discarded:
                return None
            raise self._lost() from None

    def dial(self, port: int) -> socket.socket:
        return self._talk.dial(port)

    def reap(self) -> Outcome:
        try:
            self._talk.wait(lambda: self._talk.ending, None)
            ending, logs = self._talk.ending, self._talk.logs()
            if not (ending or self._discarded):
                raise self._lost()
            return Outcome(
                backend=self._name,
                status=(self._stopped_as or ending.status) if ending else Killed(),
                stdout=logs.stdout,
                stderr=logs.stderr,
                duration=(ending.at if ending else time.monotonic()) - (self._talk.started or 0),
                refusals=(*self._refusals, *self._talk.refusals),
                limits_reached=ending.limits_reached if ending else (),
                captured={path: self.peek(path) for path in self._options.capture_files},
            )
        finally:
            self.discard()

    def _start(self, launch: Launch, work: "Job", within: float) -> None:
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
        talk = self._talk = Conversation(channel, work)
        talk.wait(lambda: talk.started or talk.not_started, deadline - time.monotonic())
        if talk.not_started:
            raise SpawnError(talk.not_started)
        if not talk.started:
            raise self._not_booted(f"{talk.lost} while booting" if talk.lost else late)

    def _supervise(self) -> None:
        """The clock is the host's, so a guest cannot outstay it."""
        talk = self._talk
        talk.wait(lambda: talk.ending or self._stopped_as, self._options.timeout)
        with self._lock:
            if talk.ending:
                return
            self._stopped_as = self._stopped_as or TimedOut()
        talk.kill()
        if not self.ended(conversation.PATIENCE):
            talk.hang_up("stopped answering")
        if talk.lost and self._vmm:
            self._vmm.stop(LAST_WORDS_SECONDS)

    def _not_booted(self, what: str) -> SpawnError:
        if self._discarded or self._vmm is None:
            return SpawnError("the guest was stopped while booting")
        last_words = self._vmm.last_words()
        damage = "".join(f"{fault}: {BUILD}. " for fault in self._guest.damage())
        return SpawnError(f"the guest {what}. {damage}{last_words}")

    def _lost(self) -> SandboxIOError:
        assert self._vmm is not None
        return SandboxIOError(f"the guest {self._talk.lost} during the run. {self._vmm.last_words()}")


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
        channel, _ = listener.accept()
        channel.settimeout(None)
        return channel
    return None
