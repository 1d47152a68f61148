"""Remember the latest thing that was made of files, for as long as those stay as they were."""

import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")

States = Mapping[Path, Hashable]


class Latest(Generic[T]):
    def __init__(self) -> None:
        self._known: tuple[Hashable, T, States] | None = None
        self._lock = threading.Lock()

    def get(
        self, key: Hashable, state: Callable[[Path], Hashable], make: Callable[[], tuple[T, States]]
    ) -> T:
        """`make` also gives the `state` of each path that it went by, from before it read that."""
        with self._lock:
            if self._known:
                known_key, made, states = self._known
                if known_key == key and all(state(path) == then for path, then in states.items()):
                    return made
            made, states = make()
            self._known = key, made, dict(states)
            return made
