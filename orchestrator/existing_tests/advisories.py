"""The commits whose message or changelog entry names a CVE or GHSA id."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from nyx_orch.orchestrator.baselines.history.repository import Repository
from nyx_orch.orchestrator.git import git

# Changelogs in Sphinx write :cve:`2024-1234` and :ghsa:`xxxx-xxxx-xxxx`.
_ID = re.compile(
    r"\b(CVE)(?:-|:`(?:CVE-)?)(\d{4}-\d{4,})|\b(GHSA)(?:-|:`(?:GHSA-)?)((?:\w{4}-){2}\w{4})\b",
    re.IGNORECASE | re.ASCII,
)
_SOUGHT = "(cve|ghsa)(-|:`)"
_CHANGELOG = re.compile(
    r"(change(s|log)|history|news(fragments)?|releases?([-_]?notes)?|whats[-_]?new)(\.\w+)?", re.IGNORECASE
)
_NO_OTHER_PROGRAM = ("--no-ext-diff", "--no-textconv", "--no-show-signature", "--no-color")


def ids_in(text: str) -> list[str]:
    found = (f"CVE-{each[2]}" if each[1] else f"GHSA-{each[4].lower()}" for each in _ID.finditer(text))
    return list(dict.fromkeys(found))


def advisories_of(repository: Repository, commit: str) -> list[str]:
    message = git(repository.root, "rev-list", "--no-walk", "--format=%B", commit, "--")
    parent = next(iter(repository.parents(commit)), commit)
    paths = [now.path for _, now in repository.changes(parent, commit) if now and _changelog_of(now.path)]
    flags = ("-p", "-U0", "-M", *_NO_OTHER_PROGRAM)
    diff = git(repository.root, "diff-tree", *flags, parent, commit, "--", *paths) if paths else ""
    return list(dict.fromkeys([*ids_in(message), *_added(diff)]))


def fixes_in_log(repository: Repository, since: str | None) -> dict[str, list[str]]:
    """Their ids by commit, the newest first. Raises `HistoryError`, also where history is cut off."""
    head = repository.commit("HEAD")
    span = (head, f"^{repository.commit(since)}") if since else (head,)
    order = repository.commits(*span)
    if repository.is_shallow:
        # This raises at the commit where the clone ends.
        for commit in order[::-1]:
            repository.parents(commit)
    found = dict(_by_message(repository, span))
    for commit, ids in _by_changelog(repository, span):
        found[commit] = list(dict.fromkeys([*found.get(commit, ()), *ids]))
    # A merge is undone whole, so it stands for the commits that it brought in for the same advisory.
    for merge in (each for each in order if each in found and repository.parents(each)[1:]):
        for commit in repository.commits(merge, f"^{repository.parents(merge)[0]}")[1:]:
            if commit in found and set(found[commit]) <= set(found[merge]):
                del found[commit]
    return {commit: found[commit] for commit in order if commit in found}


def _by_message(repository: Repository, span: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    flags = ("-i", "-E", f"--grep={_SOUGHT}", "--encoding=UTF-8", "--format=%x00%H%x00%B%x00")
    fields = git(repository.root, "rev-list", *flags, *span, "--").split("\0")
    pairs = zip(fields[1::3], fields[2::3], strict=True)
    return ((commit, ids) for commit, message in pairs if (ids := ids_in(message)))


def _by_changelog(repository: Repository, span: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    paths = {place for each in repository.entries(span[0], ".") if (place := _changelog_of(each.path))}
    if paths:
        flags = ("-i", f"-G{_SOUGHT}", "-p", "-U0", "--no-merges", "--full-history", "--no-follow", "-M")
        log = git(repository.root, "log", *flags, *_NO_OTHER_PROGRAM, "--format=%x00%H", *span, "--", *paths)
        for commit, _, diff in (entry.partition("\n") for entry in log.split("\0")[1:]):
            if ids := _added(diff):
                yield commit, ids


def _changelog_of(path: str) -> str | None:
    """The changelog, or the folder of its entries, that this file is or lies in."""
    whole = PurePosixPath(path)
    if whole.suffix == ".py":
        return None
    return next(
        (str(each) for each in (*whole.parents[::-1], whole) if _CHANGELOG.fullmatch(each.name)), None
    )


def _added(diff: str) -> list[str]:
    """Not those that were only moved or reworded."""
    added, removed = (
        ids_in("\n".join(re.findall(f"^{sign}.*", diff, re.MULTILINE))) for sign in (r"\+", "-")
    )
    return [each for each in added if each not in removed]
