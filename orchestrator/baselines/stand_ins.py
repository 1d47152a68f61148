"""Write a baseline's code to disk, as far as a view cannot simply have it laid over."""

import os
import stat
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.values import replace
from nyx_orch.backends.view import copying, safe_files
from nyx_orch.orchestrator.baselines.code import Code, Pin
from nyx_orch.orchestrator.baselines.edits import Edits, File, read_today
from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.baselines.history.repository import LINK, PLAIN, MayRead
from nyx_orch.orchestrator.baselines.history.snapshot import Snapshot, Today
from nyx_orch.orchestrator.baselines.trees import (
    Tree,
)
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.permissions import work_tree


class StandIns(Struct, frozen=True):
    """What passes run on in place of today's files. It holds only paths and bytes, so it can be sent."""

    # By the workspace or repo that each stands in for...
    folders: Mapping[Path, Path] = {}
    # ...and the copies of the repositories that hold them.
    tops: tuple[Path, ...] = ()
    # Laid over each view that holds the path, which costs no copy of the tree. None takes it away.
    files: Mapping[Path, bytes | None] = {}
    # What an earlier tree could not be given.
    left_out: tuple[str, ...] = ()

    def moved(self, place: Callable[[Path], Path]) -> "StandIns":
        """The same, where every path has another name."""
        return StandIns(
            {place(path): place(stand_in) for path, stand_in in self.folders.items()},
            files={place(path): data for path, data in self.files.items()},
        )


class StandInWriter(Struct, frozen=True):
    archive: Archive
    trees: Sequence[Tree]
    workspace: Path
    may_read: MayRead
    withheld: Callable[[Path], tuple[Path, ...]]
    today: Callable[[Pin], Today]

    @contextmanager
    def open(self, code: Code) -> Iterator[StandIns]:
        with ExitStack() as closing:
            stand_ins = StandIns()
            try:
                for pin in code.pins:
                    stand_ins = self._with_snapshot(stand_ins, pin, closing)
                stand_ins = self._with_edits(stand_ins, code.edits, closing)
            except (OSError, WorkspaceError) as error:
                raise HistoryError(f"the baseline's files could not be written: {error}") from None
            yield stand_ins

    def _with_snapshot(self, stand_ins: StandIns, pin: Pin, closing: ExitStack) -> StandIns:
        repository, today = pin.repository, self.today(pin)
        for tree in pin.trees:
            pin.check_exists(tree)
        make = partial(Snapshot, repository, pin.commit, cancel=self.archive.cancel, today=today)
        key = repository.root, pin.commit, today
        snapshot = closing.enter_context(self.archive.tree(key, repository.root.name, make))
        for tree in pin.trees:
            snapshot.fill(pin.written_part(tree), self.may_read)
        return StandIns(
            {**stand_ins.folders, **{tree.path: snapshot.folder / pin.part(tree) for tree in pin.trees}},
            (*stand_ins.tops, snapshot.folder),
            left_out=(*stand_ins.left_out, *snapshot.left_out),
        )

    def _with_edits(self, stand_ins: StandIns, edits: Edits, closing: ExitStack) -> StandIns:
        """Compose builds from a folder, and a view takes neither links nor modes. Those trees are copied."""
        folders, tops = dict(stand_ins.folders), list(stand_ins.tops)
        laid = {
            path: file.data if file else None for path, file in edits.items() if not _needs_a_copy(path, file)
        }
        for tree in (each for each in self.trees if each.is_composed or len(laid) < len(edits)):
            top = self._top(tree)
            own = {path: file for path, file in edits.items() if path.is_relative_to(top)}
            if own and (tree.is_composed or any(path not in laid for path in own)):
                part = tree.path.relative_to(top)
                source = Path(*folders.get(tree.path, tree.path).parts[: -len(part.parts) or None])
                withheld = self.withheld(source)
                key = source, withheld, *own.items()
                copy = closing.enter_context(self.archive.tree(key, top.name, _Copy))
                copy.fill(source, withheld, {path.relative_to(top): file for path, file in own.items()})
                folders[tree.path] = copy.folder / part
                tops.append(copy.folder)
        return replace(stand_ins, folders=folders, tops=tuple(tops), files=laid)

    def _top(self, tree: Tree) -> Path:
        """A compose file may reach for any part of its project."""
        wider = (work_tree(tree.path), self.workspace) if tree.is_composed else ()
        return next(
            (top for top in wider if top and tree.path.is_relative_to(top) and self.may_read(top)), tree.path
        )


class _Copy:
    """A copy of a folder, with edits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._is_filled = False

    def fill(self, source: Path, withheld: tuple[Path, ...], edits: Edits) -> None:
        with self._lock:
            if not self._is_filled:
                copying.copy_tree(source, self.folder, withheld)
                root = safe_files.open_root(self.folder)
                try:
                    for path, file in edits.items():
                        self._write(root, path, file)
                finally:
                    os.close(root)
                self._is_filled = True

    def _write(self, root: int, path: Path, file: File | None) -> None:
        if file is None:
            safe_files.remove(root, str(path))
            return
        # This leaves a plain file that no link leads to.
        safe_files.write_file(root, str(path), file.data)
        if file.mode == LINK:
            os.unlink(self.folder / path)
            os.symlink(file.data.partition(b"\0")[0], self.folder / path)
        else:
            os.chmod(self.folder / path, file.mode & 0o777)


def _needs_a_copy(path: Path, file: File | None) -> bool:
    with suppress(OSError):
        # The usual case, which need not be read.
        if (
            file
            and file.mode == PLAIN
            and stat.S_ISREG(mode := os.lstat(path).st_mode)
            and not mode & stat.S_IXUSR
        ):
            return False
    return file is not None and (
        file.mode == LINK or file.mode != (read_today(path) or File(b"", PLAIN)).mode
    )
