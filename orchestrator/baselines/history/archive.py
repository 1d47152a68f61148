"""The repositories of one run, and the temporary trees written from them, which its specs share."""

import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.orchestrator.baselines.history.latest import Latest
from nyx_orch.orchestrator.baselines.history.repository import MayRead, Repository
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.permissions import work_tree

if TYPE_CHECKING:
    from nyx_orch.orchestrator.baselines.undo import Undo

T = TypeVar("T")

# Trees that nothing runs on are kept for the next spec, up to this many. A search goes through dozens.
_MOST_IDLE = 8


class Archive:
    def __init__(self, cancel: threading.Event) -> None:
        self.cancel = cancel
        self._repositories: dict[Path, Repository] = {}
        # The least recently used first.
        self._trees: dict[Hashable, tuple[Path, Any]] = {}
        self._users: Counter[Hashable] = Counter()
        self._lock = threading.Lock()
        # The next spec often undoes the same commits.
        self.latest_undo: Latest[Undo] = Latest()

    def repository(self, folder: Path, may_read: MayRead) -> Repository:
        if not (root := work_tree(folder)):
            hint = "commit the code to one, or write the baseline as `undo: {patch: FILE}` or `vars`"
            raise HistoryError(f"{folder} is not in a git repository", hint)
        with self._lock:
            repository = self._repositories.setdefault(root, Repository(root))
        repository.check_permitted(may_read)
        return repository

    def forget_revisions(self) -> None:
        """A name such as HEAD may have moved. Nothing may be running."""
        self._repositories.clear()

    def close(self) -> None:
        while self._trees:
            remove_tree(self._trees.popitem()[1][0].parent)

    @contextmanager
    def tree(self, key: Hashable, name: str, make: Callable[[Path], T]) -> Iterator[T]:
        """What `make` makes of a new, empty folder of this name. It must leave the filling for later."""
        with self._lock:
            if key not in self._trees:
                # It keeps its name, by which a compose file may come back into it.
                folder = Path(tempfile.mkdtemp(prefix="revision-", dir=temporary_folder()), name)
                folder.mkdir()
                folder.chmod(0o755)
                self._trees[key] = folder, make(folder)
            self._trees[key] = _, made = self._trees.pop(key)
            self._users[key] += 1
        try:
            yield made
        finally:
            with self._lock:
                self._users -= Counter([key])
                idle = [each for each in self._trees if not self._users[each]]
                dropped = [self._trees.pop(each)[0] for each in idle[:-_MOST_IDLE]]
            for folder in dropped:
                remove_tree(folder.parent)
