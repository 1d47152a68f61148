"""From what the user asked `prove` for to a draft spec for each commit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.history.repository import Repository
from nyx_orch.orchestrator.existing_tests.advisories import advisories_of, fixes_in_log
from nyx_orch.orchestrator.existing_tests.commit_tests import CommitTests
from nyx_orch.orchestrator.existing_tests.draft import Draft, Runner
from nyx_orch.orchestrator.existing_tests.runner_tests import texts_of
from nyx_orch.orchestrator.results import Fix

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini")


@dataclass(frozen=True, kw_only=True)
class ProveOptions:
    revisions: Sequence[str]
    from_log: bool = False
    since: str | None = None
    # In place of those that the commit came with. Their paths start from the current folder.
    tests: Sequence[str] = ()
    # Where proofs are saved, with links resolved.
    folder: Path | None = None
    timeout: str
    runner: Runner | None = None
    build: str | None = None
    tools: Sequence[str] = ()
    # What counts beside a failed assertion.
    raised: Sequence[str] = ()
    slower_than: str | None = None


def drafts_for(options: ProveOptions, repository: Repository, current_folder: Path) -> list[Draft]:
    """Raises `HistoryError`."""
    # A runner's command is meant for the folder in which it was typed.
    workspace = current_folder if options.runner else _project_at(current_folder, repository.root)
    fixes = {
        commit: advisories_of(repository, commit) for commit in map(repository.commit, options.revisions)
    }
    fixes |= fixes_in_log(repository, options.since) if options.from_log else {}
    named = [
        os.path.relpath(current_folder / path, workspace) + colons + rest
        for path, colons, rest in (each.partition("::") for each in options.tests)
    ]
    drafts, oracle = [], {"raised": list(options.raised), "slower_than": options.slower_than}
    for commit in repository.describe(list(fixes)):
        draft = Draft(
            fix=Fix(repo=".", commit=commit.commit, subject=commit.subject),
            advisories=tuple(fixes[commit.commit]),
            workspace=workspace,
            folder=options.folder or workspace,
            tests=tuple(options.tests),
            controls=(),
            timeout=options.timeout,
            build=options.build,
            tools=tuple(options.tools),
            oracle={key: value for key, value in oracle.items() if value},
            runner=options.runner,
        )
        if options.runner:
            drafts.append(replace(draft, texts=texts_of(repository, commit.commit, workspace)))
        else:
            drafts.append(_for_pytest(draft, CommitTests(repository, commit.commit, workspace), named))
    return drafts


def _for_pytest(draft: Draft, found: CommitTests, named: Sequence[str]) -> Draft:
    tests = tuple(dict.fromkeys(named or filter(None, found.changed.values())))
    gone = () if named else (f"{then} is gone" for then, now in found.changed.items() if not now)
    return replace(
        draft,
        tests=tests,
        controls=tuple(found.controls(tests)) if tests else (),
        left_out=tuple(gone),
        location=next(iter(found.code_files), None),
    )


def _project_at(folder: Path, root: Path) -> Path:
    """A repository may hold several projects."""
    inside = (each for each in (folder, *folder.parents) if root in each.parents)
    return next((each for each in inside if any((each / name).exists() for name in _PROJECT_FILES)), root)
