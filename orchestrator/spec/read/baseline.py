"""A spec's `baseline`: the variant that has the bug. It changes the code, and nothing of the test."""

import os
from collections.abc import Mapping
from functools import partial
from itertools import zip_longest
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.orchestrator.spec.baseline import UndoCommit, UndoEdit, UndoEntry, UndoPatch
from nyx_orch.orchestrator.spec.case import Target, TestFiles
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_text
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.parse.unified_diff import PatchError, parse_patch
from nyx_orch.orchestrator.spec.problems import Problem, SpecError, shortened, suggest


def read_revisions(field: Field) -> str | Mapping[str, str]:
    return field.mapped(Field.fixed_text) if isinstance(field.value, dict) else field.fixed_text()


def read_undo(field: Field, target: Target, test: TestFiles) -> tuple[UndoEntry, ...]:
    return field.each(lambda entry: _read_entry(entry, target, test))


def check_same_test(changed: Field, baseline: Field) -> None:
    """`changed` is `baseline.vars`, and `baseline` the spec as they make it."""
    for now, then in zip_longest(changed.reading.pinned, baseline.reading.pinned):
        if now != then:
            what = ".".join(map(str, (now or then)[0]))
            message = f"these would alter `{what}`, so the baseline would be put to another test"
            raise changed.error(message, "a baseline may change only the target, through `env` for instance")


def _read_entry(entry: Field, target: Target, test: TestFiles) -> UndoEntry:
    name = entry.get("in", Field.fixed_text, None)
    if name and name not in target.folders:
        hint = suggest(name, target.folders) or "remove `in`: paths are relative to the workspace"
        raise entry["in"].error(f"no repo or service `{shortened(name)}` is declared", hint)
    base = target.folders[name] if name else target.workspace
    locate = partial(_located, base=base, target=target, test=test)
    match entry.one_of("commit", "patch", "file"):
        case "commit":
            return UndoCommit(entry["commit"].fixed_text(), name, entry["commit"].path)
        case "patch":
            patch = _read_patch(entry["patch"], base)
            for each in (each for file in patch.files for each in (file.old_path, file.new_path) if each):
                if locate(entry["patch"], each) != base / each:
                    raise entry["patch"].error(f"`{each}` leads through a link", "name the file itself")
            return patch
    old, new = (entry[key].as_typed() for key in ("replace", "with"))
    if entry["with"].value is None or old == new:
        raise entry["with"].error(
            "this would change nothing, or is null", 'to delete the text, write with: ""'
        )
    return UndoEdit(locate(entry["file"], entry["file"].fixed_text()), old, new)


def _read_patch(field: Field, base: Path) -> UndoPatch:
    path, text = field.host_file(), read_text(field)
    try:
        return UndoPatch(base, tuple(parse_patch(text)))
    except PatchError as error:
        name = os.path.relpath(path, field.reading.permissions.current_folder)
        place = Source(name, path.parent, text).place(error.line, 0)
        raise SpecError(Problem(place, str(error), error.hint)) from None


def _located(field: Field, name: str, base: Path, target: Target, test: TestFiles) -> Path:
    """The file that an undo names. It has to be code under test."""
    shown = shortened(name, 200)
    path = Path(os.path.realpath(base / name)) if "\0" not in name else base
    inside = path.relative_to(base).parts if path.is_relative_to(base) else ()
    if os.path.isabs(name) or not inside or any(part.lower() in ALWAYS_HIDDEN for part in inside):
        hint = "paths are relative to the workspace, or to the repo or service of `in`"
        raise field.error(f"`{shown}` is not inside {base}, and an undo cannot leave that tree", hint)
    fixtures = (*target.files.sample, *(each for step in target.steps for each in step.files.sample))
    if path in test or "/".join(inside) in fixtures:
        message = f"`{shown}` is part of the test, which never goes back"
        raise field.error(message, "undo the code under test, and keep that outside the spec's own folder")
    return field.permitted(path)
