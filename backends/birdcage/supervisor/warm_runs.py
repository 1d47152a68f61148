"""The two runs of a warm process: the one that loads it, and each that is forked from it."""

import os
import signal
import time
from contextlib import suppress

from nyx_orch.backends.birdcage.kernel import landlock
from nyx_orch.backends.birdcage.supervisor.run import SupervisedRun, SupervisorState
from nyx_orch.backends.birdcage.supervisor.warm import WarmProcess
from nyx_orch.backends.birdcage.wire import Failure, Plan

_LONGEST_FORK = 30.0
_ROUNDS_OF_KILLING = 200


class _WarmRun(SupervisedRun):
    _WAIT_FLAGS = os.WNOHANG | os.WUNTRACED | os.WCONTINUED

    def __init__(self, supervisor: SupervisorState, ruleset: landlock.Ruleset, warm: WarmProcess) -> None:
        super().__init__(supervisor, ruleset)
        self._warm = warm

    def close(self) -> None:
        super().close()
        self._warm.hide_view()

    def _note_status(self, pid: int, status: int) -> None:
        has_ended = os.WIFEXITED(status) or os.WIFSIGNALED(status)
        if pid == self._warm.pid == self._pid:
            # It stops itself when it is ready, and again after each fork.
            self._warm.is_spent |= has_ended
            if not os.WIFCONTINUED(status):
                self._status = status
        elif pid == self._warm.pid:
            self._warm.is_spent = True
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        elif has_ended:
            super()._note_status(pid, status)

    def _reap(self) -> bool:
        # Only we collect our children. So if the list shows none, none slipped through it by forking.
        return super()._reap() and (self._warm.is_spent or bool(self._others()))

    def _end_tree(self) -> None:
        for _ in range(_ROUNDS_OF_KILLING):
            if self._warm.is_spent or not self._reap():
                break
            for pid in self._others():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.0005)
        self._warm.is_spent |= self._reap()
        super()._end_tree()

    def _others(self) -> list[int]:
        return [pid for pid in self._supervisor.tree.members() if pid != self._warm.pid]


class PreloadRun(_WarmRun):
    def load(self, plan: Plan) -> tuple[str, list[str]]:
        """Why it cannot be forked, if it cannot; and the links that it followed."""
        self.start(plan)
        self._wait(plan.timeout)
        self._supervisor.turns.end()
        warm = self._warm
        for number, log in enumerate(self._logs):
            log.finish()
            warm.logged[number] = os.pread(log.file, plan.max_output + 1, 0)
        if self._status is None or not os.WIFSTOPPED(self._status):
            why = warm.its_objection() or ("failed" if self._status is not None else "did not come to an end")
        elif self._events.denials or any(len(logged) > plan.max_output for logged in warm.logged):
            why = "ran into a limit"
        else:
            why = warm.hazard(self._supervisor.tree.members(), [log.inlet for log in self._logs])
        return why, warm.followed_links()

    def _launch(self, plan: Plan, streams: dict[int, int]) -> None:
        self._warm.note_furnished()
        self._warm.show_view()
        super()._launch(plan, streams | {0: self._warm.its_end.fileno()})
        self._warm.pid = self._pid


class ForkedRun(_WarmRun):
    def _launch(self, plan: Plan, streams: dict[int, int]) -> None:
        """The run is made our own child, so that the kernel tells us how it ends."""
        self._warm.show_view()
        self._pid = self._warm.pid
        os.kill(self._pid, signal.SIGCONT)
        self._wait(_LONGEST_FORK)
        forks = self._others()
        if self._status is None or self._warm.is_spent or len(forks) != 1:
            self._warm.is_spent = True
            raise Failure("fork", "the warm process did not fork")
        self._pid, self._status = forks[0], None
        for log, logged in zip(self._logs, self._warm.logged, strict=True):
            log.add(logged)
        variables = b"\0".join(os.fsencode(f"{name}={value}") for name, value in plan.env.items())
        standard = streams.get(0, 0), streams[1], streams[2]
        self._warm.send_order([*standard, self._ruleset.descriptor, self._input_file(variables)])
