"""The repositories and earlier trees of one run. Each is opened, and written, once."""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.folders import remove_tree, temporary_folder
from nyx_orch.orchestrator.baselines.repository import MayRead, Repository
from nyx_orch.orchestrator.baselines.snapshot import Snapshot
from nyx_orch.orchestrator.baselines.trees import WORKSPACE, Tree
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.results import Revision, Variant
from nyx_orch.orchestrator.spec.permissions import work_tree


@dataclass(frozen=True)
class Pin:
    """A tree, held at a commit."""

    tree: Tree
    repository: Repository
    commit: str

    @property
    def part(self) -> str:
        return str(self.tree.path.relative_to(self.repository.root))

    def check_exists(self) -> None:
        if self.repository.has_folder(self.commit, self.part):
            return
        mend = "choose a revision that has it"
        if self.tree.name == WORKSPACE:
            mend = "`workspace`, by default the spec's own folder, must be the code under test"
        raise HistoryError(f"the folder {self.part} did not exist at {self.commit[:12]}", mend)


class Archive:
    def __init__(self, cancel: threading.Event) -> None:
        self._cancel = cancel
        self._repositories: dict[Path, Repository] = {}
        self._snapshots: dict[tuple[Path, str], Snapshot] = {}
        self._lock = threading.Lock()

    def repository(self, tree: Tree, may_read: MayRead) -> Repository:
        if not (root := work_tree(tree.path)):
            mend = "commit the code to one, or use `baseline.vars`"
            raise HistoryError(f"{tree.path} is not in a git repository", mend)
        with self._lock:
            repository = self._repositories.setdefault(root, Repository(root))
        repository.check_permitted(may_read)
        return repository

    def pins(self, wanted: Iterable[tuple[Tree, str]], may_read: MayRead) -> tuple[Pin, ...]:
        """Writes nothing."""
        pins: list[Pin] = []
        for tree, revision in wanted:
            repository = self.repository(tree, may_read)
            pins.append(pin := Pin(tree, repository, repository.commit(revision)))
            for other in pins:
                if other.tree.path == tree.path and other.commit != pin.commit:
                    message = f"`{other.tree.name}` and `{tree.name}` share the folder {tree.path}"
                    raise HistoryError(message, "give them one revision")
        return tuple(pins)

    def checked_out(self, trees: Iterable[Tree], may_read: MayRead) -> Iterator[Revision]:
        """Today's commit of each tree that has one."""
        for tree in trees:
            with suppress(HistoryError, OSError):
                if head := self.repository(tree, may_read).head:
                    yield Revision(variant=Variant.CURRENT, repo=tree.name, commit=head[0], dirty=head[1])

    def write(self, pin: Pin, may_read: MayRead) -> Path:
        """The folder that stands in for the top of its repository."""
        pin.check_exists()
        root = pin.repository.root
        with self._lock:
            if (root, pin.commit) not in self._snapshots:
                # It keeps its name, by which a compose file may come back into it.
                folder = Path(tempfile.mkdtemp(prefix="revision-", dir=temporary_folder()), root.name)
                folder.mkdir()
                folder.chmod(0o755)
                self._snapshots[root, pin.commit] = Snapshot(pin.repository, pin.commit, folder, self._cancel)
            snapshot = self._snapshots[root, pin.commit]
        snapshot.fill("." if pin.tree.is_composed else pin.part, may_read)
        return snapshot.folder

    def discard(self) -> None:
        """Remove the trees written so far. Nothing may still run on them."""
        while self._snapshots:
            remove_tree(self._snapshots.popitem()[1].folder.parent)
