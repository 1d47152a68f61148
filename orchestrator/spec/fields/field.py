"""One value of a spec, with its place: the tool that every reader in this package works with."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar

from msgspec import Struct

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import Keyed, replace
from nyx_orch.orchestrator.permissions import PathUse, Permissions, read_refusal
from nyx_orch.orchestrator.private_files import is_private
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.fields.reading import Reading, Scope
from nyx_orch.orchestrator.spec.parse.document import Document, KeyPath
from nyx_orch.orchestrator.spec.problems import LimitExceeded, Problem, SpecError, shortened, suggest
from nyx_orch.orchestrator.spec.templates.bounded import OverLimit
from nyx_orch.orchestrator.spec.templates.deferred import Deferred, Large
from nyx_orch.orchestrator.spec.templates.rendering import (
    PASS_NAMES,
    Lookup,
    Names,
    TemplateError,
    as_text,
    is_template,
    lookups_in,
    render,
    values_read,
)
from nyx_orch.orchestrator.spec.templates.unknown import UNKNOWN_YET, is_made_up
from nyx_orch.orchestrator.spec.units import parse_duration, parse_size, show_duration, show_size

T = TypeVar("T")
D = TypeVar("D")


class Field(Struct):
    reading: Reading
    path: KeyPath
    value: Any
    scope: Scope

    @classmethod
    def root(cls, reading: Reading) -> "Field":
        return cls(reading, (), reading.document.data, Scope(reading.names))

    def __contains__(self, key: str) -> bool:
        return key in self.value

    def __getitem__(self, key: str | int) -> "Field":
        path = (*self.path, key)
        if path in self.reading.faults.unreadable or (isinstance(key, str) and key not in self.value):
            raise SpecError
        return Field(self.reading, path, self.value[key], self.scope)

    def get(self, key: str, read: Callable[["Field"], T], default: D) -> T | D:
        """What `read` makes of this key. A failure is noted and gives the default, so reading goes on."""
        if key not in self.value:
            return default
        return self.attempt(lambda: read(self[key]), default)

    def attempt(self, read: Callable[[], T], default: D) -> T | D:
        try:
            return read()
        except SpecError as error:
            if isinstance(error, LimitExceeded) or not self.scope.is_trial:
                raise
            if error.problem:
                self.reading.problems.append(error.problem)
            return default

    def items(self) -> Iterator[tuple[str, "Field"]]:
        return ((key, self[key]) for key in self.value)

    def each(self, read: Callable[["Field"], T]) -> tuple[T, ...]:
        """Of a list, or of a single value as a list of one."""
        if not isinstance(self.value, list):
            return (read(self),)
        return tuple(self._all(range(len(self.value)), read))

    def mapped(self, read: Callable[["Field"], T]) -> dict[str, T]:
        return dict(zip(self.value, self._all(list(self.value), read), strict=True))

    def rendered_keys(self) -> list[str]:
        return [Field(self.reading, (*self.path, key), key, self.scope).text() for key in self.value]

    def _all(self, keys: "range | list[str]", read: Callable[["Field"], T]) -> list[T]:
        """Every entry is tried, so that all their errors are found in one go."""
        found: list[T] = []
        for key in keys:
            self.attempt(lambda: found.append(read(self[key])), None)  # noqa: B023
        if len(found) < len(keys):
            raise SpecError
        return found

    def one_of(self, *keys: str, required: bool = True) -> str | None:
        present = [key for key in self.value if key in keys]
        if len(present) > 1:
            raise self[present[1]].error(f"`{present[0]}` and `{present[1]}` exclude each other", "keep one")
        if required and not present:
            if self.path in self.reading.faults.suspect:
                raise SpecError
            raise self.error("this says nothing to do", f"add one of: {', '.join(keys)}")
        return present[0] if present else None

    def deferred(self, read: Callable[["Field"], T], names: Names, *, pinned: bool = False) -> Deferred[T]:
        """Read it now with the made-up `names` of a pass, and later with the real ones.

        The case keeps `read`, so that must be a module's function, or a `partial` of one with plain data.
        """
        reading = self.reading
        names = reading.with_aliases(names)
        trial, before = Scope({**reading.names, **names}), reading.tally.size
        kept: T | Large[T] = (sample := read(replace(self, scope=trial)))
        uses = PASS_NAMES.intersection(lookup[0] for lookup in trial.lookups)
        reading.used.update(uses)
        if (size := reading.tally.size - before) > limits.KEPT_PART_BYTES:
            # The payload may be large too.
            made_up = values_read(trial.lookups, {**names, "payload": UNKNOWN_YET})
            kept = Large(Template.of(self, read, trial.lookups), made_up, [sample])
            reading.tally.large.append((kept, size))
        deferred = Deferred(kept, uses, Template.of(self, read, trial.lookups) if uses else None)
        if pinned:
            self.pin(deferred)
        return deferred

    def pin(self, part: object) -> None:
        """Note this as a part of the test, which `baseline.vars` may not alter."""
        self.reading.pinned.append((self.path, self.reading.document, part))

    def without(self, *names: str) -> "Field":
        """The same field, for a part that must be known before these names are."""
        kept = {name: value for name, value in self.scope.names.items() if name not in names}
        return Field(self.reading, self.path, self.value, replace(self.scope, names=kept))

    def as_typed(self) -> str:
        return as_text(self.value)

    def text(self) -> str:
        template = self.as_typed()
        if not is_template(template):
            return template
        return self._rendered(lambda: render(template, self.scope.names))

    def _rendered(self, render: Callable[[], T]) -> T | str:
        """What `render` makes of this template, or a stand-in if that takes a step that has not run."""
        try:
            self._note(lookups := lookups_in(self.as_typed()))
            result = render()
        except OverLimit as limit:
            raise self.over_limit(f"this template passes {limit}", "make it simpler") from None
        except TemplateError as error:
            if error.depends_on_values and self._may_lack_values(lookups):
                return UNKNOWN_YET
            raise self.error(str(error), error.hint, error.grant) from None
        self.spend(len(as_text(result)))
        return UNKNOWN_YET if result == "" and self._may_lack_values(lookups) else result

    def _note(self, lookups: frozenset[Lookup]) -> None:
        scope = self.scope
        for lookup in sorted(lookups):
            scope.lookups.add(lookup)
            if scope.is_trial:
                self.reading.tally.lookups.add(lookup)
                for watcher in self.reading.watchers:
                    watcher(self.reading.without_alias(lookup))
            elif scope.steps_unknown and is_made_up(lookup, scope.names):
                scope.missed.append(lookup)

    def _may_lack_values(self, lookups: frozenset[Lookup]) -> bool:
        """Whether a template that gave nothing reads steps that have not all run. That is noted."""
        scope = self.scope
        lacking = [each for each in lookups if each[0] == "steps" or is_made_up(each, scope.names)]
        if scope.steps_unknown and not scope.is_trial:
            scope.missed.extend(lacking)
        return scope.steps_unknown and bool(lacking)

    def marker(self) -> str:
        if self.value is None:
            raise self.error("this is null", 'give it a value, or write "null" for that text')
        if not (text := self.text()):
            raise self.error("this is empty, so it would check nothing", "give it a value")
        return text

    def fixed_text(self) -> str:
        return self.without(*PASS_NAMES).marker()

    def flag(self) -> bool:
        return bool(self.value)

    def integer(self, least: int, most: int) -> int:
        text = self.fixed_text()
        if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
            raise self.error(
                f"`{shortened(text)}` is out of range", f"write a whole number from {least} to {most}"
            )
        return int(text)

    def port(self) -> int:
        return self.integer(1, 65535)

    def duration(self, may_be_zero: bool = False) -> float:
        seconds = self._parsed(parse_duration)
        if seconds == 0 and not may_be_zero:
            raise self.error("this cannot be zero", "write a duration such as 500ms, 3s or 2m")
        if seconds > limits.DURATION_SECONDS:
            raise self.error("this is past the limit of 24 hours", "shorten it")
        if seconds > (most := self.reading.permissions.max_timeout):
            grant = MissingGrant("--max-timeout", show_duration(seconds))
            message = f"this is longer than the {show_duration(most)} that the operator allows"
            self.refuse(message, f"shorten it, or pass {grant}", grant)
        return seconds

    def size(self, most: int) -> int:
        if not 0 < (size := self._parsed(parse_size)) <= most:
            raise self.error("this size is out of range", f"the limit is {show_size(most)}")
        return size

    def _parsed(self, parse: Callable[[str], T]) -> T:
        text = self.fixed_text()
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(f"`{shortened(text)}` cannot be read", str(error)) from None

    def view_path(self) -> str:
        return self.inside_view(self.marker())

    def inside_view(self, text: str) -> str:
        path = PurePosixPath(text)
        if len(text) > 4096 or path.is_absolute() or ".." in path.parts or "\0" in text or not path.parts:
            raise self.error(
                f"`{shortened(text)}` is not inside the view", "write a relative path without `..`"
            )
        return str(path)

    def located(self, use: PathUse) -> Path:
        """The host path that it names, from its file's folder. Nothing is resolved or permitted yet."""
        if "\0" in (text := self.fixed_text()):
            raise self.error("a path cannot hold a NUL", "remove it")
        try:
            os.fsencode(text)
        except UnicodeEncodeError as error:
            message = f"this path cannot be written in {error.encoding}, the encoding of the locale"
            raise self.error(message, "set LC_ALL=C.UTF-8") from None
        mention = self.reading.document.folder_of(self.path), text, use
        path = self.reading.permissions.locate(mention)
        # A program is known by the name of its last link.
        real = Path(os.path.realpath(path.parent), path.name) if use == "program" else os.path.realpath(path)
        self.reading.mentions[mention] = Path(real)
        return path

    def host_path(self, use: PathUse = "grant") -> Path:
        located = self.located(use)
        # An ignored `.env` is often a link to a file with another name.
        if os.path.islink(located) and is_private(link := located.parent.resolve() / located.name):
            self.permitted(link)
        return self.permitted(Path(os.path.realpath(located)))

    def permitted(self, path: Path) -> Path:
        if not self.reading.permissions.may_read(path, self.reading.spec_folder):
            if not os.path.isdir(path):
                raise self.error(*read_refusal(path))
            # Each file that is read in a folder is asked about by itself.
            self.refuse(*read_refusal(path))
        return path

    def host_folder(self) -> Path:
        return self._existing(os.path.isdir, "folder")

    def host_file(self) -> Path:
        self.reading.files.add(path := self._existing(os.path.isfile, "file"))
        return path

    def _existing(self, exists: Callable[[Path], bool], kind: str) -> Path:
        if not exists(path := self.host_path("content")):
            siblings = (
                os.listdir(path.parent)
                if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK)
                else []
            )
            hint = suggest(path.name, set(siblings) - {path.name}, "paths are relative to the spec file")
            raise self.error(f"there is no {kind} {shortened(str(path), 200)}", hint)
        return path

    def spend(self, size: int) -> None:
        if self.scope.is_trial:
            self.reading.budget.size -= size
            self.reading.tally.size += size
            if self.reading.tally.size > limits.KEPT_BYTES:
                message = f"the specs' values together pass the limit of {limits.KEPT_BYTES >> 20} MiB"
                raise self.over_limit(message, "build large values in `payload` or `files`, not in `vars`")
            if self.reading.budget.is_spent:
                most = f"{limits.SPEC_CPU_SECONDS:g}s or {limits.SPEC_BYTES >> 20} MiB"
                raise self.over_limit(f"reading this spec passes the limit of {most}", "split it")

    def problem(self, message: str, hint: str, grant: MissingGrant | None = None) -> Problem:
        return Problem(self.reading.document.place(self.path), message, hint, grant)

    def error(self, message: str, hint: str, grant: MissingGrant | None = None) -> SpecError:
        return SpecError(self.problem(message, hint, grant))

    def refuse(self, message: str, hint: str, grant: MissingGrant) -> None:
        """Raise for a missing grant that reading itself does not use. `plan` notes it, and reads on."""
        if self.reading.tally.waived is None:
            raise self.error(message, hint, grant)
        self.reading.tally.waived.append(self.problem(message, hint, grant))

    def over_limit(self, message: str, hint: str) -> LimitExceeded:
        return LimitExceeded(self.problem(message, hint))

    def report(self, message: str, hint: str) -> None:
        self.reading.problems.append(self.problem(message, hint))


