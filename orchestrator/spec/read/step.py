"""One step of a chain, or the single step that a Harness is."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from nyx_orch.orchestrator.conditions.base import COMMAND, HTTP, SCRIPT, Shows, Site, Trait
from nyx_orch.orchestrator.conditions.json_value import read_json_path
from nyx_orch.orchestrator.conditions.read import read_condition
from nyx_orch.orchestrator.conditions.text import read_regex
from nyx_orch.orchestrator.languages.read import ReadScript, read_harness, read_run_script
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_fixtures, read_value, read_variables, read_word
from nyx_orch.orchestrator.spec.model import Argv, Extractor, HttpCall, Script, Step, Until, Value
from nyx_orch.orchestrator.spec.problems import SpecError, suggest
from nyx_orch.orchestrator.spec.read.environment import ServiceNames
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.payload_slots import PATH_VARIABLE
from nyx_orch.orchestrator.spec.templates.rendering import Lookup, Names
from nyx_orch.orchestrator.steps.http.read import read_http

Values = tuple[Deferred[Value], ...]

_LONE_VARIABLE = re.compile(r"\$\{?(NYX_\w+)\}?")
_CODE_FOLLOWS = re.compile(r"-[a-z]*[ce]|--eval")


@dataclass
class Setting:
    """What the steps of one spec share."""

    workspace: Path
    timeout: float
    # Made-up names of a pass, with the steps read so far.
    names: dict[str, Any]
    services: ServiceNames = field(default_factory=ServiceNames)
    repos: Mapping[str, Path] = field(default_factory=dict)
    callbacks: list[Field] = field(default_factory=list)
    # The `payload` of each step that has a control too, and whether the two are the same.
    compared: list[tuple[Field, bool]] = field(default_factory=list)
    outputs_read: set[str] = field(default_factory=set)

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

    def site(self, step: Step | None) -> Site:
        if step is None:
            return Site(None, float("inf"), self.services.read, self.callbacks)
        return Site(_kind_of(step.action), step.timeout, self.services.read, self.callbacks)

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
    code = spec.get("harness", read_harness, None)
    if code is None:
        giver("rejected_when").get("rejected_when", setting.condition(None, names), None)
        raise SpecError
    step = Step(
        id="harness",
        action=code.script,
        workspace=setting.workspace,
        timeout=setting.timeout,
        payloads=payloads,
        controls=controls,
        witnesses=witnesses,
        env=env,
        files=files,
    )
    rejected_when = giver("rejected_when").get("rejected_when", setting.condition(step, names), None)
    _check_payload(giver("payload"), step, code, has_payload=True)
    _compare_with_control(giver("payload"), giver("control"), step, setting)
    return replace(step, rejected_when=rejected_when)


def read_step(field: Field, setting: Setting, used_spec: Callable[[Field], Field]) -> Step:
    kind = field.one_of("run", "harness", "uses", "http") or ""
    own = replace(
        setting,
        timeout=field.get("timeout", Field.duration, setting.timeout),
        workspace=field.get("repo", lambda repo: _read_repo(repo, setting), setting.workspace),
    )
    if kind == "uses":
        step = read_harness_spec(used_spec(field["uses"]), own, override=field)
    else:
        step = _read_own_action(field, kind, own)
    names = names_with_payload(own.names, step.payloads)
    condition = own.condition(step, names)
    shows = _kind_of(step.action)
    return replace(
        step,
        id=field["id"].as_typed(),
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
    code: ReadScript | None = None
    action: Script | Argv | HttpCall
    if kind == "http":
        action = read_http(field["http"], names, setting.services.read)
        _check_http_step(field, action, setting)
        field.pin(action)
    elif kind == "run" and isinstance(field.value["run"], list):
        action = _read_argv(field["run"], names)
    else:
        code = read_harness(field["harness"]) if kind == "harness" else read_run_script(field["run"])
        action = code.script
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
    _check_payload(field, step, code, has_payload=bool(stand_in))
    _compare_with_control(field, field, step, setting)
    return replace(step, rejected_when=field.get("rejected_when", setting.condition(step, names), None))


def _read_argv(field: Field, names: Names) -> Argv:
    lone = (_LONE_VARIABLE.fullmatch(word) for word in field.each(Field.as_typed))
    variables = {position: found[1] for position, found in enumerate(lone) if found}
    words = field.deferred(partial(Field.each, read=read_word), names)
    # The other arguments may choose the target, as `env` may.
    for position, before in enumerate(("", *words.sample[:-1])):
        if _CODE_FOLLOWS.fullmatch(before) or "payload" in field[position].deferred(read_word, names).uses:
            field[position].deferred(read_word, names, pinned=True)
    return Argv(words, variables)


def _read_values(field: Field, key: str, names: Names) -> Values:
    def read(one: Field) -> Deferred[Value]:
        if one.value is None:
            raise one.error(f"a `{key}` cannot be null", 'write "" for empty text, or "null" for that word')
        return one.deferred(read_value, names, pinned=True)

    return field.get(key, lambda values: values.each(read), ())


def _deferred_mapping(
    field: Field | None, key: str, read: Callable[[Field], dict[str, Any]], names: Names
) -> Deferred[dict[str, Any]]:
    empty: Deferred[dict[str, Any]] = Deferred({})
    is_test = key == "outputs"
    return field.get(key, lambda f: f.deferred(read, names, pinned=is_test), empty) if field else empty


def _check_payload(field: Field, step: Step, code: ReadScript | None, has_payload: bool) -> None:
    """A payload that cannot arrive would make every bug look fixed."""
    if code and code.script.has_slot:
        if not has_payload:
            code.code.report(
                "this uses @PAYLOAD, but the step has no `payload`", "add `payload` and `control`"
            )
        elif code.script.lang in ("sh", "bash") and any(
            b"\0" in v.sample.data for v in step.payloads + step.controls + step.witnesses
        ):
            code.code.report(
                "a shell cannot hold the NUL of this value in @PAYLOAD", f'read the file "${PATH_VARIABLE}"'
            )
    elif step.payloads and not _arrives_another_way(step, code):
        _report_lost_payload(field, step, code)


def _compare_with_control(with_payload: Field, with_control: Field, step: Step, setting: Setting) -> None:
    def distinct(field: Field, values: Values) -> set[object]:
        # All steps and services have the same stand-ins, so only what was written tells those apart.
        written = field.each(Field.as_typed)
        return {
            text if value.uses & {"steps", "services"} else value.sample
            for text, value in zip(written, values, strict=True)
        }

    if step.payloads and step.controls:
        payload, control = with_payload["payload"], with_control["control"]
        is_same = distinct(payload, step.payloads) <= distinct(control, step.controls)
        setting.compared.append((payload, is_same))


def _arrives_another_way(step: Step, code: ReadScript | None) -> bool:
    uses = step.env.uses | step.files.uses
    if isinstance(step.action, HttpCall):
        uses = step.action.message.uses
    elif isinstance(step.action, Argv):
        uses |= step.action.words.uses
        code_words = [
            word for flag, word in pairwise(step.action.words.sample) if _CODE_FOLLOWS.fullmatch(flag)
        ]
        if any(PATH_VARIABLE in word for word in (*code_words, *step.action.variables.values())):
            return True
    return "payload" in uses or bool(code and code.reads_path)


def _report_lost_payload(field: Field, step: Step, code: ReadScript | None) -> None:
    message = "nothing here uses the payload, so it would never arrive"
    if code is None:
        field["payload"].report(
            message, 'write "{{ payload }}" where it belongs; @PAYLOAD works only in scripts'
        )
    elif code.script.file:
        hint = (
            f"write @PAYLOAD where it belongs, or read the file named by ${PATH_VARIABLE}; "
            'if other code does the reading, hand it over in `env`, as in {INPUT: "{{ payload }}"}'
        )
        code.code.report("nothing in this file uses the payload, so it would never arrive", hint)
    else:
        code.code.report(
            message, f"write @PAYLOAD where it belongs, or read the file named by ${PATH_VARIABLE}"
        )


def _check_http_step(field: Field, call: HttpCall, setting: Setting) -> None:
    for key in ("env", "repo"):
        if key in field:
            field[key].report(f"an `http` step runs no process, so `{key}` would do nothing", "remove it")
    if call.port and call.service in setting.services.local:
        field["http"]["port"].report(f"`{call.service}` listens on $PORT only", "remove `port`")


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


def _kind_of(action: Script | Argv | HttpCall) -> Shows:
    if isinstance(action, Script):
        return SCRIPT if action.lang in ("python", "node") else COMMAND
    return HTTP if isinstance(action, HttpCall) else COMMAND
