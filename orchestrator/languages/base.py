"""What a language is, and what it is given to make a command of."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from nyx_orch.backends.contract import Layout
from nyx_orch.orchestrator.spec.model import to_bytes

DRIVERS = Path(__file__).parent / "drivers"

Span = tuple[Literal["string", "comment"], int, int]


class Script(Struct, frozen=True, kw_only=True):
    """The code of a harness or a `run` step. `@PAYLOAD` is already a reference to the payload."""

    preload: str = ""
    setup: str = ""
    invoke: str
    teardown: str = ""
    file: Path | None = None
    has_slot: bool = False
    # It names the variable that leads to the payload's file.
    reads_path: bool = False
    classpath: tuple[str, ...] = ()


class ScriptRun(Struct, frozen=True, kw_only=True):
    """One run of a script."""

    program: str
    layout: Layout
    payload_type: Literal["text", "bytes"]
    # The working folder and the script's own file, both relative to the view.
    cwd: str
    file: str | None = None
    # Those that the spec's conditions ask about.
    exceptions: tuple[str, ...]
    # What `Language.compilation` made.
    compiled: bytes = b""

    def in_scratch(self, **parts: str) -> dict[str, bytes]:
        """A file `NAME.code` for each part that is not empty."""
        return {f"{self.layout.scratch}/{name}.code": to_bytes(code) for name, code in parts.items() if code}


class Command(Struct, frozen=True):
    argv: tuple[str, ...]
    # By inner path.
    files: dict[str, bytes] = {}
    # Inner paths of the files in which it tells what happened.
    reports_in: tuple[str, ...] = ()
    stdin: bytes = b""


@dataclass(frozen=True)
class Language(ABC):
    """A value of `lang`. Its driver runs the code, and writes the lines that `notes.py` reads."""

    name: str
    interpreter: str
    # What `exec` takes to mean the harness's own interpreter.
    aliases: tuple[str, ...] = ()

    # What `@PAYLOAD` becomes. The driver sets this name to the payload, which is never pasted into source.
    reference = "_nyx_pay"
    # How to join the payload to a text, for the hint about a slot inside a string.
    joined = '"dir/" + @PAYLOAD'
    # A shell starts other programs: it raises no exceptions, and its variables cannot hold a NUL.
    is_shell = False
    takes_requirements = False
    # Its driver notes `stopped` after any orderly end, so none means such as `os._exit`.
    notes_every_end = False
    # Its interpreter needs the settings and packages that `tools` grants.
    is_tool = False
    # The endings of the files that its compiler reads, if it has one.
    compiled_from: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    @abstractmethod
    def spans(code: str) -> Iterator[Span]:
        """Where the strings and comments are."""

    @abstractmethod
    def command(self, script: Script, run: ScriptRun) -> Command: ...

    def compilation(self, script: Script, run: ScriptRun) -> Command:
        """For one with `compiled_from`: it makes the one file of its `reports_in`."""
        raise NotImplementedError

    def variables(self, layout: Layout, tree: Path, given: Mapping[str, str]) -> dict[str, str]:
        """For every sandbox, since any command may start this interpreter. `given` are the spec's own."""
        return {}

    def files(self, layout: Layout) -> dict[str, bytes]:
        """For every sandbox, by inner path."""
        return {}


def spans_by(token: str, code: str) -> Iterator[Span]:
    """Each match is a string, unless its group `comment` took part."""
    return (("comment" if each["comment"] else "string", *each.span()) for each in re.finditer(token, code))


@cache
def driver(name: str) -> bytes:
    return (DRIVERS / name).read_bytes()
