"""Time as an idle machine would have counted it, so that a verdict does not depend on load."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

# However busy the machine, a deadline stretches to at most this many times its length.
MOST_STRETCH = 8

_SAMPLE_EVERY = 0.05
_MOST_TASKS = 256
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class FairClock:
    """Wall time, less what the watched processes spent ready to run but waiting for a core.

    Linux tells that for each thread. Where it cannot be read, this is the wall clock.
    """

    def __init__(self, pids: Callable[[], Iterable[int | None]]) -> None:
        self._pids = pids
        self._began = self._sampled = time.monotonic()
        self._tasks: dict[str, tuple[int, int]] | None = None
        self._waited = 0.0
        self._worked = 0.0

    def elapsed(self) -> float:
        """Call it often: the waiting of a process that has ended can no longer be read."""
        now = time.monotonic()
        if now - self._sampled >= _SAMPLE_EVERY:
            self._sampled = now
            self._sample()
        wall = now - self._began
        # Threads that wait for each other's cores would do so on an idle machine too.
        return min(wall, max(wall - self._waited, self._worked / _CORES, wall / MOST_STRETCH))

    def _sample(self) -> None:
        tasks = dict(_tasks_of([pid for pid in self._pids() if pid]))
        if self._tasks is not None:
            before = self._tasks
            gains = [
                [new - old for new, old in zip(now, before.get(task, (0, 0)), strict=True)]
                for task, now in tasks.items()
            ]
            self._worked += sum(worked for worked, _ in gains) / 1e9
            self._waited += max((waited for _, waited in gains), default=0) / 1e9
        self._tasks = tasks


def _tasks_of(pids: list[int]) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each thread of these process trees, with its nanoseconds on a core and waiting for one."""
    count = 0
    while pids and count < _MOST_TASKS:
        folder = f"/proc/{pids.pop()}/task"
        with suppress(OSError, ValueError):
            for task in os.listdir(folder)[:_MOST_TASKS]:
                count += 1
                worked, waited, _ = _numbers(f"{folder}/{task}/schedstat")
                yield task, (worked, waited)
                pids += _numbers(f"{folder}/{task}/children")


def _numbers(path: str) -> list[int]:
    with open(path, "rb", buffering=0) as file:
        return [int(word) for word in file.readall().split()]
