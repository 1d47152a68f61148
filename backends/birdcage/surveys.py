"""What a workspace holds. A big one is not walked again for every run."""

import threading
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nyx_orch.backends.contract import MIB
from nyx_orch.backends.views import Entry, walk

# A survey stands for this many times as long as it took, so surveying is a small share of any work.
_PATIENCE = 30
_LEAST_SECONDS = 1.0
_MAX_REMEMBERED = 32


@dataclass(frozen=True)
class Survey:
    workspace: Path
    entries: list[Entry]
    left_out: list[str]

    @cached_property
    def is_small(self) -> bool:
        return len(self.entries) <= 64 and sum(info.st_size for _, info in self.entries) <= 4 * MIB


class Surveys:
    def __init__(self) -> None:
        self._known: dict[Path, tuple[Survey, tuple[int, int], float]] = {}
        self._lock = threading.Lock()

    def of(self, workspace: Path) -> Survey:
        root = workspace.stat()
        stamp = root.st_ino, root.st_ctime_ns
        with self._lock:
            survey, old_stamp, good_until = self._known.pop(workspace, (None, None, 0.0))
            if survey is None or stamp != old_stamp or time.monotonic() > good_until:
                began = time.thread_time()
                left_out: list[str] = []
                survey = Survey(workspace, list(walk(workspace, left_out)), left_out)
                stands_for = max(_PATIENCE * (time.thread_time() - began), _LEAST_SECONDS)
                good_until = 0 if survey.is_small else time.monotonic() + stands_for
            self._known[workspace] = survey, stamp, good_until
            if len(self._known) > _MAX_REMEMBERED:
                del self._known[next(iter(self._known))]
            return survey
