"""One rule of an access table as a chain: the roles that it allows are witnesses, and the rest triggers."""

from typing import NamedTuple

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.response import HttpStatus
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import AccessRole, Step, Target, Value
from nyx_orch.orchestrator.spec.problems import SpecError, suggest
from nyx_orch.orchestrator.spec.read.chain_steps import UsedFile, read_steps
from nyx_orch.orchestrator.spec.read.step import Setting, read_step
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import Lookup
from nyx_orch.orchestrator.spec.templates.unknown import unknown_step

Logins = dict[str, tuple[Step, ...]]


class _Success(HttpStatus, frozen=True):
    codes: tuple[int, ...] = tuple(range(200, 300))

    def describe(self) -> str:
        return "it answered with a 2xx status"


class _Rule(NamedTuple):
    field: Field
    request: Step
    shows: Deferred[Condition]
    allow: tuple[str, ...]
    reads_steps: bool


def read_rule(access: Field, index: int, target: Target, setting: Setting, used_file: UsedFile) -> Target:
    logins = access["roles"].mapped(lambda steps: _read_login(steps, setting, used_file))
    shared = _shared_outputs(logins)
    setting.names["steps"] = {step_id: unknown_step(outputs) for step_id, outputs in shared.items()}
    rule = _read_rule(access["rules"][index], logins, setting)
    denied = [name for name in logins if name not in rule.allow]
    refusal = setting.condition(rule.request, setting.names)
    rejected_when = rule.request.rejected_when or access.get("rejected_when", refusal, None)
    request = replace(
        rule.request,
        payloads=tuple(Deferred(Value(name.encode())) for name in denied),
        witnesses=tuple(Deferred(Value(name.encode())) for name in logins if name in rule.allow),
        rejected_when=rejected_when if denied else None,
    )
    roles = []
    for name, steps in logins.items():
        if steps and name in denied:
            _check_login_is_sent(rule, name, steps)
            steps += () if steps[-1].check else (_proof_of_login(access, name, logins, setting),)
        roles.append(AccessRole(name, steps, name in rule.allow))
    return replace(
        target,
        steps=(*(step for role in roles for step in role.steps), request),
        oracle=rule.shows,
        access_roles=tuple(roles),
        blank_steps={
            step_id: {"stdout": "", "status": 0, "outputs": dict.fromkeys(outputs, "")}
            for step_id, outputs in shared.items()
        },
    )


def _read_login(field: Field, setting: Setting, used_file: UsedFile) -> tuple[Step, ...]:
    read = read_steps(field, setting, used_file)
    if len(steps := tuple(filter(None, read))) < len(read):
        raise SpecError
    for step in (step for step in steps if step.payloads):
        raise field.error(f"the step `{step.id}` has a `payload`, and a role only logs in", "remove it")
    return steps


def _shared_outputs(logins: Logins) -> dict[str, list[str]]:
    """A rule may read only what every login gives: an empty token would be refused for the wrong reason."""
    first, *others = [
        {step.id: step.outputs.sample for step in steps} for steps in logins.values() if steps
    ] or [{}]
    return {
        step_id: [name for name in outputs if all(name in other[step_id] for other in others)]
        for step_id, outputs in first.items()
        if all(step_id in other for other in others)
    }


def _read_rule(field: Field, logins: Logins, setting: Setting) -> _Rule:
    def read_role(role: Field) -> str:
        if (name := role.fixed_text()) not in logins:
            raise role.error(f"there is no role `{name}`", suggest(name, logins, "add it to `roles`"))
        return name

    rule_id = field["id"].as_typed()
    if any(step.id == rule_id for steps in logins.values() for step in steps):
        raise field["id"].error(f"a step of a role is called `{rule_id}` too", "give this rule another id")
    field.one_of("http", "browser")
    lookups: list[Lookup] = []
    watched = replace(
        field, reading=replace(field.reading, watchers=[*field.reading.watchers, lookups.append])
    )
    request = replace(read_step(watched, setting, None), id=rule_id)
    # What the answer must show cannot hang on a login that some role lacks.
    names = setting.names if all(logins.values()) else setting.names | {"steps": {}}
    shows = field.get("shows", setting.condition(request, names), Deferred[Condition](_Success()))
    field["allow"].pin(allow := field["allow"].each(read_role))
    return _Rule(field, request, shows, allow, any(lookup[0] == "steps" for lookup in lookups))


def _check_login_is_sent(rule: _Rule, role: str, steps: tuple[Step, ...]) -> None:
    """Else the request would be a guest's, and be refused whatever the role may do."""
    jars = {step.action.cookie_jar for step in steps if step.action.cookie_jar}
    jar = rule.request.action.cookie_jar
    if jar not in jars and (not rule.reads_steps or (jar and jars)):
        hint = (
            f"write `client: {min(jars)}`" if jars else "send a token, as in {{ steps.login.outputs.token }}"
        )
        rule.field.report(f"this request would not carry the login of `{role}`", hint)


def _proof_of_login(access: Field, role: str, logins: Logins, setting: Setting) -> Step:
    """A request that the role may make and a guest may not. It goes first, so it must change nothing."""
    for index in range(len(access["rules"].value)):
        rule = _read_rule(access["rules"][index], logins, setting)
        http = rule.field.value.get("http", {})
        only_reads = http.get("method", "GET") in ("GET", "HEAD") and "raw" not in http
        if http and only_reads and role in rule.allow and all(logins[name] for name in rule.allow):
            return replace(rule.request, check=rule.shows, rejected_when=None)
    raise access["roles"][role].error(
        f"`{role}` could be logged out unnoticed: no rule allows it a GET that needs a login",
        "give its last step a `check` that only a login meets",
    )
