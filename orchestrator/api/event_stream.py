"""Turn work that calls back from many threads into one stream of masked events."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from queue import Empty, SimpleQueue

from nyx_orch.orchestrator.cancel import TICK
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.entries import finished_entry
from nyx_orch.orchestrator.report.events import Event, Finished, Note, Started, Warned
from nyx_orch.orchestrator.results import Result


class EventStream:
    """The listener of one run. The work has a thread of its own, so a slow reader delays no step."""

    def __init__(self, cancel: threading.Event, fail_fast: bool) -> None:
        self._cancel = cancel
        self._fail_fast = fail_fast
        # None follows the last event.
        self._queue: SimpleQueue[Event | None] = SimpleQueue()
        self._work: Future[None] | None = None

    def of(self, work: Callable[["EventStream"], None]) -> Iterator[Event]:
        """Start the work. Raises what it raises."""
        thread = ThreadPoolExecutor(1, "run")
        try:
            self._work = thread.submit(work, self)
            self._work.add_done_callback(lambda _: self._queue.put(None))
            yield from iter(self._next, None)
            self._work.result()
        finally:
            self.stop()
            thread.shutdown()

    def stop(self) -> None:
        """Return once the work has ended and cleaned up."""
        if self._work and not self._work.done():
            self._cancel.set()
            wait([self._work])

    def started(self, index: int) -> None:
        self._queue.put(Started(index))

    def finished(self, index: int, result: Result) -> None:
        if self._fail_fast and not result.ok:
            self._cancel.set()
        self._queue.put(Finished(index, finished_entry(result, REDACTOR)))

    def note(self, text: str) -> None:
        self._queue.put(Note(REDACTOR.text(text)))

    def warn(self, text: str) -> None:
        self._queue.put(Warned(REDACTOR.text(text)))

    def _next(self) -> Event | None:
        # A signal that reaches another thread does not end a wait.
        while True:
            with suppress(Empty):
                return self._queue.get(timeout=TICK)
