"""Wait for a step's process, time its `invoke`, and end it at its timeout or its `slower_than`."""

import threading
from collections.abc import Callable

from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.orchestrator.cancel import TICK, stop_if_cancelled
from nyx_orch.orchestrator.clock import FairClock, Stopwatch
from nyx_orch.orchestrator.languages.notes import Notes, notes_path, read_notes
from nyx_orch.orchestrator.steps.process.endings import Watched

# Most runs are over before the clock could matter, and watching costs them a part of their time.
_MOST_UNWATCHED = 0.3
_QUICK_TICK = 0.005
# Whether a long run has shown enough already.
_ASK_EVERY = 3.0
# An emulated guest works hard to answer each look, and that must not pass for the code's own work.
_EMULATED_TICK = 0.25
# Emulation makes work up to about this many times slower. It does not stretch waiting.
_EMULATION_SLOWDOWN = 50


class ProcessWatch:
    def __init__(self, sandbox: Sandbox, has_driver: bool, cancel: threading.Event) -> None:
        self._sandbox = sandbox
        self._has_driver = has_driver
        self._cancel = cancel
        self._stopwatch: Stopwatch | None = None
        self._has_stopped = False
        # The least that `invoke` would have taken on an idle machine with a real processor.
        self._at_least = 0.0

    def wait(
        self,
        timeout: float,
        stop_after: float | None,
        is_decided: Callable[[Sandbox], bool] = lambda _: False,
    ) -> Watched:
        sandbox, next_question = self._sandbox, _ASK_EVERY
        clock = FairClock(lambda: [sandbox.pid])
        if stop_after is None:
            tick = TICK
            sandbox.ended(min(timeout / 100, _MOST_UNWATCHED))
        else:
            tick = _EMULATED_TICK if sandbox.backend.emulated else _QUICK_TICK
            self._look()
        while not sandbox.ended(tick):
            stop_if_cancelled(self._cancel)
            if stop_after is not None:
                self._look()
                if self._at_least >= stop_after:
                    sandbox.kill()
                    return Watched(self._at_least, was_stopped=True)
            if (elapsed := clock.elapsed()) >= timeout:
                sandbox.kill()
                return Watched(self._at_least, timed_out=True)
            if elapsed >= next_question:
                next_question = elapsed + _ASK_EVERY
                if is_decided(sandbox):
                    sandbox.kill()
        return Watched(self._at_least)

    def at_most(self) -> float:
        """The longest that `invoke` may have taken on such a machine. Only for a watch with `stop_after`."""
        unseen = 2 * _EMULATED_TICK if self._sandbox.backend.emulated else 0.0
        return unseen + (self._stopwatch.at_most() if self._stopwatch else 0.0)

    def _look(self) -> None:
        if self._has_stopped:
            return
        if self._stopwatch is None:
            if self._notes().began:
                self._stopwatch = Stopwatch(lambda: [self._sandbox.pid])
            return
        # Read first, so that it is known to have been going at that time.
        elapsed = self._stopwatch.elapsed()
        self._has_stopped = self._notes().stopped or self._sandbox.ended()
        if self._sandbox.backend.emulated:
            elapsed -= min(self._stopwatch.worked, elapsed) * (1 - 1 / _EMULATION_SLOWDOWN)
        if not self._has_stopped:
            self._at_least = elapsed

    def _notes(self) -> Notes:
        if not self._has_driver:
            return Notes(began=True)
        noted = self._sandbox.peek(notes_path(self._sandbox.layout))
        return read_notes(noted.content.data if noted else b"", "")
