"""One git work tree, and what can be asked of its history."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nyx_orch.orchestrator.git import GitFailed, HistoryError, git
from nyx_orch.orchestrator.spec.permissions import may_read_history
from nyx_orch.orchestrator.spec.problems import shortened, suggest

MayRead = Callable[[Path], bool]

FOLDER, LINK, SUBMODULE = 0o040000, 0o120000, 0o160000


@dataclass(frozen=True)
class Entry:
    mode: int
    object: str
    # From the top of the repository.
    path: str


@dataclass(frozen=True)
class Commit:
    commit: str
    date: str
    author: str
    subject: str


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._commits: dict[str, str] = {}
        self._folders: dict[tuple[str, str], bool] = {}

    def check_permitted(self, may_read: MayRead) -> None:
        """A `.git` can lead anywhere, so the places that hold its objects must be permitted too."""
        for place in self._places(may_read):
            if not may_read_history(place, may_read):
                raise HistoryError(
                    f"the history is kept in {place}, which is outside what a spec may read",
                    f"to permit it, pass --allow-path {place}",
                )

    def commit(self, revision: str) -> str:
        if revision not in self._commits:
            found = self._object(revision)
            if not (found and (commit := self._object(f"{found}^{{commit}}"))):
                message = f"there is no commit `{shortened(revision)}` in {self.root}"
                raise HistoryError(message, self._how_to_get(revision))
            self._commits[revision] = commit
        return self._commits[revision]

    def describe(self, commits: Sequence[str]) -> list[Commit]:
        if not commits:
            return []
        flags = (
            "--no-walk=unsorted",
            "--stdin",
            "--encoding=UTF-8",
            "--format=%x00%H%x00%aI%x00%an%x00%s%x00",
        )
        fields = git(self.root, "rev-list", *flags, given="\n".join([*commits, ""]).encode()).split("\0")
        return [Commit(*fields[start : start + 4]) for start in range(1, len(fields), 5)]

    def has_folder(self, commit: str, part: str) -> bool:
        """A link to a folder is none."""
        if part != "." and (commit, part) not in self._folders:
            self._folders[commit, part] = [each.mode for each in self._list(commit, "--", part)] == [FOLDER]
        return part == "." or self._folders[commit, part]

    def entries(self, commit: str, part: str) -> list[Entry]:
        """Every file, link and submodule beneath this folder."""
        return self._list("-r", commit, "--", part)

    def ignored(self, part: str) -> list[str]:
        """What today's checkout holds beneath this folder and git ignores. A folder stands for all in it."""
        flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        listed = git(self.root, "ls-files", *flags, "--", part)
        return [path.rstrip("/") for path in listed.split("\0") if path]

    @cached_property
    def head(self) -> tuple[str, bool] | None:
        """The commit that is checked out, and whether tracked files differ from it. None if unknown."""
        with suppress(HistoryError, OSError):
            names = git(self.root, "config", "--list", "--name-only", "-z").split("\0")
            # To compare a file, git would run it through its filter.
            filters = [name for name in names if name.startswith("filter.")]
            if not any("=" in name for name in filters):
                status = git(
                    self.root,
                    *(word for name in filters for word in ("-c", f"{name}=")),
                    f"--work-tree={self.root}",
                    *("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames"),
                    *("--untracked-files=no", "--ignore-submodules=dirty"),
                )
                if found := re.search(r"^# branch\.oid ([0-9a-f]+)$", status, re.MULTILINE):
                    return found[1], bool(re.search("^[^#]", status, re.MULTILINE))
        return None

    @cached_property
    def common_folder(self) -> Path:
        return self.root / ".git" if self._is_plain else self._path("--git-common-dir")

    @cached_property
    def is_shallow(self) -> bool:
        return git(self.root, "rev-parse", "--is-shallow-repository").strip() == "true"

    @cached_property
    def remote(self) -> str:
        remotes = git(self.root, "remote").split()
        return remotes[0] if remotes and "origin" not in remotes else "origin"

    def command(self, *arguments: str) -> str:
        """For the user to run."""
        return shlex.join(["git", "-C", str(self.root), *arguments])

    def how_to_deepen(self) -> str:
        # A shallow clone usually follows one branch only.
        branches = f"+refs/heads/*:refs/remotes/{self.remote}/*"
        fetch = self.command("fetch", "--unshallow", "--tags", self.remote, branches)
        return f"this is a shallow clone; fetch the rest with: {fetch}"

    def _object(self, name: str) -> str | None:
        """The name goes in on stdin, where it cannot be taken for a flag."""
        if not name.isprintable():
            return None
        try:
            answer = git(self.root, "cat-file", "--batch-check=%(objectname)", given=f"{name}\n".encode())
        except GitFailed:
            return None
        return answer.strip() if re.fullmatch(r"[0-9a-f]+\n", answer) else None

    def _how_to_get(self, revision: str) -> str:
        if self._object(f"{self.remote}/{revision}"):
            return f"did you mean `{self.remote}/{revision}`?"
        if self.is_shallow:
            return self.how_to_deepen()
        names = git(self.root, "for-each-ref", "--count=5000", "--format=%(refname:short)").split()
        return suggest(revision, names, "name a commit, tag or branch; if it is new, fetch it first")

    def _list(self, *arguments: str) -> list[Entry]:
        entries = []
        for line in filter(None, git(self.root, "ls-tree", "-z", "--full-tree", *arguments).split("\0")):
            about, _, path = line.partition("\t")
            mode, _, name = about.split()
            entries.append(Entry(int(mode, 8), name, path))
        return entries

    def _places(self, may_read: MayRead) -> Iterator[Path]:
        yield self.root
        # A linked work tree or a submodule: its folder lies where no spec writes, and names this one.
        if may_read_history(self._own_folder, may_read) or not self._is_claimed:
            yield from (self._own_folder, *self._stores)

    @cached_property
    def _own_folder(self) -> Path:
        return self.root / ".git" if self._is_plain else self._path("--git-dir")

    @cached_property
    def _is_plain(self) -> bool:
        """As most are. Then git need not be asked where things lie."""
        own = self.root / ".git"
        return os.path.isdir(own) and not os.path.islink(own) and not os.path.lexists(own / "commondir")

    @cached_property
    def _stores(self) -> list[Path]:
        objects = self.common_folder / "objects"
        stores = [self.common_folder, objects, objects / "pack"]
        if os.path.exists(objects / "info" / "alternates"):
            counted = git(self.root, "-c", "core.quotePath=false", "count-objects", "-v")
            stores += (Path("/", path) for path in re.findall("^alternate: (.*)$", counted, re.MULTILINE))
        return [Path(os.path.realpath(store)) for store in stores]

    @cached_property
    def _is_claimed(self) -> bool:
        folder = self._own_folder
        with suppress(OSError):
            named = os.fsdecode((folder / "gitdir").read_bytes()).rstrip("\n")
            return os.path.realpath(folder / os.path.dirname(named)) == str(self.root)
        named = git(self.root, "config", "--local", "--default=", "core.worktree").rstrip("\n")
        return bool(named) and os.path.realpath(folder / named) == str(self.root)

    def _path(self, flag: str) -> Path:
        return Path(os.path.realpath(self.root / git(self.root, "rev-parse", flag).removesuffix("\n")))
