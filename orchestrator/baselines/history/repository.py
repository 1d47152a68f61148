"""One git work tree, and what can be asked of its history."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.orchestrator.git import GitFailed, HistoryError, git, streamed
from nyx_orch.orchestrator.permissions import may_read_history
from nyx_orch.orchestrator.spec.problems import shortened, suggest

MayRead = Callable[[Path], bool]

_MOST_REMEMBERED = 32 << 20
FOLDER, PLAIN, EXECUTABLE, LINK, SUBMODULE = 0o040000, 0o100644, 0o100755, 0o120000, 0o160000


class MissingHistory(HistoryError):
    """This clone lacks what was asked for. The hint is the command that fetches it."""


class TreeEntry(Struct, frozen=True):
    mode: int
    object: str
    # From the top of the repository.
    path: str


class Commit(Struct, frozen=True):
    commit: str
    date: str
    author: str
    subject: str

    def __str__(self) -> str:
        return f"{self.commit[:7]} ({shortened(self.subject, 100)})"


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._commits: dict[str, str] = {}
        # What git has said of commits and their objects, which never change. Many specs ask the same.
        self._answers: dict[tuple[tuple[str, ...], bytes], str] = {}
        self._room = _MOST_REMEMBERED

    def check_permitted(self, may_read: MayRead) -> None:
        """A `.git` can lead anywhere, so the places that hold its objects must be permitted too."""
        for place in self._places(may_read):
            if not may_read_history(place, may_read):
                raise HistoryError(
                    f"the history is kept in {place}, which is outside what a spec may read",
                    f"to permit it, pass --allow-path {place}",
                    MissingGrant("--allow-path", str(place)),
                )

    def commit(self, revision: str) -> str:
        if revision not in self._commits:
            found = self._object(revision)
            if not (found and (commit := self._object(f"{found}^{{commit}}"))):
                message = f"there is no commit `{shortened(revision)}` in {self.root}"
                raise HistoryError(message, self._how_to_get(revision))
            # No flag or rule guards these files once `git stash --all` has taken them from the checkout.
            if self.commits("--no-walk", "--max-parents=0", "--grep=^untracked files on ", commit):
                message = f"`{shortened(revision)}` holds the untracked and ignored files of a stash"
                raise HistoryError(message, "they may be secrets; name a commit of the code")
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
        fields = self._ask("rev-list", *flags, given="\n".join([*commits, ""]).encode()).split("\0")
        return [Commit(*fields[start : start + 4]) for start in range(1, len(fields), 5)]

    def has_folder(self, commit: str, part: str) -> bool:
        """A link to a folder is none."""
        return part == "." or [each.mode for each in self._list(commit, "--", part)] == [FOLDER]

    def entries(self, commit: str, part: str) -> list[TreeEntry]:
        """Every file, link and submodule beneath this folder."""
        return self._list("-r", commit, "--", part)

    def ignored(self, part: str) -> list[str]:
        """What today's checkout holds beneath this folder and git ignores. A folder stands for all in it."""
        flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        listed = git(self.root, "ls-files", *flags, "--", part)
        return [path.rstrip("/") for path in listed.split("\0") if path]

    def checked_out(self, paths: Sequence[str]) -> set[str]:
        """Those of these paths that a checkout here would hold. A sparse one leaves some out."""
        if not (paths and self._is_sparse):
            return set(paths)
        try:
            asked = os.fsencode("".join(f"{path}\0" for path in paths))
            return set(git(self.root, "sparse-checkout", "check-rules", "-z", given=asked).split("\0"))
        except GitFailed:
            hint = f"upgrade git, or run: {self.command('sparse-checkout', 'disable')}"
            raise HistoryError("a baseline of a sparse checkout needs git 2.42", hint) from None

    def changes(self, old: str, new: str) -> list[tuple[TreeEntry | None, TreeEntry | None]]:
        """Each file that differs between two commits, as it was and as it became."""
        return self._differences([(old, new)])

    def renames(self, old: str, new: str) -> list[tuple[str, str]]:
        """In the order in which they were made. Step by step, since a file drifts from what it was."""
        line = self.line(old, new) if self.common_ancestor(old, new) == old else [old, new]
        found = self._differences(list(pairwise(line)), "--diff-filter=R")
        return [(was.path, now.path) for was, now in found if was and now]

    def blob(self, entry: TreeEntry) -> bytes:
        return os.fsencode(self._read("cat-file", "blob", entry.object))

    def read_ahead(self, entries: Sequence[TreeEntry]) -> None:
        """One call of git for all the `blob`s that will be asked for."""
        asked = {each.object: ("cat-file", "blob", each.object) for each in entries if each.mode != SUBMODULE}
        if new := [name for name, arguments in asked.items() if (arguments, b"") not in self._answers]:
            given = "".join(f"{name}\n" for name in new).encode()
            with suppress(GitFailed), streamed(self.root, "cat-file", "--batch", given=given) as blobs:
                while (header := blobs.readline().decode().split())[1:2] == ["blob"]:
                    if (size := int(header[2])) >= self._room:
                        raise GitFailed("the rest is read one by one")
                    self._remember(asked[header[0]], b"", os.fsdecode(blobs.read(size + 1)[:size]))

    def parents(self, commit: str) -> list[str]:
        """Raises `MissingHistory` if a shallow clone ends at it."""
        if commit in self._shallow_ends:
            raise MissingHistory(f"this clone ends at {commit[:12]}", self.how_to_deepen())
        return self.commits("--no-walk", "--parents", commit)[1:]

    def check_whole(self, old: str, new: str) -> None:
        """Raises `MissingHistory` unless every commit from `old` to `new` is here."""
        if self._shallow_ends and (
            self.common_ancestor(old, new) is None or self._shallow_ends & {*self.commits(new, f"^{old}")}
        ):
            raise MissingHistory(
                f"the history from {old[:12]} to {new[:12]} is cut off", self.how_to_deepen()
            )

    def common_ancestor(self, one: str, other: str) -> str | None:
        try:
            return self._ask("merge-base", one, other).strip()
        except GitFailed:
            return None

    def line(self, old: str, new: str) -> list[str]:
        """From `old` to `new`, each a parent of the next: the first parent, where that leads to `old`."""
        listed = self._ask("rev-list", "--parents", "--ancestry-path", new, f"^{old}", "--")
        parents = {commit: others for commit, *others in map(str.split, listed.splitlines())}
        line = [new]
        while line[-1] != old:
            line.append(next(each for each in parents[line[-1]] if each == old or each in parents))
        return line[::-1]

    def commits(self, *arguments: str) -> list[str]:
        return self._ask("rev-list", *arguments, "--").split()

    def uncommitted(self) -> list[str]:
        """The files that differ from the commit that is checked out, untracked ones too."""
        listed = self._status("--porcelain=v1", "-z", "--untracked-files=all", "--ignore-submodules=all")
        return [line[3:] for line in listed.split("\0") if line and not line.endswith("/")]

    @cached_property
    def head(self) -> tuple[str, bool] | None:
        """The commit that is checked out, and whether tracked files differ from it. None if unknown."""
        with suppress(HistoryError, OSError):
            status = self._status(
                *("--porcelain=v2", "--branch", "--no-ahead-behind"),
                *("--untracked-files=no", "--ignore-submodules=dirty"),
            )
            if found := re.search(r"^# branch\.oid ([0-9a-f]+)$", status, re.MULTILINE):
                return found[1], bool(re.search("^[^#]", status, re.MULTILINE))
        return None

    @cached_property
    def common_folder(self) -> Path:
        return self.root / ".git" if self._is_plain else self._path("--git-common-dir")

    @property
    def is_shallow(self) -> bool:
        return bool(self._shallow_ends)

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

    def how_to_refetch(self) -> str:
        fetch = self.command("fetch", "--refetch", "--no-filter", self.remote)
        return f"if it is a partial clone, fetch the rest with: {fetch}"

    @cached_property
    def _shallow_ends(self) -> set[str]:
        """The commits whose parents a shallow clone lacks."""
        with suppress(FileNotFoundError):
            return set((self.common_folder / "shallow").read_text(errors="replace").split())
        return set()

    @cached_property
    def _is_sparse(self) -> bool:
        return git(self.root, "config", "--type=bool", "--default=false", "core.sparseCheckout") == "true\n"

    def _status(self, *flags: str) -> str:
        names = git(self.root, "config", "--list", "--name-only", "-z").split("\0")
        # To compare a file, git would run it through its filter.
        filters = [name for name in names if name.startswith("filter.")]
        if any("=" in name for name in filters):
            raise HistoryError(
                f"a filter of {self.root} cannot be switched off", "take the `=` out of its name"
            )
        settings = (word for name in filters for word in ("-c", f"{name}="))
        return git(self.root, *settings, f"--work-tree={self.root}", "status", "--no-renames", *flags)

    def _ask(self, *arguments: str, given: bytes = b"") -> str:
        if (answer := self._answers.get((arguments, given))) is None:
            self._remember(arguments, given, answer := git(self.root, *arguments, given=given))
        return answer

    def _remember(self, arguments: tuple[str, ...], given: bytes, answer: str) -> None:
        if len(answer) < self._room:
            self._room -= len(answer)
            self._answers[arguments, given] = answer

    def _read(self, *arguments: str, given: bytes = b"") -> str:
        """For commands that fail only if objects are missing."""
        try:
            return self._ask(*arguments, given=given)
        except GitFailed as failure:
            raise MissingHistory(failure.message, self.how_to_refetch()) from None

    def _differences(
        self, pairs: list[tuple[str, str]], *flags: str
    ) -> list[tuple[TreeEntry | None, TreeEntry | None]]:
        asked = "".join(f"{new} {old}\n" for old, new in pairs).encode()
        flags = ("--stdin", "--no-commit-id", "--raw", "--no-abbrev", "-r", "-M", "-z", *flags)
        fields = iter(self._read("diff-tree", *flags, given=asked).split("\0")[:-1])
        found = []
        for about in fields:
            old_mode, new_mode, old_object, new_object, status = about.removeprefix(":").split()
            old_path = next(fields)
            new_path = next(fields) if status.startswith("R") else old_path
            was, now = (
                TreeEntry(int(old_mode, 8), old_object, old_path),
                TreeEntry(int(new_mode, 8), new_object, new_path),
            )
            found.append((was if was.mode else None, now if now.mode else None))
        return found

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

    def _list(self, *arguments: str) -> list[TreeEntry]:
        entries = []
        for line in filter(None, self._read("ls-tree", "-z", "--full-tree", *arguments).split("\0")):
            about, _, path = line.partition("\t")
            mode, _, name = about.split()
            entries.append(TreeEntry(int(mode, 8), name, path))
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
