"""What a workspace holds. A big one is not walked again for every run."""

import threading
import time
from functools import cached_property
from pathlib import Path
from stat import S_ISDIR

from msgspec import Struct

from nyx_orch.backends.contract import MIB
from nyx_orch.backends.view.copying import Entry, walk

_MAX_REMEMBERED = 32


class Listing(Struct, frozen=True, dict=True):
    workspace: Path
    entries: list[Entry]
    left_out: list[str]

    @cached_property
    def stamp(self) -> int:
        """It changes with any file. A folder's own time would also move with what is left out."""
        times = (0 if S_ISDIR(info.st_mode) else info.st_ctime_ns for _, info in self.entries)
        return hash((*(path for path, _ in self.entries), *times))

    @cached_property
    def is_small(self) -> bool:
        return len(self.entries) <= 64 and sum(info.st_size for _, info in self.entries) <= 4 * MIB


class Listings:
    def __init__(self) -> None:
        self._known: dict[Path, tuple[Listing, tuple[int, int], float]] = {}
        self._lock = threading.Lock()

    def of(self, workspace: Path) -> Listing:
        root = workspace.stat()
        stamp = root.st_ino, root.st_ctime_ns
        with self._lock:
            listing, old_stamp, good_until = self._known.pop(workspace, (None, None, 0.0))
            if listing is None or stamp != old_stamp or time.monotonic() > good_until:
                began = time.thread_time()
                left_out: list[str] = []
                listing = Listing(workspace, list(walk(workspace, left_out)), left_out)
                took = time.thread_time() - began
                good_until = 0 if listing.is_small else time.monotonic() + _stands_for(took)
            self._known[workspace] = listing, stamp, good_until
            if len(self._known) > _MAX_REMEMBERED:
                del self._known[next(iter(self._known))]
            return listing


def _stands_for(took: float) -> float:
    """Listing gets a 200th of the time. Where an edit would wait over a second, up to a 30th."""
    return max(min(200 * took, 1.0), 30 * took)
