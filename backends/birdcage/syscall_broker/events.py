"""What a run's supervisor waits for, and what it has denied. The broker adds to both."""

import os
import select
from collections.abc import Callable

_MOST_DENIALS = 16


class RunEvents:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[int], object]] = {}
        self.denials: dict[str, None] = {}
        self.at_each_sample: Callable[[], None] | None = None

    def watch(self, source: int, events: int, handler: Callable[[int], object]) -> None:
        self._handlers[source] = handler
        self._poll.register(source, events)

    def unwatch(self, source: int) -> None:
        del self._handlers[source]
        self._poll.unregister(source)

    def handle(self, within: float) -> None:
        for source, _ in self._poll.poll(max(0, within) * 1000):
            if handler := self._handlers.get(source):
                handler(source)

    def note_denial(self, what: str) -> None:
        if len(self.denials) < _MOST_DENIALS:
            # It may quote a path of the child's choosing.
            self.denials[os.fsencode(what).decode(errors="replace")] = None

    def close(self) -> None:
        # They refer back to their run, and the supervisor collects no cycles.
        self._handlers.clear()
        self.at_each_sample = None