class Template(Keyed, Generic[T], frozen=True):
    """A field as plain data: all that it takes to read it again, with the names of a pass."""

    # Of `tree`, `values` and `step_aliases`, and not of its place, so that specs can share what is equal.
    digest: str
    tree: Any
    # The `vars`, `matrix` and `env` that it reads.
    values: Names
    read: Callable[[Field], T]
    path: KeyPath
    document: Document
    # A file that it names is held to these each time that it is read.
    permissions: Permissions
    spec_folder: Path
    step_aliases: Mapping[str, str]

    aside = ("tree", "values", "read", "path", "document", "permissions", "spec_folder", "step_aliases")

    @classmethod
    def of(cls, part: Field, read: Callable[[Field], T], lookups: set[Lookup]) -> "Template[T]":
        at = part.reading
        values = values_read(lookups, at.names)
        digest = sha256(json.dumps([part.value, values, at.step_aliases]).encode()).hexdigest()
        where = part.path, at.document, at.permissions, at.spec_folder, at.step_aliases
        return cls(digest, part.value, values, read, *where)

    def render(self, names: Names, steps_unknown: bool) -> T:
        reading = Reading(
            self.document, self.permissions, self.spec_folder, self.values, step_aliases=self.step_aliases
        )
        scope = Scope(
            {**self.values, **reading.with_aliases(names)}, is_trial=False, steps_unknown=steps_unknown
        )
        return self.read(Field(reading, self.path, self.tree, scope))
