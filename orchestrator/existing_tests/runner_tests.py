"""Which of a runner's tests a commit added or changed, in any language: by their names in its test files."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from nyx_orch.orchestrator.baselines.edits import File
from nyx_orch.orchestrator.baselines.history.repository import Repository, TreeEntry
from nyx_orch.orchestrator.conditions.named_tests import is_named
from nyx_orch.orchestrator.existing_tests.commit_tests import MOST_CONTROLS
from nyx_orch.orchestrator.spec.suite import is_any_test

_MOST_OTHER_FILES = 20


class TestText(Struct, frozen=True):
    """A file of tests, around a commit."""

    stem: str
    before: str
    after: str


def texts_of(repository: Repository, commit: str, workspace: Path) -> tuple[TestText, ...]:
    """The files of tests that it changed, then some that lie beside them. Raises `HistoryError`."""

    def holds_tests(entry: TreeEntry) -> bool:
        path = repository.root / entry.path
        return path.is_relative_to(workspace) and is_any_test(path.relative_to(workspace))

    def text(entry: TreeEntry | None) -> str:
        return File(repository.blob(entry)).text if entry else ""

    parent = next(iter(repository.parents(commit)), commit)
    changed = {
        now.path: (was, now) for was, now in repository.changes(parent, commit) if now and holds_tests(now)
    }
    folders = {Path(path).parent for path in changed}
    others = [
        each for each in repository.entries(parent, ".") if holds_tests(each) and each.path not in changed
    ]
    others.sort(key=lambda each: Path(each.path).parent not in folders)
    pairs = [*changed.values(), *((each, each) for each in others[:_MOST_OTHER_FILES])]
    return tuple(TestText(Path(now.path).name.partition(".")[0], text(was), text(now)) for was, now in pairs)


def choose(
    texts: Sequence[TestText], ran: Sequence[str], passed: Collection[str], named: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The commit's tests among those that `ran`, unless some are `named`; and older ones, as controls."""
    found = [each for text in texts for each in _tests_in(text, ran)]
    # If it changed only a table or a helper, any test of that file may be the one.
    tests = (
        named or [test for test, is_changed, _ in found if is_changed] or [t for t, _, near in found if near]
    )
    older = (test for test, is_changed, _ in found if not is_changed and test in passed)
    controls = (test for test in older if not any(is_named(test, t) or is_named(t, test) for t in tests))
    return tuple(dict.fromkeys(tests)), tuple(dict.fromkeys(controls))[:MOST_CONTROLS]


def _tests_in(text: TestText, ran: Sequence[str]) -> Iterator[tuple[str, bool, bool]]:
    """Of each: its id less its row, whether the commit changed it, and whether it changed its file."""
    # Classes may have tests of the same name.
    own = [
        test
        for test in ran
        if re.search(rf"\b{re.escape(text.stem)}(\$\w+)*::", test) and text.stem[:1].isupper()
    ]
    for test in dict.fromkeys(re.sub(r"(::\w+)[\[/].*", r"\1", each) for each in own or ran):
        if after := _bodies(test, text.after):
            yield test, not after <= _bodies(test, text.before), text.before != text.after


def _bodies(test: str, source: str) -> set[str]:
    """From each line that defines this function or has this title, for as long as lines are indented."""
    owner, _, name = test.rpartition("::")
    if name not in source:
        return set()
    quoted = re.escape(name)
    start = rf"""(?:\b(?:void|def|fn|func|fun|function) +{quoted}\b|\w\W{{1,3}}(?<=['"`]){quoted}['"`])"""
    bodies = list(re.finditer(rf"(?m)^([ \t]*+).*{start}.*(?:\n(?:\1[ \t{{].*|\s*?$))*", source))
    # Groups may have tests of the same title.
    own = [each for each in bodies if _lies_in(owner, source[: each.start()], len(each[1]))]
    return {"".join(each[0].split()) for each in own or bodies}


def _lies_in(owner: str, above: str, indent: int) -> bool:
    """Whether `owner` ends in the title of the nearest group above that is indented less."""
    groups = re.findall(r"""(?m)^([ \t]*)[\w.]*(?:describe|context|suite)[ (](['"`])(.+?)\2""", above)
    titles = [title for spaces, _, title in groups if len(spaces) < indent]
    return bool(titles) and owner.endswith(titles[-1])
