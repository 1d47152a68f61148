"""The steps of a chain in order, with those of each Steps file in the place of the step that uses it."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.results import Finding
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.spec.parse.document import Document
from nyx_orch.orchestrator.spec.problems import SpecError, suggest
from nyx_orch.orchestrator.spec.read.shared_files import check_nesting
from nyx_orch.orchestrator.spec.read.step import Setting, read_step
from nyx_orch.orchestrator.spec.read.subject import read_finding
from nyx_orch.orchestrator.spec.templates.rendering import Lookup
from nyx_orch.orchestrator.spec.templates.unknown import unknown_step
from nyx_orch.orchestrator.steps.table import KINDS

# From a step with `uses` to the root of that file, with its `vars` filled in.
UsedFile = Callable[[Field], Field]

_KEYS_BESIDE_STEPS = ("id", "uses", "with", "description", "finding")


def read_steps(field: Field, setting: Setting, used_file: UsedFile) -> list[Step | None]:
    """None stands for a step that is not valid."""
    reader = _StepsReader(setting, used_file)
    setting.names["steps"] = reader.earlier
    reader.read_list(field, _Use((field.reading.document,)))
    return reader.steps


class _Use(Struct, frozen=True):
    """Where a list of steps stands in the chain."""

    # The spec, and each Steps file on the way here.
    files: tuple[Document, ...]
    # What the ids of its steps start with.
    prefix: str = ""
    # The step that uses its file.
    step: Field | None = None
    # For those of its steps that name none.
    finding: Finding | None = None


class _StepsReader(Struct):
    setting: Setting
    used_file: UsedFile
    steps: list[Step | None] = []
    # What templates see of the steps so far, by their ids in the chain.
    earlier: dict[str, Any] = {}

    def read_list(self, steps: Field, use: _Use) -> None:
        start = len(self.earlier)
        for index in range(len(steps.value)):
            if len(self.steps) >= limits.STEPS:
                message = f"with these the chain has more steps than the limit of {limits.STEPS:,}"
                raise steps.over_limit(message, "split it")
            own = list(self.earlier)[start:] if use.prefix else ()
            aliases = {**steps.reading.step_aliases, **{each.removeprefix(use.prefix): each for each in own}}
            seen = replace(steps, reading=replace(steps.reading, step_aliases=aliases))
            count = len(self.steps)
            steps.attempt(lambda: self._read_entry(seen[index], use), None)  # noqa: B023
            if len(self.steps) == count:
                self.steps.append(None)

    def _read_entry(self, one: Field, use: _Use) -> None:
        try:
            used = self.used_file(one) if one.one_of(*KINDS, "uses") == "uses" else None
        except SpecError:
            self._note_id(one, use)
            raise
        if used and used.reading.document.kind == "Steps":
            return self._read_shared(one, used, use)
        if "with" in one:
            one["with"].report("only a step that `uses` a Steps file takes `with`", "set the chain's `vars`")
        if used and "id" not in one:
            one.report("a step that uses a Harness needs an `id`", "add `id`")
        step = one.attempt(lambda: read_step(one, self.setting, used), None)
        step_id = self._note_id(one, use)
        around = used.get("finding", read_finding, use.finding) if used else use.finding
        finding = one.get("finding", read_finding, around)
        self.steps.append(step and replace(step, id=step_id, finding=finding))
        return None

    def _note_id(self, one: Field, use: _Use) -> str:
        if not (written := one.get("id", Field.as_typed, "")):
            return ""
        if (step_id := use.prefix + written) in self.earlier:
            hint = "give this step an `id` of its own" if use.step else "give each step its own id"
            (use.step or one["id"]).report(f"an earlier step is called `{step_id}` too", hint)
        self.earlier[step_id] = unknown_step(one.get("outputs", lambda outputs: list(outputs.value), []))
        return step_id

    def _read_shared(self, one: Field, shared: Field, use: _Use) -> None:
        document = shared.reading.document
        check_nesting(one["uses"], use.files, document)
        for key in one.value:
            if key not in _KEYS_BESIDE_STEPS and one.path not in one.reading.faults.suspect:
                hint = f"write it on a step of {document.source.name}, and pass values in `with`"
                one[key].report(f"`{key}` would do nothing on a step that uses a Steps file", hint)
        prefix = use.prefix + one.get("id", lambda name: f"{name.as_typed()}_", "")
        lookups: list[Lookup] = []
        watched = replace(shared.reading, watchers=[*shared.reading.watchers, lookups.append])
        finding = one.get("finding", read_finding, use.finding)
        self.read_list(Field.root(watched)["steps"], _Use((*use.files, document), prefix, one, finding))
        declared: dict[str, Any] = shared.get("vars", lambda given: given.value, {})
        one.get("with", lambda given: _check_names(given, declared, lookups), None)


def _check_names(given: Field, declared: Mapping[str, Any], lookups: list[Lookup]) -> None:
    """A misspelt name would leave the file's default in force, and so test something else."""
    for name, value in given.items():
        if name not in declared and not any(each[:2] == ("vars", name) for each in lookups):
            value.report(
                f"the Steps file has no variable `{name}`", suggest(name, declared) or "add it to its `vars`"
            )
