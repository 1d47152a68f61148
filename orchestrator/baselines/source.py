"""The one source of a spec's baseline trees: for a verdict, a search and `pin`, here and on a cluster."""

import os
import stat
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.values import replace
from nyx_orch.backends.view import copying, safe_files
from nyx_orch.orchestrator.baselines.edits import Edits, File, read_today
from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.baselines.history.repository import LINK, PLAIN, Repository
from nyx_orch.orchestrator.baselines.history.snapshot import Snapshot, Today
from nyx_orch.orchestrator.baselines.products import DEPENDENCIES
from nyx_orch.orchestrator.baselines.trees import (
    WORKSPACE,
    Tree,
    trees_called,
    trees_of_one_repository,
    trees_under_test,
    wanted_revisions,
)
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.permissions import Permissions, work_tree
from nyx_orch.orchestrator.results import Revision, Variant
from nyx_orch.orchestrator.spec.baseline import UndoCommit, UndoEdit, UndoPatch
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs

if TYPE_CHECKING:
    from nyx_orch.orchestrator.baselines.undo import Undo

_NO_BUILD_OUTPUT = {*DEPENDENCIES, "__pycache__", ".DS_Store", ".idea", ".vscode"}


class Pin(Struct, frozen=True):
    """Trees of one repository, held at a commit."""

    trees: tuple[Tree, ...]
    repository: Repository
    commit: str

    def part(self, tree: Tree) -> str:
        return str(tree.path.relative_to(self.repository.root))

    def written_part(self, tree: Tree) -> str:
        return "." if tree.is_composed else self.part(tree)

    def check_exists(self, tree: Tree) -> None:
        if not self.repository.has_folder(self.commit, self.part(tree)):
            hint = "choose a revision that has it"
            if tree.name == WORKSPACE:
                hint = "`workspace`, by default the spec's own folder, must be the code under test"
            raise HistoryError(f"the folder {self.part(tree)} did not exist at {self.commit[:12]}", hint)


class Code(Struct, frozen=True):
    """How a baseline differs from today's code."""

    pins: tuple[Pin, ...] = ()
    edits: Edits = {}
    with_vars: bool = False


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


