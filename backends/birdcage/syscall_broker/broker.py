"""The landlock tier's answers to the calls that neither Landlock nor a filter can judge."""

import errno
import os
import select
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel import seccomp
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.syscall_broker import metadata, sanitizers
from nyx_orch.backends.birdcage.syscall_broker.events import RunEvents
from nyx_orch.backends.birdcage.syscall_broker.notify import Call, Denied, next_call, refusal
from nyx_orch.backends.birdcage.syscall_broker.shared_memory import SharedMemory
from nyx_orch.backends.birdcage.syscall_broker.sockets import Sockets
from nyx_orch.backends.birdcage.wire import Plan


class Broker:
    def __init__(self, listener: int, plan: Plan, abi: int, tree: ProcessTree, events: RunEvents) -> None:
        self._listener = listener
        self._tree = tree
        self._events = events
        self._writable = (plan.view, plan.scratch, *plan.writable)
        self._sockets = Sockets(plan, abi, tree, events)
        self._shared_memory = SharedMemory(plan.memory)
        events.watch(listener, select.POLLIN, self._serve)
        events.at_each_sample = self._sockets.tend

    def close(self) -> None:
        self._sockets.close()
        self._shared_memory.close()
        os.close(self._listener)

    def _serve(self, listener: int) -> None:
        if call := next_call(listener):
            self._decide(call)

    def _decide(self, call: Call) -> None:
        try:
            if call.name in seccomp.SOCKET_CALLS:
                self._sockets.serve(call)
            elif call.name in (*seccomp.SIGNALLING, *seccomp.SCHEDULING):
                self._check_target(call)
                call.proceed()
            elif call.name in seccomp.SHARED_MEMORY:
                self._shared_memory.serve(call)
            elif call.name in ("open", "openat"):
                sanitizers.open_own_file(call)
            elif call.name in seccomp.ATTRIBUTES:
                raise metadata.refuse_attribute(call)
            else:
                metadata.change(call, self._writable)
                call.answer()
        except OSError as error:
            if isinstance(error, Denied):
                self._events.note_denial(error.what)
            call.answer(error=error.errno or errno.EPERM)
        except (OverflowError, ValueError):
            call.answer(error=errno.EINVAL)

    def _check_target(self, call: Call) -> None:
        target = call.integer(0)
        if call.name == "kill" and target <= 0:
            # A group cannot span sessions, and no session of the run holds any other process.
            if target == 0 or (target != -1 and self._has_group(-target)):
                return
            raise refusal(errno.EPERM if target == -1 else errno.ESRCH)
        if self._tree.holds(target):
            return
        if not os.path.exists(f"/proc/{target}"):
            raise refusal(errno.ESRCH)
        if call.name == "kill" and call.integer(1) == 0:
            # It only asks whether the process exists, and this says that it does.
            raise refusal(errno.EPERM)
        raise Denied(errno.EPERM, f"{call.name} of a process outside the run")

    def _has_group(self, group: int) -> bool:
        for pid in self._tree.members():
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == group:
                    return True
        return False
