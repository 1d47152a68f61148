"""Which files of a project belong to its tests, and so never go back with a baseline."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Self

from msgspec import Struct

from nyx_orch.backends.values import lazy_pattern

_TEST_FILE = lazy_pattern(r"(test_.*|.*_tests?|tests?)\.py")
_TEST_FOLDER = lazy_pattern(r"(.*[_-])?(unit)?(tests?|testing|testsuite)([_-].*)?")
# In any language: src/test, __tests__, a.test.js, a_test.go, a_spec.rb, test-a.c, ATest.java.
_ANY_TEST_FOLDER = lazy_pattern(r"(.*[_-])?(unit)?tests?(data|suite|[_-].*)?|.*[a-z.]Tests?")
_ANY_TEST_FILE = lazy_pattern(r"(tests?([_-].*)?|.*[_.-](tests?|spec)|.*[a-z]Tests?|Test[A-Z].*)\.\w+")
_NOT_THE_PROJECTS = ("node_modules", "vendor", "target", "build", "dist", "venv")


def is_any_test(path: PurePath) -> bool:
    """For a file's path from the workspace."""
    return bool(_ANY_TEST_FILE.fullmatch(path.name)) or any(map(_is_any_test_folder, path.parents))


def _is_any_test_folder(path: PurePath) -> bool:
    """Further down, a `spec` may well be a part of the product."""
    return str(path) == "spec" or bool(_ANY_TEST_FOLDER.fullmatch(path.name))


def is_test_file(path: PurePath) -> bool:
    return bool(_TEST_FILE.fullmatch(path.name))


def is_test_folder(name: str) -> bool:
    return bool(_TEST_FOLDER.fullmatch(name))


class Suite(Struct, frozen=True):
    workspace: Path
    # The named files, or the folders of tests that hold them.
    places: frozenset[Path]

    @classmethod
    def around(cls, workspace: Path, named: Iterable[Path]) -> Self:
        usual = (path for name in ("test", "tests") if (path := workspace / name).is_dir())
        return cls(workspace, frozenset({*usual, *(_place_of(path, workspace) for path in named)}))

    @classmethod
    def of_any_language(cls, workspace: Path) -> Self:
        places = set()
        for folder, folders, files in os.walk(workspace):
            own = [name for name in folders if not (name.startswith(".") or name in _NOT_THE_PROJECTS)]
            names = [name for name in own if _is_any_test_folder(Path(folder, name).relative_to(workspace))]
            names += filter(_ANY_TEST_FILE.fullmatch, files)
            places |= {Path(folder, name) for name in names}
            folders[:] = set(own) - set(names)
        return cls(workspace, frozenset(places))

    @property
    def needed(self) -> tuple[Path, ...]:
        """The files and folders that an earlier tree must be given, for the named tests to run there."""
        above = (
            each for place in self.places for each in place.parents if each.is_relative_to(self.workspace)
        )
        return tuple(sorted(self.places | {folder / "conftest.py" for folder in above}))

    def __contains__(self, path: Path) -> bool:
        is_by_name = path.is_relative_to(self.workspace) and (
            is_test_file(path) or path.name == "conftest.py"
        )
        return is_by_name or any(map(path.is_relative_to, self.places))


def _place_of(path: Path, workspace: Path) -> Path:
    """A test may lie beside the code that it tests. Its folder is then no part of the test."""
    folders = [
        each for each in reversed((path, *path.parents)) if workspace in each.parents and each.is_dir()
    ]
    if named := next((each for each in folders if is_test_folder(each.name)), None):
        return named
    others = (each for each in folders[-1].rglob("*.py") if not is_test_file(each)) if folders else ()
    if folders and all(each.name == "conftest.py" or not each.lstat().st_size for each in others):
        return folders[-1]
    return path
