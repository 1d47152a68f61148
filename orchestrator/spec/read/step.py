"""One step of a chain, or the single step that a Harness is."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.base import ConditionSite, Shows, Trait
from nyx_orch.orchestrator.conditions.json_value import read_json_path
from nyx_orch.orchestrator.conditions.read import read_condition
from nyx_orch.orchestrator.conditions.text import read_regex
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_fixtures, read_value, read_variables
from nyx_orch.orchestrator.spec.model import Extractor, Step, Until, Value
from nyx_orch.orchestrator.spec.problems import SpecError, suggest
from nyx_orch.orchestrator.spec.read.environment import ServiceNames
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import Lookup, Names
from nyx_orch.orchestrator.steps.kind import StepScope, kind_of
from nyx_orch.orchestrator.steps.table import KINDS, read_harness

Values = tuple[Deferred[Value], ...]


class Setting(Struct):
    """What the steps of one spec share."""

    workspace: Path
    timeout: float
    # Made-up names of a pass, with the steps read so far.
    names: dict[str, Any]
    memory: int | None = None
    services: ServiceNames = msgspec.field(default_factory=ServiceNames)
    repos: Mapping[str, Path] = {}
    callbacks: list[Field] = []
    # The `payload` of each step that has a control too, and whether the two are the same.
    compared: list[tuple[Field, bool]] = []
    outputs_read: set[str] = set()

    def note(self, lookup: Lookup) -> None:
        """Of what a template reads. Where a key is computed, it could be any."""
        match lookup:
            case ("services", name, *_):
                self.services.note(name)
            case ("steps",):
                self.outputs_read.update(self.names.get("steps", ()))
            case ("steps", step_id) | ("steps", step_id, "stdout", *_):
                self.outputs_read.add(step_id)

    def take_outputs_read(self) -> frozenset[str]:
        """The steps whose whole output a template has read since the last call."""
        read = frozenset(self.outputs_read)
        self.outputs_read.clear()
        return read

    def scope(self, names: Names) -> StepScope:
        return StepScope(self.workspace, self.timeout, names, self.services.read_running, self.services.local)

    def site(self, step: Step | None) -> ConditionSite:
        if step is None:
            return ConditionSite(None, float("inf"), self.services.read, self.callbacks)
        return ConditionSite(
            kind_of(step).shows,
            step.timeout,
            self.services.read,
            self.callbacks,
            self.memory,
            step.action.times,
        )

    def condition(self, step: Step | None, names: Names) -> Callable[[Field], Deferred[Condition]]:
        site = self.site(step)
        return lambda whole: whole.deferred(partial(read_condition, site=site), names, pinned=True)


def names_with_payload(names: Names, payloads: Values) -> Names:
    return {**names, "payload": payloads[0].sample.text} if payloads else names


def read_harness_spec(spec: Field, setting: Setting, override: Field | None = None) -> Step:
    """A Harness as a step. A step that `uses` it may `override` its payload, control and rejection."""

    def giver(key: str) -> Field:
        return override if override and key in override else spec

    payloads = _read_values(giver("payload"), "payload", setting.names)
    controls = _read_values(giver("control"), "control", setting.names)
    witnesses = _read_values(giver("witness"), "witness", setting.names)
    if (
        not override
        and "control" not in spec
        and "witness" not in spec
        and () not in spec.reading.faults.suspect
    ):
        spec.report("this spec lacks `control`", "add a harmless input that has to work, or a `witness`")
    names = names_with_payload(setting.names, payloads or (Deferred(Value(b"x")),))
    # A used Harness brings its fixtures, but the chain says what sandbox it runs in.
    variables = override or spec.get("sandbox", lambda sandbox: sandbox, None)
    env = _deferred_mapping(variables, "env", read_variables, names)
    files = _deferred_mapping(spec, "files", read_fixtures, names)
    action = spec.attempt(lambda: read_harness(spec, setting.scope(names)), None)
    if action is None:
        giver("rejected_when").get("rejected_when", setting.condition(None, names), None)
        raise SpecError
    step = Step(
        id="harness",
        action=action,
        workspace=setting.workspace,
        timeout=setting.timeout,
        payloads=payloads,
        controls=controls,
        witnesses=witnesses,
        env=env,
        files=files,
    )
    rejected_when = giver("rejected_when").get("rejected_when", setting.condition(step, names), None)
    action.check_payload(spec, step, has_payload=True)
    _compare_with_control(giver("payload"), step, setting)
    return replace(step, rejected_when=rejected_when)


def read_step(field: Field, setting: Setting, used: Field | None) -> Step:
    """Without its id. `used` is the Harness that it uses."""
    kind = field.one_of(*KINDS, "uses") or ""
    if "in" in field and kind != "run":
        field["in"].report("only a `run` step can run in a service", "remove `in`")
    own = replace(
        setting,
        timeout=field.get("timeout", Field.duration, setting.timeout),
        workspace=field.get("repo", lambda repo: _read_repo(repo, setting), setting.workspace),
    )
    step = read_harness_spec(used, own, override=field) if used else _read_own_action(field, kind, own)
    names = names_with_payload(own.names, step.payloads)
    condition = own.condition(step, names)
    shows = kind_of(step).shows
    return replace(
        step,
        check=field.get("check", condition, None),
        until=field.get("until", lambda until: _read_until(until, condition), None),
        outputs=_deferred_mapping(
            field, "outputs", partial(Field.mapped, read=partial(_read_output, shows=shows)), names
        ),
        reads_output_of=setting.take_outputs_read(),
    )


def _read_own_action(field: Field, kind: str, setting: Setting) -> Step:
    payloads = _read_values(field, "payload", setting.names)
    given = [key for key in ("payload", "control", "witness") if key in field]
    if given and "payload" not in given:
        message = f"a `{given[0]}` stands in for a `payload`, and this step has none"
        field[given[0]].report(message, "add `payload`")
    stand_in = (Deferred(Value(b"x")),) if given else ()
    names = names_with_payload(setting.names, payloads or stand_in)
    action = KINDS[kind](field, setting.scope(names))
    for key in ("env", "repo"):
        if key in field and not action.has_sandbox:
            field[key].report(
                f"{action.shows.name} runs no process, so `{key}` would do nothing", "remove it"
            )
    step = Step(
        id="",
        action=action,
        workspace=setting.workspace,
        timeout=setting.timeout,
        payloads=payloads,
        controls=_read_values(field, "control", setting.names),
        witnesses=_read_values(field, "witness", setting.names),
        env=_deferred_mapping(field, "env", read_variables, names),
    )
    action.check_payload(field, step, has_payload=bool(stand_in))
    _compare_with_control(field, step, setting)
    return replace(step, rejected_when=field.get("rejected_when", setting.condition(step, names), None))


def _read_values(field: Field, key: str, names: Names) -> Values:
    def read(one: Field) -> list[Deferred[Value]]:
        if one.value is None:
            raise one.error(f"a `{key}` cannot be null", 'write "" for empty text, or "null" for that word')
        if isinstance(one.value, dict) and "files" in one:
            from nyx_orch.orchestrator.spec.fields.file_sets import read_file_set

            return read_file_set(one, names)
        return [one.deferred(read_value, names, pinned=True)]

    return tuple(each for found in field.get(key, lambda values: values.each(read), ()) for each in found)


def _deferred_mapping(
    field: Field | None, key: str, read: Callable[[Field], dict[str, Any]], names: Names
) -> Deferred[dict[str, Any]]:
    empty: Deferred[dict[str, Any]] = Deferred({})
    is_test = key == "outputs"
    return field.get(key, lambda f: f.deferred(read, names, pinned=is_test), empty) if field else empty


def _compare_with_control(with_payload: Field, step: Step, setting: Setting) -> None:
    def distinct(values: Values) -> set[object]:
        # All steps and services have the same stand-ins, so only what was written tells those apart.
        return {
            value.template if value.uses & {"steps", "services"} else replace(value.sample, file="")
            for value in values
        }

    if step.payloads and step.controls:
        setting.compared.append((with_payload["payload"], distinct(step.payloads) <= distinct(step.controls)))


def _read_repo(field: Field, setting: Setting) -> Path:
    if (name := field.fixed_text()) not in setting.services.repos:
        hint = suggest(name, setting.services.repos) or "declare it under `environment.repos`"
        raise field.error(f"no repo `{name}` is declared", hint)
    return setting.repos.get(name, setting.workspace)


def _read_until(field: Field, condition: Callable[[Field], Deferred[Condition]]) -> Until:
    within = field.get("within", Field.duration, min(10.0, field.reading.permissions.max_timeout))
    return Until(condition(field), within, field.get("every", Field.duration, 0.1))


def _read_output(field: Field, shows: Shows) -> Extractor:
    source = field.one_of("json", "regex", "header", "file") or ""
    if source in ("header", "file"):
        shows.require(field[source], Trait.HTTP if source == "header" else Trait.PROCESS)
    read = {"json": read_json_path, "regex": read_regex, "header": Field.marker, "file": Field.view_path}[
        source
    ]
    return Extractor(cast("Any", source), read(field[source]), field.get("secret", Field.flag, False))
