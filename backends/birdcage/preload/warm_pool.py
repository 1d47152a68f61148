"""Lend out warm processes. Each serves one run at a time; another is loaded once waiting costs as much."""

import os
import threading
import time
from collections.abc import Callable, Hashable

from msgspec import Struct

from nyx_orch.backends.birdcage.supervisors import SupervisorHandle


class Cold(Exception):
    """This run cannot be forked. The arguments are why, and the paths that the preload looked for."""


class _Warmed(Struct):
    """The warm processes of one key."""

    members: int = 0
    waiting: int = 0
    is_loading: bool = False
    # The paths that runs replace. A warm process has a link to nowhere at each.
    watched: frozenset[str] = frozenset()
    looked_for: frozenset[str] = frozenset()
    cold_because: str = ""
    load_seconds: float = 0.0
    last_lent: float = 0.0
    waited: float = 0.0


class Warm(Struct, eq=False):
    supervisor: SupervisorHandle
    key: Hashable
    watched: frozenset[str]
    runs: int = 0


class WarmPool:
    def __init__(self) -> None:
        self._groups: dict[Hashable, _Warmed] = {}
        # The longest unused comes first.
        self._idle: list[Warm] = []
        self._changed = threading.Condition()
        # More at once would finish no sooner, and each holds memory until its spec is done.
        self._loads = threading.Semaphore(_cores())

    def take(
        self,
        key: Hashable,
        own: frozenset[str],
        later: Callable[[], frozenset[str]],
        load: Callable[[frozenset[str]], SupervisorHandle],
    ) -> Warm:
        """One that has looked for none of the `own` paths. Raises `Cold`."""
        while True:
            with self._changed:
                group = self._groups.setdefault(key, _Warmed())
                group.waiting += 1
                try:
                    if warm := self._await_idle(key, group, own):
                        return warm
                finally:
                    group.waiting -= 1
                group.members, group.is_loading, group.waited = group.members + 1, True, 0.0
                group.watched = watched = (group.watched | later() | own) - group.looked_for
            began, warm = time.monotonic(), None
            try:
                with self._loads:
                    began = time.monotonic()
                    warm = Warm(load(watched), key, watched)
                return warm
            except Cold as cold:
                why, looked_for = cold.args
                # Then it may have failed only for lack of those, and suits the runs that leave them alone.
                group.looked_for |= frozenset(looked_for)
                group.cold_because = "" if looked_for else why
            finally:
                with self._changed:
                    group.members -= warm is None
                    group.is_loading, group.last_lent = False, time.monotonic()
                    group.load_seconds = group.last_lent - began
                    self._changed.notify_all()

    def give_back(self, warm: Warm) -> None:
        with self._changed:
            warm.runs += 1
            self._idle.append(warm)
            while len(self._idle) > 2 + 2 * _cores():
                self.drop(self._idle.pop(0))
            self._changed.notify_all()

    def drop(self, warm: Warm) -> None:
        warm.supervisor.channel.close()
        with self._changed:
            (group := self._groups[warm.key]).members -= 1
            # The key holds an undo's files.
            if not (group.members or group.cold_because or group.looked_for or group.waiting):
                del self._groups[warm.key]
            self._changed.notify_all()

    def close(self) -> None:
        while self._idle:
            self.drop(self._idle.pop())

    @property
    def _lent(self) -> int:
        return sum(group.members for group in self._groups.values()) - len(self._idle)

    def _await_idle(self, key: Hashable, group: _Warmed, own: frozenset[str]) -> Warm | None:
        """None if it is better to load one."""
        while True:
            if group.cold_because:
                raise Cold(group.cold_because, [])
            if paths := own & group.looked_for:
                raise Cold(f"looks for {os.path.basename(min(paths))}, which each run has of its own", paths)
            for warm in [each for each in reversed(self._idle) if each.key == key]:
                self._idle.remove(warm)
                if own <= warm.watched:
                    group.last_lent = time.monotonic()
                    return warm
                self.drop(warm)
            if group.is_loading:
                self._changed.wait()
                continue
            # A run that sleeps holds up the others. Quick ones do so only if a core has had nothing to do.
            patience = group.load_seconds - (time.monotonic() - group.last_lent)
            if not group.members or patience <= 0 or group.waited > 2 * group.members * group.load_seconds:
                return None
            began = time.monotonic()
            self._changed.wait(patience)
            if self._lent < _cores():
                group.waited += (time.monotonic() - began) / group.waiting


def _cores() -> int:
    return len(os.sched_getaffinity(0))
