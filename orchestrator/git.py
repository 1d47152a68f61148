"""Run git so that it only reads: no hook, monitor or fetch starts, whatever a repository's settings say."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nyx_orch.backends.contract import MIB
from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.log import log

# Some three million paths. A few small tree objects can describe many more.
_MOST_OUTPUT = 256 * MIB
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    # Else a folder of ordinary files could pass for a repository, with settings of its own.
    "safe.bareRepository=explicit",
)
# The operator's own settings, `safe.directory` for one. Other GIT_* variables may name another repository.
_KEPT = ("GIT_CONFIG_", "GIT_EXEC_PATH")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    # Versions that know no GIT_NO_LAZY_FETCH are left with no way to fetch.
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "LC_ALL": "C",
}


class HistoryError(Exception):
    """A revision cannot be had."""

    def __init__(self, message: str, hint: str = "", grant: MissingGrant | None = None) -> None:
        super().__init__(f"{message}; {hint}" if hint else message)
        self.message = message
        self.hint = hint
        self.grant = grant


class GitFailed(HistoryError):
    pass


def git(root: Path, *arguments: str, given: bytes = b"") -> str:
    """Its whole output, from which `os.fsencode` gets the bytes back."""
    with streamed(root, *arguments, given=given) as output:
        if len(data := output.read(_MOST_OUTPUT + 1)) > _MOST_OUTPUT:
            raise HistoryError(f"git lists more than {_MOST_OUTPUT >> 20} MiB of names in {root}")
    return os.fsdecode(data)


@contextmanager
def streamed(root: Path, *arguments: str, given: bytes = b"") -> Iterator[IO[bytes]]:
    """Its output, to be read to the end."""
    log.debug("git %s, in %s", " ".join(arguments), root)
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    # Files, not pipes, so that neither side ever waits for the other.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(given)
        stdin.seek(0)
        with subprocess.Popen(
            [_program(), *settings, *arguments],
            cwd=root,
            env=_environment(root),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
        ) as process:
            assert process.stdout
            try:
                yield process.stdout
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            stderr.seek(0)
            said = " ".join(stderr.read(1000).decode(errors="replace").split())
            raise GitFailed(f"git failed in {root}: {said or f'exit {process.returncode}'}")


def _program() -> str:
    # A relative entry of PATH would let the repository supply its own git.
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if os.path.isfile(program := f"{folder}/git") and os.access(program, os.X_OK):
            return program
    raise HistoryError("an earlier revision needs git, which is not on PATH", "install git")


def _environment(root: Path) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_KEPT)
    }
    return kept | _VARIABLES | {"GIT_CEILING_DIRECTORIES": str(root.parent)}
