"""The tests that a commit added or changed, as they are called today, and older ones to serve as controls."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nyx_orch.orchestrator.baselines.edits import File, read_today
from nyx_orch.orchestrator.baselines.history.repository import Repository, TreeEntry
from nyx_orch.orchestrator.conditions.named_tests import is_named
from nyx_orch.orchestrator.existing_tests.sources import TestSource, likeness, tests_in
from nyx_orch.orchestrator.spec.suite import is_test_file, is_test_folder

MOST_CONTROLS = 20
# How alike a test of today must be, to be taken for one that has lost its name.
_LEAST_LIKENESS = 0.5
_MOST_OTHER_FILES = 2


@dataclass(frozen=True)
class _TestFile:
    """One file of tests: before the commit, after it, and where it lies today."""

    path: Path
    before: dict[str, TestSource]
    after: dict[str, TestSource]


class CommitTests:
    """A merge counts against its first parent. Raises `HistoryError`."""

    def __init__(self, repository: Repository, commit: str, workspace: Path) -> None:
        self._repository, self._commit, self._workspace = repository, commit, workspace
        self._parent = next(iter(repository.parents(commit)), commit)
        self._changes = repository.changes(self._parent, commit)

    @cached_property
    def changed(self) -> dict[str, str | None]:
        """By the id of each then, its id today, or None if it is gone."""
        for kind in ("form", "helpers"):
            found = {
                self._id(file.path, name): self._followed(file, name)
                for file in self._files
                for name, test in file.after.items()
                if name not in file.before or getattr(test, kind) != getattr(file.before[name], kind)
                if not _was_only_renamed(file, name)
            }
            if found:
                return found
        return {}

    @property
    def code_files(self) -> list[str]:
        """The Python files of today that it changed, apart from tests."""
        paths = (self._repository.root / now.path for _, now in self._changes if now)
        return [
            self._name(path)
            for path in paths
            if path.suffix == ".py" and not self._holds_tests(path) and path.is_file()
        ]

    def controls(self, named: Sequence[str]) -> list[str]:
        """Tests from before the commit, the most like the named ones first. Newer ones may need the fix."""
        paths = list(dict.fromkeys(self._workspace / name.partition("::")[0] for name in named))
        models = [t for path in paths for name, t in self._today(path).items() if self._is(path, name, named)]
        found = [each for path in paths for each in self._older(path, named, models)]
        for path in self._related(paths) if not found else ():
            found += self._older(path, named, models)
        # One that has changed since may have come to test the fix, so it serves only for want of others.
        same = [each for each in found if each[0]]
        return [test for *_, test in sorted(same or found, key=lambda each: -each[1])[:MOST_CONTROLS]]

    def _older(
        self, path: Path, named: Sequence[str], models: list[TestSource]
    ) -> Iterator[tuple[bool, float, str]]:
        """Of each: whether it is as it was then, how like the named tests it is, and its id."""
        known = next((file.before for file in self._files if file.path == path), None)
        before = known if known is not None else self._tests(self._entry_before(path))
        for name, test in self._today(path).items():
            if name in before and not self._is(path, name, [*named, *filter(None, self.changed.values())]):
                closeness = max((likeness(test, model) for model in models), default=0.0)
                yield test.form == before[name].form, closeness, self._id(path, name)

    def _is(self, path: Path, name: str, named: Sequence[str]) -> bool:
        test = self._id(path, name)
        return any(is_named(test, each) or is_named(each, test) for each in named)

    def _related(self, paths: list[Path]) -> list[Path]:
        """The older test files beside these that name the changed modules most."""
        modules = {part for name in self.code_files for part in Path(name).with_suffix("").parts[-2:]}
        beside = [
            each
            for each in self._todays_files
            if each not in paths
            and each.parent in {path.parent for path in paths}
            and self._entry_before(each)
        ]
        mentions = {each: sum(w in modules for w in re.findall(r"\w+", _text(each))) for each in beside}
        return sorted(beside, key=lambda each: -mentions[each])[:_MOST_OTHER_FILES]

    def _followed(self, file: _TestFile, name: str) -> str | None:
        """By its name, in its file or in another. Else it is the newer test that is most like it."""
        test, today = file.after[name], self._today(file.path)
        if name in today:
            return self._id(file.path, name)
        own = test.node.name
        newer = {(file.path, each): found for each, found in today.items() if each not in file.after}
        if not any(each.node.name == own for each in newer.values()):
            for path in (each for each in self._todays_files if each != file.path and own in _text(each)):
                newer |= {(path, n): each for n, each in self._today(path).items() if each.node.name == own}
        scores = {key: likeness(test, each) + (each.node.name == own) / 4 for key, each in newer.items()}
        best = max(scores, key=scores.__getitem__, default=None)
        return self._id(*best) if best and scores[best] >= _LEAST_LIKENESS else None

    @cached_property
    def _files(self) -> list[_TestFile]:
        return [
            _TestFile(self._moved(now.path), self._tests(was), self._tests(now))
            for was, now in self._changes
            if now and self._holds_tests(self._repository.root / now.path)
        ]

    def _moved(self, name: str) -> Path:
        if not os.path.lexists(self._repository.root / name):
            for source, target in self._renames:
                name = target if source == name else name
        return self._repository.root / name

    @cached_property
    def _renames(self) -> list[tuple[str, str]]:
        return self._repository.renames(self._commit, self._repository.commit("HEAD"))

    @cached_property
    def _todays_files(self) -> list[Path]:
        entries = self._repository.entries(self._repository.commit("HEAD"), ".")
        return [path for each in entries if self._holds_tests(path := self._repository.root / each.path)]

    @cached_property
    def _entries_before(self) -> dict[Path, TreeEntry]:
        return {
            self._repository.root / each.path: each for each in self._repository.entries(self._parent, ".")
        }

    def _entry_before(self, path: Path) -> TreeEntry | None:
        return self._entries_before.get(path)

    def _holds_tests(self, path: Path) -> bool:
        if path.suffix != ".py" or not path.is_relative_to(self._workspace) or path.name == "conftest.py":
            return False
        return is_test_file(path) or any(map(is_test_folder, path.relative_to(self._workspace).parts[:-1]))

    def _tests(self, entry: TreeEntry | None) -> dict[str, TestSource]:
        return tests_in(File(self._repository.blob(entry)).text) if entry else {}

    def _today(self, path: Path) -> dict[str, TestSource]:
        return tests_in(_text(path))

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._workspace)

    def _id(self, path: Path, name: str) -> str:
        return f"{self._name(path)}::{name}"


def _text(path: Path) -> str:
    file = read_today(path)
    return file.text if file else ""


def _was_only_renamed(file: _TestFile, name: str) -> bool:
    gone = (test for each, test in file.before.items() if each not in file.after)
    return name not in file.before and any(test.form == file.after[name].form for test in gone)