class Baselines:
    def __init__(self, case: Case, archive: Archive, permissions: Permissions) -> None:
        """Writes nothing. Raises `InvalidSpecs` for a revision that is not there."""
        if case.only_baseline and not case.baseline:
            raise InvalidSpecs(
                [case.problem((), "this spec has no `baseline` to run", "choose others with --name")]
            )
        self.case = case
        self._archive = archive
        self._spec_folder = case.document.source.folder
        self.withheld = partial(permissions.withheld, spec_folder=self._spec_folder)
        self.may_read = partial(permissions.may_read, spec_folder=self._spec_folder)
        self._target = case.baseline.target if case.baseline else case.current
        self.trees = [*trees_under_test(self._target), Tree(WORKSPACE, self._target.workspace)]
        # What is checked out as the run begins.
        self.revisions = tuple(self._checked_out())
        # Of `baseline.git`, and of each commit in `baseline.undo`.
        self.old: tuple[Pin, ...] = ()
        self.undone_commits: tuple[Pin, ...] = ()
        if case.baseline and case.baseline.git is not None:
            with self._located(("baseline", "git")):
                self.old = self._pins(wanted_revisions(self._target, case.baseline.git, self._spec_folder))
        for each in case.baseline.undo if case.baseline else ():
            if isinstance(each, UndoCommit):
                with self._located(each.place, "; `nyx-orch pin` writes an undo that needs no history"):
                    self.undone_commits += (self.pin(each.revision, each.within),)

    @property
    def vars_keep_the_trees(self) -> bool:
        """False if `baseline.vars` choose other folders, so that the same code cannot run without them."""
        current = self.case.current
        return self.trees == [*trees_under_test(current), Tree(WORKSPACE, current.workspace)]

    def pin(self, revision: str, name: str | None = None) -> Pin:
        """The named repo or service at this revision, or else all the code under test."""
        target = self._target
        trees = trees_called(target, name) if name else trees_of_one_repository(target, self._spec_folder)
        return self._pins([(tree, revision) for tree in trees])[0]

    def declared(self) -> Code:
        """The baseline as the spec writes it, with no search. Raises `HistoryError`."""
        assert self.case.baseline
        undo = self.written_undo()
        if self.case.baseline.undo and not undo.edits:
            raise HistoryError("the undo changes nothing", "; ".join(undo.missed))
        return Code(self.old, undo.edits, self.case.baseline.has_vars)

    def written_undo(self) -> "Undo":
        assert self.case.baseline
        undo = self.undo_of(self.undone_commits)
        for each in self.case.baseline.undo:
            match each:
                case UndoPatch():
                    undo.add_patch(each)
                case UndoEdit():
                    undo.add_edit(each)
        return undo

    def undo_of(self, commits: Sequence[Pin], uncommitted: Sequence[Pin] = ()) -> "Undo":
        """Today's code without these commits, and without the uncommitted work in those trees."""
        with self._archive.undoing:
            return self._undo_of(commits, uncommitted)

    def _undo_of(self, commits: Sequence[Pin], uncommitted: Sequence[Pin]) -> "Undo":
        from nyx_orch.orchestrator.baselines.undo import Undo

        key, known = (tuple(commits), self._target.workspace, self._spec_folder), self._archive.last_undo
        if (
            known
            and known[0] == key
            and not uncommitted
            and all(self._state(p) == s for p, s in known[1].items())
        ):
            return known[2].copy()
        undo, states = Undo(lambda _: False, self.may_read, self._target.workspace), {}

        def may_change(pin: Pin, path: Path) -> bool:
            states[path] = self._state(path)
            return self._is_code(pin, path)

        for pin in uncommitted:
            undo.may_change = partial(may_change, pin)
            undo.add_uncommitted(pin.repository)
        # The newest first, since it may have changed the lines of an older one.
        for pin in sorted(commits, key=lambda pin: -int(pin.repository.commits("--count", pin.commit)[0])):
            undo.may_change = partial(may_change, pin)
            undo.add_commit(pin.repository, pin.commit)
        if commits and not uncommitted:
            self._archive.last_undo = key, dict(states), undo.copy()
        return undo

    def _state(self, path: Path) -> Hashable:
        """All that makes an undo of this path differ between two specs, or two moments."""
        with suppress(OSError):
            return path in self.case.test_files, os.lstat(path).st_ctime_ns
        return path in self.case.test_files

    def content_key(self, pin: Pin) -> Hashable:
        """Equal for commits that differ only in what the spec never sees."""
        today, root = self._today(pin), pin.repository.root
        entries = (pin.repository.entries(pin.commit, pin.written_part(tree)) for tree in pin.trees)
        return hash(tuple(each for part in entries for each in part if not today.covers(root / each.path)))

    def build_output(self, code: Code) -> list[Path]:
        """The ignored files among this code that may have been made from today's source."""
        changed = [*code.edits, *(tree.path for pin in code.pins for tree in pin.trees)]
        found: set[Path] = set()
        for tree in {tree.path: tree for tree in self.trees}.values():
            if any(path.is_relative_to(tree.path) for path in changed):
                with suppress(HistoryError):
                    repository = self._archive.repository(tree.path, self.may_read)
                    part = str(tree.path.relative_to(repository.root))
                    found.update(
                        repository.root / name for name in repository.ignored(part) if _is_in_views(name)
                    )
        return sorted(
            path
            for path in found
            if _may_be_built(path)
            # No build is given such a folder.
            and not (self._target.build and os.path.exists(path / "CACHEDIR.TAG"))
            and path not in self.case.test_files
            and not any(each.is_relative_to(path) for each in changed)
        )

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self._target.workspace)

    @contextmanager
    def open(self, code: Code) -> Iterator[StandIns]:
        """Write what has to be written. Raises `HistoryError`."""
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
        repository, today = pin.repository, self._today(pin)
        for tree in pin.trees:
            pin.check_exists(tree)
        make = partial(Snapshot, repository, pin.commit, cancel=self._archive.cancel, today=today)
        key = repository.root, pin.commit, today
        snapshot = closing.enter_context(self._archive.tree(key, repository.root.name, make))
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
                copy = closing.enter_context(self._archive.tree(key, top.name, _Copy))
                copy.fill(source, withheld, {path.relative_to(top): file for path, file in own.items()})
                folders[tree.path] = copy.folder / part
                tops.append(copy.folder)
        return replace(stand_ins, folders=folders, tops=tuple(tops), files=laid)

    def _top(self, tree: Tree) -> Path:
        """A compose file may reach for any part of its project."""
        wider = (work_tree(tree.path), self._target.workspace) if tree.is_composed else ()
        return next(
            (top for top in wider if top and tree.path.is_relative_to(top) and self.may_read(top)), tree.path
        )

    def _today(self, pin: Pin) -> Today:
        return Today(self.case.test_files.places, self.withheld(pin.repository.root))

    def _is_code(self, pin: Pin, path: Path) -> bool:
        root = pin.repository.root
        return (
            any(path.is_relative_to(root / pin.written_part(tree)) for tree in pin.trees)
            and os.path.realpath(path.parent) == str(path.parent)
            and not any(part.lower() in ALWAYS_HIDDEN for part in path.relative_to(root).parts)
            and self.may_read(path)
            and path not in self.case.test_files
        )

    def _pins(self, wanted: list[tuple[Tree, str]]) -> tuple[Pin, ...]:
        held: dict[tuple[Repository, str], list[Tree]] = {}
        commits: dict[Path, tuple[Tree, str]] = {}
        if not (code := [each for each in wanted if each[0].path not in self.case.test_files]):
            message = f"{wanted[0][0].path} lies in the spec's own folder, which never goes back"
            raise HistoryError(message, "move the spec out of the code under test")
        for tree, revision in code:
            repository = self._archive.repository(tree.path, self.may_read)
            other, commit = commits.setdefault(tree.path, (tree, repository.commit(revision)))
            if commit != repository.commit(revision):
                message = f"`{other.name}` and `{tree.name}` share the folder {tree.path}"
                raise HistoryError(message, "give them one revision")
            held.setdefault((repository, commit), []).append(tree)
        return tuple(Pin(tuple(trees), *where) for where, trees in held.items())

    def _checked_out(self) -> Iterator[Revision]:
        for tree in trees_under_test(self.case.current):
            with suppress(HistoryError, OSError):
                if head := self._archive.repository(tree.path, self.may_read).head:
                    yield Revision(variant=Variant.CURRENT, repo=tree.name, commit=head[0], dirty=head[1])

    @contextmanager
    def _located(self, place: tuple[str | int, ...], more: str = "") -> Iterator[None]:
        try:
            yield
        except HistoryError as error:
            raise InvalidSpecs(
                [self.case.problem(place, error.message, error.hint + more, error.grant)]
            ) from None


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


def _is_in_views(name: str) -> bool:
    """Our own folder ignores itself, so git lists what it holds."""
    return set(name.split("/")).isdisjoint(ALWAYS_HIDDEN)


def _may_be_built(path: Path) -> bool:
    is_cache = path.name.startswith(".") and os.path.exists(path / "CACHEDIR.TAG")
    is_environment = path.name.startswith(".env") or os.path.exists(path / "pyvenv.cfg")
    return not (path.name in _NO_BUILD_OUTPUT or is_cache or is_environment)
