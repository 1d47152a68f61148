"""A build gets a copy of each context, which holds only what the spec may read."""

import hashlib
import os
import posixpath
import stat
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path

from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.view import copying

IGNORE_FILE = ".dockerignore"
_RECORDS = ".nyx-orch"

# Whether it is an exception, and the parts of its pattern.
_Rule = tuple[bool, list[str]]


class Context:
    """Its methods raise `OSError` or `WorkspaceError`."""

    def __init__(self, root: Path, withheld: Collection[Path], own_ignore_file: Path | None = None) -> None:
        """`own_ignore_file` is the one beside the Dockerfile. If it exists, it replaces the context's."""
        self._root = root
        self._withheld = {str(path.relative_to(root)) for path in withheld}
        files = (file for file in (own_ignore_file, root / IGNORE_FILE) if file and os.path.isfile(file))
        self._ignore_text = next((file.read_bytes() for file in files), b"")
        self._rules = list(_rules(self._ignore_text))

    @property
    def missed(self) -> list[Path]:
        """What is withheld, and would otherwise have been in the context."""
        return [self._root / path for path in sorted(self._withheld) if not self._is_ignored(path)]

    def digest(self) -> str:
        """Of names, modes and content: the same for a copy of the tree in another place."""
        digest = hashlib.sha256(self._ignore_text)
        for path, info in self._entries:
            file, content = f"{self._root}/{path}", ""
            if stat.S_ISLNK(info.st_mode):
                content = os.readlink(file)
            elif stat.S_ISREG(info.st_mode):
                content = _content_digest(file, (info.st_ino, info.st_size, info.st_ctime_ns))
            digest.update(ascii((path, info.st_mode, content)).encode())
        return digest.hexdigest()

    def copy_to(self, target: Path) -> None:
        """The builder applies the ignore rules, which it finds in the copy's `.dockerignore`."""
        copying.copy_entries(self._root, target, self._entries)
        file = target / IGNORE_FILE
        if self._ignore_text and not os.path.isdir(file):
            rules = self._ignore_text if os.path.lexists(file) else self._ignore_text + b"\n.dockerignore\n"
            file.unlink(missing_ok=True)
            file.write_bytes(rules)
        # A view opens up modes that an image must have as they were. Innermost first.
        for path, info in reversed(self._entries):
            if not stat.S_ISLNK(info.st_mode) and info.st_mode & 0o7777 != copying.copied_mode(info.st_mode):
                (target / path).chmod(info.st_mode & 0o7777)

    @cached_property
    def _entries(self) -> list[tuple[str, os.stat_result]]:
        found, pending, ours = [], [""], temporary_folder().stat()
        while pending:
            prefix = pending.pop()
            for name in sorted(os.listdir(self._root / prefix)):
                path = prefix + name
                if name == _RECORDS or path in self._withheld or self._is_ignored(path):
                    continue
                info = os.lstat(self._root / path)
                if stat.S_ISDIR(info.st_mode) and not os.path.samestat(info, ours):
                    pending.append(f"{path}/")
                elif not (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)):
                    continue
                found.append((path, info))
        return found

    def _is_ignored(self, path: str) -> bool:
        """Whether it is certain that the builder would take nothing at or beneath the path.

        This only saves copying the likes of `node_modules`, so in doubt the answer is no.
        """
        parts, ignored = path.split("/"), False
        for is_exception, pattern in self._rules:
            if is_exception:
                ignored = ignored and not _may_cover(pattern, parts)
            else:
                ignored = ignored or _covers(pattern, parts)
        return ignored


@lru_cache(maxsize=1 << 17)
def _content_digest(file: str, _stamp: object) -> str:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _rules(text: bytes) -> Iterator[_Rule]:
    for line in text.decode("utf-8-sig", "surrogateescape").split("\n"):
        if (rule := line.strip()) and not line.startswith("#"):
            pattern = posixpath.normpath(rule.removeprefix("!").strip()).lstrip("/")
            yield rule.startswith("!"), pattern.split("/")


def _is_plain(part: str) -> bool:
    """Whether `fnmatch` reads this part of a pattern as the builder does."""
    return not any(sign in part for sign in ("**", "[", "]", "\\", "^"))


def _covers(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the pattern surely matches the path or a folder above it."""
    starts = range(len(parts)) if pattern[0] == "**" else (0,)
    pattern = pattern[1:] if pattern[0] == "**" else pattern
    return all(map(_is_plain, pattern)) and any(
        len(parts) - start >= len(pattern) and all(map(fnmatchcase, parts[start:], pattern))
        for start in starts
    )


def _may_cover(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the pattern may match the path, a folder above it, or something beneath it."""
    for wanted, part in zip(pattern, parts, strict=False):
        if not _is_plain(wanted):
            return True
        if not fnmatchcase(part, wanted):
            return False
    return True
