"""The one source of a spec's baseline trees: for a verdict, a search and `pin`, here and on a cluster."""

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.orchestrator.baselines.code import Code, Pin
from nyx_orch.orchestrator.baselines.edits import changed_at
from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.baselines.history.repository import Repository
from nyx_orch.orchestrator.baselines.history.snapshot import Today
from nyx_orch.orchestrator.baselines.products import may_be_built
from nyx_orch.orchestrator.baselines.stand_ins import StandIns, StandInWriter
from nyx_orch.orchestrator.baselines.trees import (
    WORKSPACE,
    Tree,
    trees_called,
    trees_of_one_repository,
    trees_under_test,
    wanted_revisions,
)
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.results import Revision, Variant
from nyx_orch.orchestrator.spec.baseline import UndoCommit, UndoEdit, UndoPatch
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs

if TYPE_CHECKING:
    from nyx_orch.orchestrator.baselines.undo import Undo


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
        if uncommitted or not commits:
            return self._undo_of(commits, uncommitted)[0]
        key = tuple(commits), self._target.workspace, self._spec_folder
        return self._archive.latest_undo.get(key, self._state, lambda: self._undo_of(commits, ())).copy()

    def _undo_of(
        self, commits: Sequence[Pin], uncommitted: Sequence[Pin]
    ) -> "tuple[Undo, dict[Path, Hashable]]":
        """With the state of each path that it looked at."""
        from nyx_orch.orchestrator.baselines.undo import Undo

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
        return undo, states

    def _state(self, path: Path) -> Hashable:
        """All that makes an undo of this path differ between two specs, or two moments."""
        return path in self.case.test_files, changed_at(path)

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
            if may_be_built(path)
            # No build is given such a folder.
            and not (self._target.build and os.path.exists(path / "CACHEDIR.TAG"))
            and path not in self.case.test_files
            and not any(each.is_relative_to(path) for each in changed)
        )

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self._target.workspace)

    def open(self, code: Code) -> AbstractContextManager[StandIns]:
        """Write what has to be written. Raises `HistoryError`."""
        return StandInWriter(
            self._archive, self.trees, self._target.workspace, self.may_read, self.withheld, self._today
        ).open(code)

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


def _is_in_views(name: str) -> bool:
    """Our own folder ignores itself, so git lists what it holds."""
    return set(name.split("/")).isdisjoint(ALWAYS_HIDDEN)
