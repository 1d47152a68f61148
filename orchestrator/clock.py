"""Time as an idle machine would have counted it, so that a verdict does not depend on load."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from nyx_orch.orchestrator.cancel import TICK, stop_if_cancelled

# However busy the machine, a timeout stretches to at most this many times its length...
MOST_STRETCH = 8
# ...and a `Deadline` to this many.
_MOST_STRETCH_OF_A_WAIT = 32

# The roots of the watched process trees. None stands for one that cannot be seen from the host.
Pids = Callable[[], Iterable[int | None]]

_SAMPLE_EVERY = 0.05
_MOST_TASKS = 256
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# How long it takes to see whether a thread is at work, even if it has to queue for a core.
_LONG_LOOK = 0.3


class _Thread(NamedTuple):
    """Its seconds on a core and waiting for one."""

    worked: float = 0.0
    waited: float = 0.0
    is_runnable: bool = False


# By folder in /proc.
_Threads = Mapping[str, _Thread]


class FairClock:
    """Wall time, less what the watched processes spent ready to run but waiting for a core.

    Linux tells that for each thread. Where it cannot be read, this is the wall clock.
    """

    def __init__(self, pids: Pids) -> None:
        self._pids = pids
        self._began = self._sampled = time.monotonic()
        self._threads: _Threads | None = None
        self._wall = 0.0
        self._waited = 0.0
        # Seconds on a core so far.
        self.worked = 0.0

    def elapsed(self) -> float:
        """Call it often: the waiting of a process that has ended can no longer be read."""
        now = time.monotonic()
        if now - self._sampled >= _SAMPLE_EVERY:
            self._sample()
        self._wall = now - self._began
        return self._less(self._waited)

    def _less(self, waited: float) -> float:
        # Threads that wait for each other's cores would do so on an idle machine too.
        return min(self._wall, max(self._wall - waited, self.worked / _CORES, self._wall / MOST_STRETCH))

    def _sample(self) -> _Threads:
        """Returns what each thread has done since the last sample."""
        before, self._threads = self._threads, _threads_of(self._pids())
        self._sampled = time.monotonic()
        gains = {} if before is None else _gains(before, self._threads)
        self.worked += sum(gain.worked for gain in gains.values())
        self._waited += _longest_wait(gains)
        return gains


class Stopwatch(FairClock):
    """Times a step for `slower_than`.

    `elapsed` takes off the waits of any thread, so it is the least that the step would have taken on an
    idle machine. But a thread may have had nothing to do with the step, so there is an upper bound too.
    """

    def __init__(self, pids: Pids) -> None:
        super().__init__(pids)
        self._threads = self._at_start = _threads_of(pids())
        # For each sample: when it was taken, the gains, and whether a thread was sleeping on a timer.
        self._history: list[tuple[float, _Threads, bool]] = []

    def at_most(self) -> float:
        """For a process, as of the last `elapsed`.

        Its waits are in doubt while it also sleeps, and so are those of a side thread that never finished.
        """
        unfinished = {name for name in self._working_lately() if not _is_main_thread(name)}
        awake = (gains for _, gains, is_asleep in self._history if not is_asleep)
        return self._less(sum(_longest_wait(gains, unfinished) for gains in awake))

    def stop(self, threshold: float) -> tuple[float, float]:
        """For a request that has just been answered: the least and the most that it would have taken.

        Where that decides the threshold, it looks on for a moment: a thread that works on as before was
        not working on the answer, and certainly not if it was at work before the request as well.
        """
        self._sample()
        least = self.elapsed()
        if not least < threshold <= self._wall:
            return least, self._wall
        pace: defaultdict[str, float] = defaultdict(float)
        for _, gains, _ in self._history:
            for name, gain in gains.items():
                pace[name] += gain.worked / self._wall
        time.sleep(_LONG_LOOK)
        after = _gains(self._threads or {}, _threads_of(self._pids()))
        works_on = {name for name, gain in after.items() if gain.worked / _LONG_LOOK > pace[name] / 3}
        # On a crowded machine it may not even have had a turn.
        works_on |= {name for name, gain in after.items() if gain.is_runnable}
        was_at_work = {name for name, thread in self._at_start.items() if thread.is_runnable}
        in_doubt = works_on | (was_at_work - self._working_lately())
        return self._ignoring(works_on & was_at_work), self._ignoring(in_doubt)

    def _ignoring(self, threads: Collection[str]) -> float:
        return self._less(sum(_longest_wait(gains, threads) for _, gains, _ in self._history))

    def _working_lately(self) -> set[str]:
        return {name for at, gains, _ in self._history if at > self._sampled - _LONG_LOOK for name in gains}

    def _sample(self) -> _Threads:
        gains = super()._sample()
        is_asleep = any(b"nanosleep" in _read(f"{name}/wchan") for name in self._threads or ())
        self._history.append((self._sampled, gains, is_asleep))
        return gains


class Deadline(FairClock):
    """The end of a wait for something that the watched processes may yet do.

    Waiting too long is harmless here, so it also allows for what a `FairClock` cannot see: containers,
    and processes that come and go between two samples.
    """

    def __init__(self, seconds: float, pids: Pids) -> None:
        super().__init__(pids)
        self._seconds = seconds
        self._lost_to_the_crowd = 0.0
        self._threads = _threads_of(pids() if seconds else ())

    def left(self) -> float:
        self.elapsed()
        return self._seconds - max(self._given(), self._wall / _MOST_STRETCH_OF_A_WAIT)

    @property
    def was_cut_short(self) -> bool:
        """Whether it has passed only because it could stretch no further."""
        return self._given() < self._seconds <= self._wall / _MOST_STRETCH_OF_A_WAIT

    def _given(self) -> float:
        # Unlike `elapsed`, this allows for a service's own busy threads too.
        return self._wall - max(self._waited, self._lost_to_the_crowd)

    def wait(self, cancel: threading.Event, until: Callable[[], object] = lambda: False) -> None:
        """Return once it has passed, or sooner if `until` holds."""
        while (left := self.left()) > 0 and not until():
            cancel.wait(min(max(left, 0.005), TICK))
            stop_if_cancelled(cancel)

    def _sample(self) -> _Threads:
        last = self._sampled
        gains = super()._sample()
        if None in self._pids() or any(thread.is_runnable for thread in (self._threads or {}).values()):
            self._lost_to_the_crowd += (self._sampled - last) * (1 - _share_of_a_core())
        return gains


def _share_of_a_core() -> float:
    """What a thread can expect right now, with all that is runnable on the machine."""
    fields = _read("/proc/loadavg").split()
    others = int(fields[3].partition(b"/")[0]) - 1 if fields else 0
    return min(1.0, (os.cpu_count() or 1) / max(others, 1))


def _longest_wait(gains: _Threads, ignored: Collection[str] = ()) -> float:
    return max((gain.waited for name, gain in gains.items() if name not in ignored), default=0.0)


def _gains(before: _Threads, now: _Threads) -> _Threads:
    pairs = ((name, before.get(name, _Thread()), new) for name, new in now.items())
    return {
        name: _Thread(new.worked - old.worked, new.waited - old.waited, new.is_runnable)
        for name, old, new in pairs
        if new.is_runnable or new[:2] != old[:2]
    }


def _threads_of(roots: Iterable[int | None]) -> _Threads:
    """Each thread of these process trees."""
    pids = [pid for pid in roots if pid]
    threads: dict[str, _Thread] = {}
    while pids and len(threads) < _MOST_TASKS:
        for folder in _thread_folders(pids.pop()):
            with suppress(ValueError):
                worked, waited, _ = map(int, _read(f"{folder}/schedstat").split())
                is_runnable = _read(f"{folder}/stat").rpartition(b") ")[2].startswith(b"R")
                threads[folder] = _Thread(worked / 1e9, waited / 1e9, is_runnable)
                pids += map(int, _read(f"{folder}/children").split())
    return threads


def _thread_folders(pid: int) -> Iterator[str]:
    with suppress(OSError):
        yield from (f"/proc/{pid}/task/{task}" for task in os.listdir(f"/proc/{pid}/task")[:_MOST_TASKS])


def _is_main_thread(folder: str) -> bool:
    pid, _, task = folder.removeprefix("/proc/").split("/")
    return pid == task


def _read(path: str) -> bytes:
    """Empty if it is not there, as after a thread's end."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""
